// A gather or scatter, seen as the rows that it moves.
#ifndef SIMULATOR_OPERATIONS_INDEXED_ROWS_H_
#define SIMULATOR_OPERATIONS_INDEXED_ROWS_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "simulator/memory/footprint.h"
#include "simulator/operations/operation.h"

namespace npu {

// A row is all the elements that share an index, which they do along the axes where the index
// operand has stride 0.
class IndexedRows {
 public:
  // The operation must have elements.
  IndexedRows(const Operation& operation, const AddressSpace& space);

  int64_t count() const { return count_; }
  // The first row, were its index 0.
  Footprint first_row() const { return place_.is_packed ? BytesHolding(row_) : row_; }
  // What the rows would span if they lay one after another from there.
  Span SpanIfConsecutive() const;

  // Calls visit(const Footprint&) for each row that `index` selects. Throws kOutOfRange if one lies
  // outside the buffer.
  template <typename Visit>
  void ForEach(const Tile& index, Visit&& visit) const {
    Footprint row = row_;
    int64_t position[kMaxRank] = {};
    int64_t index_offset = 0;
    int64_t row_offset = 0;
    const bool is_wide = index.dtype == DType::kI64;
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t value = is_wide ? Read<int64_t>(index, index_offset)  //
                                    : Read<int32_t>(index, index_offset);
      if (value >= 0 || !skips_negative_) {
        row.span = SpanAt(row_offset, value);
        if (place_.is_packed) {
          visit(BytesHolding(row));
        } else {
          visit(row);
        }
      }
      for (int j = axis_count_ - 1; j >= 0; --j) {
        const int axis = axes_[j];
        const bool wraps = ++position[j] == hbm_.extents[axis];
        const int64_t step = wraps ? 1 - hbm_.extents[axis] : 1;
        index_offset += step * index.strides[axis];
        row_offset += step * hbm_.strides[axis];
        if (!wraps) break;
        position[j] = 0;
      }
    }
  }

 private:
  template <typename Integer>
  static int64_t Read(const Tile& index, int64_t offset) {
    Integer value;
    std::memcpy(&value, index.data + offset * int64_t{sizeof value}, sizeof value);
    return value;
  }

  Span SpanAt(int64_t row_offset, int64_t index) const {
    const int64_t near = std::clamp(index, -kMaxBufferBytes, kMaxBufferBytes);
    const int64_t shift = (row_offset + near) * SizeOf(hbm_.dtype);
    const Span span{row_.span.begin + shift, row_.span.end + shift};
    const int64_t end = place_.is_packed ? 2 * buffer_bytes_ : buffer_bytes_;
    if (near != index || span.begin < 0 || span.end > end) FailOutOfRange(index);
    return span;
  }

  [[noreturn]] void FailOutOfRange(int64_t index) const;

  const Program& program_;
  const Tile& hbm_;
  const Place& place_;
  const int64_t buffer_bytes_;
  const bool skips_negative_;
  Footprint row_;  // In half-bytes, if the place is packed.
  int64_t count_ = 1;
  int axes_[kMaxRank];  // Those along which the index varies.
  int axis_count_ = 0;
};

}  // namespace npu

#endif  // SIMULATOR_OPERATIONS_INDEXED_ROWS_H_
