#include "simulator/memory/packing.h"

#include "simulator/operations/operation.h"

namespace npu {
namespace {

// Calls visit(the element in SRAM, its half-byte in HBM, its index), in row-major order.
template <typename Visit>
void Walk(const Tile& sram, const Tile& hbm, const Tile* index, int axis, std::byte* element,
          int64_t half, int64_t index_offset, Visit visit) {
  if (axis == hbm.rank) {
    const std::byte* entry = index ? index->data + index_offset * SizeOf(index->dtype) : nullptr;
    return visit(*element, half, entry ? ReadElement(index->dtype, entry) : 0);
  }
  const int64_t extent = hbm.extents[axis];
  const int64_t sram_stride = sram.strides[axis];
  const int64_t hbm_stride = hbm.strides[axis];
  if (axis == hbm.rank - 1 && index == nullptr) {
    for (int64_t i = 0; i < extent; ++i) visit(element[i * sram_stride], half + i * hbm_stride, 0);
    return;
  }
  for (int64_t i = 0; i < extent; ++i) {
    Walk(sram, hbm, index, axis + 1, element + i * sram_stride, half + i * hbm_stride,
         index ? index_offset + i * index->strides[axis] : 0, visit);
  }
}

}  // namespace

Footprint BytesHolding(const Footprint& halves) {
  const Span span = BytesHolding(halves.span);
  if (span.empty() || halves.rank == kMaxRank) return Footprint::Contiguous(span);
  Tile bytes;
  bytes.dtype = DType::kU8;
  int64_t run = span.size();
  for (; bytes.rank < halves.rank; ++bytes.rank) {
    const auto [count, stride] = halves.axes[bytes.rank];
    bytes.extents[bytes.rank] = count;
    bytes.strides[bytes.rank] = stride / 2;
    run -= (count - 1) * (stride / 2);
  }
  bytes.extents[bytes.rank] = run;
  bytes.strides[bytes.rank++] = 1;
  return Footprint::Of(bytes, span);
}

void Unpack(const Tile& sram, const Tile& hbm, int64_t first, const Tile* index) {
  Walk(sram, hbm, index, 0, sram.data, first, 0,
       [data = hbm.data](std::byte& element, int64_t half, int64_t shift) {
         element = ReadHalf(data, half + shift);
       });
}

void Pack(const Tile& hbm, int64_t first, const Tile& sram, const Tile* index) {
  Walk(sram, hbm, index, 0, sram.data, first, 0,
       [data = hbm.data](std::byte element, int64_t half, int64_t shift) {
         if (shift >= 0) WriteHalf(data, half + shift, element);
       });
}

}  // namespace npu
