// Copies planes of elements from one type and layout to another.
//
// It is vconvert, and it is how every other instruction brings operands into the contiguous rows of
// a compute type that kernels work on.
#ifndef SIMULATOR_ENGINES_CONVERTER_H_
#define SIMULATOR_ENGINES_CONVERTER_H_

#include <cstddef>
#include <cstdint>

#include "simulator/engines/kernels.h"

namespace npu::engines {

// Blocks are staged in buffers small enough that a few of them stay in the first-level cache.
inline constexpr int64_t kBlockElements = 2048;

struct alignas(64) BlockBuffer {
  BlockBuffer() {}  // Leaves the bytes unset.
  std::byte bytes[kBlockElements * sizeof(double)];
};

// Rows shorter than this are worth packing end to end before a kernel runs over them.
inline constexpr int64_t kShortRow = 8;

struct BlockShape {
  int64_t rows;
  int64_t columns;
};

// The blocks to cut a plane into. Where an operand is transposed they are nearly square, so that
// they use whole cache lines in both directions.
inline BlockShape BlockShapeFor(int64_t rows, int64_t columns, bool transposed) {
  if (rows * columns <= kBlockElements) return {rows, columns};
  const int64_t widest = transposed ? kBlockElements / (rows < 32 ? rows : 32) : kBlockElements;
  if (columns > widest) columns = widest;
  return {kBlockElements / columns, columns};
}

class Converter {
 public:
  Converter() {}  // Unusable until Reset.

  Converter(const Kernels& kernels, DType from, DType to) { Reset(kernels, from, to); }

  void Reset(const Kernels& kernels, DType from, DType to) {
    kernels_ = &kernels;
    from_bytes_ = SizeOf(from);
    to_bytes_ = SizeOf(to);
    step_count_ = 0;
    if (from != to) Plan(from, to);
  }

  bool keeps_bits() const { return step_count_ == 0; }
  int to_bytes() const { return to_bytes_; }

  // The planes must not overlap, unless they are the very same elements and a conversion is due.
  void Run(const Plane& dst, const Plane& src, int64_t rows, int64_t columns) const {
    if (keeps_bits()) return kernels_->move(to_bytes_)(dst, src, rows, columns);
    Convert(dst, src, rows, columns);
  }

  bool CanUseInPlace(int64_t columns, int64_t column_stride) const {
    return keeps_bits() && (column_stride == to_bytes_ || columns == 1);
  }

  // The elements of `src` as contiguous rows: where they lie if that will do, or else in `buffer`.
  Rows Stage(const Plane& src, int64_t rows, int64_t columns, std::byte* buffer) const {
    if (CanUseInPlace(columns, src.column_stride)) return {src.data, src.row_stride};
    const bool one_row = src.row_stride == 0;
    Run({buffer, columns * to_bytes_, to_bytes_}, src, one_row ? 1 : rows, columns);
    return {buffer, one_row ? 0 : columns * to_bytes_};
  }

 private:
  struct Step {
    Kernel kernel;
    DType dtype;  // The kernel's Block::dtype.
    int result_bytes;
  };

  void Plan(DType from, DType to);
  void Convert(const Plane& dst, const Plane& src, int64_t rows, int64_t columns) const;
  void ConvertBlock(const Plane& dst, const Plane& src, int64_t rows, int64_t columns) const;

  const Kernels* kernels_;
  int from_bytes_;
  int to_bytes_;
  int step_count_;
  Step steps_[4];
};

}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_CONVERTER_H_
