// Copies between the host's strided arrays and the device's, which are dense.
#ifndef PLUGIN_LAYOUT_H_
#define PLUGIN_LAYOUT_H_

#include <pjrt_c_api.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugin/array_type.h"

namespace npu::plugin {

// In bytes, one for each dimension. They may be zero or negative.
using Strides = std::vector<int64_t>;

// As if every element had at least a byte.
Strides StridesOf(const ArrayType& type);

// Whether two arrays of one shape have each element in the same place.
bool HaveSameLayout(const ArrayType& a, const ArrayType& b);

// A null layout changes nothing. Throws for one that is not just an order of the axes.
ArrayType WithLayout(ArrayType type, const PJRT_Buffer_MemoryLayout* layout);

// The host's side has the strides, and need not be aligned. Elements in HBM may be packed.
void CopyToHbm(const ArrayType& type, const std::byte* from, const Strides& strides, std::byte* to);
void CopyFromHbm(const ArrayType& type, const std::byte* from, std::byte* to,
                 const Strides& strides);

}  // namespace npu::plugin

#endif  // PLUGIN_LAYOUT_H_
