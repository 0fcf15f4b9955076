#include "simulator/memory/packing.h"

namespace npu {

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

}  // namespace npu
