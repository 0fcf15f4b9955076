#include "simulator/operations/indexed_rows.h"

#include "visa/native/error.h"

namespace npu {

IndexedRows::IndexedRows(const Operation& operation, const AddressSpace& space)
    : program_(space.program),
      hbm_(operation.tiles[operation.hbm_tile]),
      place_(operation.places[operation.hbm_tile]),
      buffer_bytes_(space.buffers[place_.buffer].size),
      skips_negative_(operation.opcode == Opcode::kScatter) {
  const Tile& index = operation.tiles[2];
  Tile row = hbm_;
  Span span = place_.is_packed ? place_.halves : place_.span;
  for (int axis = 0; axis < index.rank; ++axis) {
    if (index.strides[axis] == 0 || index.extents[axis] == 1) continue;
    axes_[axis_count_++] = axis;
    count_ *= row.extents[axis];
    const int64_t reach = (row.extents[axis] - 1) * row.strides[axis] * SizeOf(row.dtype);
    (reach < 0 ? span.begin : span.end) -= reach;
    row.extents[axis] = 1;
  }
  row_ = Footprint::Of(row, span);
}

Span IndexedRows::SpanIfConsecutive() const {
  const int64_t begin = std::clamp<int64_t>(place_.span.begin, 0, buffer_bytes_);
  const int64_t row_bytes = first_row().span.size();
  const int64_t rows = std::min(count_, buffer_bytes_ / row_bytes + 1);
  const int64_t size = std::max(rows * row_bytes, place_.span.size());
  return {begin, std::min(begin + size, buffer_bytes_)};
}

void IndexedRows::FailOutOfRange(int64_t index) const {
  Fail(ErrorCode::kOutOfRange, "the index ", index, " is out of range of ",
       NameOfMemory(program_, place_), ", which has ", buffer_bytes_, " bytes");
}

}  // namespace npu
