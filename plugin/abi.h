// The C API's conventions for passing strings, lists and named values.
#ifndef PLUGIN_ABI_H_
#define PLUGIN_ABI_H_

#include <pjrt_c_api.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <string_view>
#include <vector>

namespace npu::plugin {

// Lends a string or a list to the caller, for as long as its owner lives.
template <typename Sequence, typename Pointer>
void Expose(const Sequence& sequence, Pointer& data, size_t& size) {
  data = std::data(sequence);
  size = std::size(sequence);
}

// A framework's version of a struct may be longer or shorter than ours. These take one of its
// members, and go by the length that the framework gave.
template <typename Struct, typename Field>
size_t OffsetIn(const Struct& object, const Field& field) {
  return reinterpret_cast<const char*>(&field) - reinterpret_cast<const char*>(&object);
}

template <typename Struct, typename Field>
bool Has(const Struct& object, const Field& field) {
  return OffsetIn(object, field) + sizeof(Field) <= object.struct_size;
}

// Zeroes `field` and all that follow it, since frameworks read results that we know nothing of.
template <typename Struct, typename Field>
void ClearFrom(Struct& object, const Field& field) {
  const size_t offset = OffsetIn(object, field);
  std::memset(reinterpret_cast<char*>(&object) + offset, 0, object.struct_size - offset);
}

// These borrow the name and the list.
PJRT_NamedValue NamedInteger(std::string_view name, int64_t value);
PJRT_NamedValue NamedFloat(std::string_view name, float value);
PJRT_NamedValue NamedList(std::string_view name, const std::vector<int64_t>& values);

}  // namespace npu::plugin

#endif  // PLUGIN_ABI_H_
