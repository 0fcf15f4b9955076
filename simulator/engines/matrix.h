// One operand of a matmul, seen as a matrix whose rows and columns may each span several axes.
#ifndef SIMULATOR_ENGINES_MATRIX_H_
#define SIMULATOR_ENGINES_MATRIX_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "simulator/engines/converter.h"
#include "simulator/engines/kernels.h"
#include "simulator/engines/nest.h"

namespace npu::engines {

// Consecutive rows or columns.
struct Range {
  int64_t begin;
  int64_t count;
};

// Calls body(part) on parts of a range that have at most `limit` members.
template <typename Body>
void ForEachPart(Range range, int64_t limit, const Body& body) {
  for (int64_t done = 0; done < range.count; done += limit) {
    body(Range{range.begin + done, std::min(limit, range.count - done)});
  }
}

class Matrix {
 public:
  // Rows and columns are numbered in the row-major order of their nests, whose operand 0 this is.
  Matrix(std::byte* data, const Nest& rows, const Nest& columns, const Converter& converter)
      : data_(data), rows_(&rows), columns_(&columns), converter_(&converter) {}

  Matrix Transposed() const { return {data_, *columns_, *rows_, *converter_}; }

  // Whether memory runs down the columns and not along the rows.
  bool RunsDown() const { return IsTransposed(rows_->Inner(), columns_->Inner(), 0); }

  // A block as contiguous rows of 32-bit elements, if it already lies that way.
  std::optional<Rows> InPlace(Range rows, Range columns) const {
    if (!converter_->keeps_bits()) return std::nullopt;
    const Run down = RunAt(*rows_, rows.begin, rows.count);
    const Run along = RunAt(*columns_, columns.begin, columns.count);
    if (down.count < rows.count || along.count < columns.count) return std::nullopt;
    if (along.stride != converter_->to_bytes() && columns.count > 1) return std::nullopt;
    return Rows{data_ + down.offset + along.offset, down.stride};
  }

  // Converts a block into `buffer`, or out of it.
  void Read(Range rows, Range columns, Rows buffer) const {
    ForEachPlane(rows, columns, buffer, [&](Plane here, Plane there, int64_t high, int64_t wide) {
      converter_->Run(there, here, high, wide);
    });
  }
  void Write(Range rows, Range columns, Rows buffer) const {
    ForEachPlane(rows, columns, buffer, [&](Plane here, Plane there, int64_t high, int64_t wide) {
      converter_->Run(here, there, high, wide);
    });
  }

  // A block as contiguous rows: where it lies if that will do, or else in `buffer`.
  Rows Stage(Range rows, Range columns, Rows buffer) const {
    if (const std::optional<Rows> in_place = InPlace(rows, columns)) return *in_place;
    Read(rows, columns, buffer);
    return buffer;
  }

 private:
  // Evenly spaced rows or columns, in bytes.
  struct Run {
    int64_t offset;
    int64_t stride;
    int64_t count;
  };

  static Run RunAt(const Nest& nest, int64_t begin, int64_t limit) {
    if (nest.rank() == 0) return {0, 0, limit};
    const Axis& inner = nest[nest.rank() - 1];
    if (nest.rank() == 1) return {begin * inner.strides[0], inner.strides[0], limit};
    return {nest.OffsetsAt(begin)[0], inner.strides[0],
            std::min(limit, inner.extent - begin % inner.extent)};
  }

  // Calls body(part of this, part of buffer, rows, columns) on evenly spaced parts of a block.
  template <typename Body>
  void ForEachPlane(Range rows, Range columns, Rows buffer, const Body& body) const {
    const Plane whole = {buffer.data, buffer.pitch, converter_->to_bytes()};
    for (int64_t row = 0; row < rows.count;) {
      const Run down = RunAt(*rows_, rows.begin + row, rows.count - row);
      for (int64_t column = 0; column < columns.count;) {
        const Run along = RunAt(*columns_, columns.begin + column, columns.count - column);
        body(Plane{data_ + down.offset + along.offset, down.stride, along.stride},
             whole.At(row, column), down.count, along.count);
        column += along.count;
      }
      row += down.count;
    }
  }

  std::byte* data_;
  const Nest* rows_;
  const Nest* columns_;
  const Converter* converter_;
};

}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_MATRIX_H_
