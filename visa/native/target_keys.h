// A target as the named numbers that binaries and drivers give it in.
#ifndef VISA_NATIVE_TARGET_KEYS_H_
#define VISA_NATIVE_TARGET_KEYS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "visa/native/generated/target.h"

namespace npu {

using TargetKeys = std::map<std::string, int64_t>;

// All that it has.
TargetKeys KeysOf(const Target& target);

// Keys that have defaults may be left out. Throws kInvalidArgument for one that is missing, unknown
// or out of range.
Target TargetOf(std::string name, const TargetKeys& keys);

// A key that this release lacks.
std::optional<std::string> FirstUnknown(const TargetKeys& keys);

// A key in which their chips differ. How many chips there are does not count.
std::optional<std::string> FirstDifference(const Target& a, const Target& b);

}  // namespace npu

#endif  // VISA_NATIVE_TARGET_KEYS_H_
