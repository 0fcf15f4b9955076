#include "plugin/abi.h"

namespace npu::plugin {
namespace {

PJRT_NamedValue Named(std::string_view name, PJRT_NamedValue_Type type) {
  PJRT_NamedValue named{};
  named.struct_size = PJRT_NamedValue_STRUCT_SIZE;
  Expose(name, named.name, named.name_size);
  named.type = type;
  named.value_size = 1;
  return named;
}

}  // namespace

PJRT_NamedValue NamedInteger(std::string_view name, int64_t value) {
  PJRT_NamedValue named = Named(name, PJRT_NamedValue_kInt64);
  named.int64_value = value;
  return named;
}

PJRT_NamedValue NamedFloat(std::string_view name, float value) {
  PJRT_NamedValue named = Named(name, PJRT_NamedValue_kFloat);
  named.float_value = value;
  return named;
}

PJRT_NamedValue NamedList(std::string_view name, const std::vector<int64_t>& values) {
  PJRT_NamedValue named = Named(name, PJRT_NamedValue_kInt64List);
  Expose(values, named.int64_array_value, named.value_size);
  return named;
}

}  // namespace npu::plugin
