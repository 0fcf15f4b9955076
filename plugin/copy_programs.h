// The binaries that copy a buffer. They are written here, since a launch cannot call the compiler.
#ifndef PLUGIN_COPY_PROGRAMS_H_
#define PLUGIN_COPY_PROGRAMS_H_

#include <cstdint>
#include <string>

#include "visa/native/generated/isa.h"
#include "visa/native/generated/target.h"

namespace npu::plugin {

// For one chip: its output is a copy of its input.
std::string LocalCopyProgram(Target target, int64_t bytes, Space from, Space to);

// For all of the target's chips, each with one donated input. Only that of chip `to` is written,
// with that of chip `from`.
std::string RemoteCopyProgram(const Target& target, int64_t bytes, int from, int to);

}  // namespace npu::plugin

#endif  // PLUGIN_COPY_PROGRAMS_H_
