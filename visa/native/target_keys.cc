#include "visa/native/target_keys.h"

#include <string_view>
#include <utility>

#include "visa/native/error.h"
#include "visa/native/target_rates.h"

namespace npu {
namespace {

template <typename Field>
void Take(const TargetKeys& keys, const char* key, int64_t min, int64_t max, bool required,
          Field& field) {
  const auto found = keys.find(key);
  if (found == keys.end()) {
    if (required) Fail(ErrorCode::kInvalidArgument, "its target has no value for ", key);
  } else if (found->second < min || found->second > max) {
    Fail(ErrorCode::kInvalidArgument, key, " must be from ", min, " to ", max, ", not ",
         found->second);
  } else {
    field = static_cast<Field>(found->second);
  }
}

}  // namespace

TargetKeys KeysOf(const Target& target) {
  TargetKeys keys;
#define NPU_PUT_KEY(field, key, min, max, required) \
  if (int64_t{target.field} != kNotGiven) keys[key] = target.field;
  NPU_TARGET_KEYS(NPU_PUT_KEY)
#undef NPU_PUT_KEY
  return keys;
}

Target TargetOf(std::string name, const TargetKeys& keys) {
  if (const std::optional<std::string> key = FirstUnknown(keys)) {
    Fail(ErrorCode::kInvalidArgument, "its target has the key '", *key,
         "', which this release does not know; upgrade libnpu");
  }
  Target target;
  target.name = std::move(name);
#define NPU_TAKE_KEY(field, key, min, max, required) \
  Take(keys, key, min, max, required, target.field);
  NPU_TARGET_KEYS(NPU_TAKE_KEY)
#undef NPU_TAKE_KEY
  if (HasNoc(target) && target.noc_columns == 0) {
    Fail(ErrorCode::kInvalidArgument, "its network has no noc.columns");
  }
  if (HasDram(target) && target.hbm_row_bytes % target.hbm_burst_bytes != 0) {
    Fail(ErrorCode::kInvalidArgument, "its hbm.row_bytes is not a whole number of bursts");
  }
  if (HasDram(target) && RefreshPicoseconds(target) >= target.hbm_refresh_interval_ps) {
    Fail(ErrorCode::kInvalidArgument, "its DRAM has no time left between refreshes");
  }
  return target;
}

std::optional<std::string> FirstUnknown(const TargetKeys& keys) {
  for (const auto& [name, value] : keys) {
#define NPU_SKIP_KEY(field, key, min, max, required) \
  if (name == key) continue;
    NPU_TARGET_KEYS(NPU_SKIP_KEY)
#undef NPU_SKIP_KEY
    return name;
  }
  return std::nullopt;
}

std::optional<std::string> FirstDifference(const Target& a, const Target& b) {
#define NPU_COMPARE_KEY(field, key, min, max, required) \
  if (a.field != b.field && std::string_view(key) != "chips") return key;
  NPU_TARGET_KEYS(NPU_COMPARE_KEY)
#undef NPU_COMPARE_KEY
  return std::nullopt;
}

}  // namespace npu
