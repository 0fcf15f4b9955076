#include <cstring>

#include "simulator/engines/engines.h"
#include "simulator/engines/nest.h"

namespace npu::engines {
namespace {

// `Value` is unsigned, so that sums wrap.
template <typename Value>
void Count(const Tile& dst, const int64_t* steps, int axis, std::byte* data, Value value) {
  if (axis == dst.rank) {
    std::memcpy(data, &value, sizeof value);
    return;
  }
  constexpr int64_t kBytes = sizeof(Value);
  const int64_t extent = dst.extents[axis];
  const int64_t stride = dst.strides[axis];
  const Value step = static_cast<Value>(steps[axis]);
  if (axis + 1 == dst.rank && stride == 1) {
    for (int64_t i = 0; i < extent; ++i, value += step) {
      std::memcpy(data + i * kBytes, &value, kBytes);
    }
    return;
  }
  for (int64_t i = 0; i < extent; ++i, value += step) {
    Count(dst, steps, axis + 1, data + i * stride * kBytes, value);
  }
}

}  // namespace

void Iota(const Tile& dst, int64_t start, const int64_t* steps) {
  if (IsEmpty(dst)) return;
  if (dst.dtype == DType::kI32) {
    Count(dst, steps, 0, dst.data, static_cast<uint32_t>(start));
  } else {
    Count(dst, steps, 0, dst.data, static_cast<uint64_t>(start));
  }
}

}  // namespace npu::engines
