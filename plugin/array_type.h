// An array's element type, dimensions and layout, between PJRT's terms and VISA's.
#ifndef PLUGIN_ARRAY_TYPE_H_
#define PLUGIN_ARRAY_TYPE_H_

#include <pjrt_c_api.h>

#include <cstdint>
#include <string>
#include <vector>

#include "visa/native/generated/isa.h"
#include "visa/native/packing.h"

namespace npu::plugin {

struct ArrayType {
  // A token becomes pred[0]. Throws for a type that the chip lacks, or for impossible dimensions.
  static ArrayType FromPjrt(PJRT_Buffer_Type type, const int64_t* dims, size_t rank);

  PJRT_Buffer_Type pjrt_type() const;
  // The axis that is `position` places from the most major one in memory.
  int64_t AxisAt(size_t position) const { return layout.empty() ? position : layout[position]; }
  // As XLA writes it, from minor to major: "{1,0}" is row-major.
  std::string LayoutText() const;
  // On the host, where every element has at least a byte.
  int64_t bytes() const;
  int64_t hbm_bytes() const { return BytesInHbm(dtype, bytes()); }
  std::string ToString() const;

  // Layouts that differ may still put every element in the same place, so they are left out.
  bool operator!=(const ArrayType& other) const {
    return dtype != other.dtype || dims != other.dims;
  }

  DType dtype{};
  std::vector<int64_t> dims;
  std::vector<int64_t> layout = {};  // In HBM, from major to minor. If empty, it is row-major.
};

}  // namespace npu::plugin

#endif  // PLUGIN_ARRAY_TYPE_H_
