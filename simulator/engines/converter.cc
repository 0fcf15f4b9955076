#include "simulator/engines/converter.h"

#include <algorithm>
#include <cstdlib>

namespace npu::engines {
namespace {

bool IsFloat(DType dtype) { return KindOf(dtype) == Kind::kFloat; }

bool RunsDown(const Plane& plane) {
  return plane.row_stride != 0 && std::abs(plane.row_stride) < std::abs(plane.column_stride);
}

// Whether a kernel can work well on a plane where it lies.
bool SuitsKernels(const Plane& plane, int64_t rows, int64_t columns, int element_bytes) {
  if (plane.column_stride != element_bytes && columns > 1) return false;
  return columns >= kShortRow || rows == 1 || plane.row_stride == columns * element_bytes;
}

}  // namespace

void Converter::Plan(DType from, DType to) {
  const auto add = [&](Kernel kernel, DType dtype, DType result) {
    steps_[step_count_++] = {kernel, dtype, SizeOf(result)};
  };
  const DType wide_from = ComputeTypeOf(from);
  const DType wide_to = ComputeTypeOf(to);
  if (from != wide_from) add(kernels_->widen(from), from, wide_from);
  if (to == DType::kPred) return add(kernels_->is_nonzero(wide_from), to, to);

  const bool same_bits = wide_from == wide_to ||
                         (!IsFloat(from) && !IsFloat(to) && SizeOf(wide_from) == SizeOf(wide_to));
  if (from == DType::kF64 && IsFloat(to) && SizeOf(to) == 1) {
    // As in XLA, these round once, while f16 and bf16 are rounded from the nearest f32.
    add(kernels_->round_to_odd, to, wide_to);
  } else if (!same_bits) {
    add(kernels_->cross(wide_from, wide_to), to, wide_to);
  }

  if (to == wide_to) return;
  if (IsFloat(from) && !IsFloat(to)) add(kernels_->saturate, to, wide_to);
  add(kernels_->narrow(to), to, to);
}

void Converter::Convert(const Plane& dst, const Plane& src, int64_t rows, int64_t columns) const {
  const BlockShape shape = BlockShapeFor(rows, columns, RunsDown(dst) || RunsDown(src));
  for (int64_t row = 0; row < rows; row += shape.rows) {
    for (int64_t column = 0; column < columns; column += shape.columns) {
      ConvertBlock(dst.At(row, column), src.At(row, column), std::min(shape.rows, rows - row),
                   std::min(shape.columns, columns - column));
    }
  }
}

void Converter::ConvertBlock(const Plane& dst, const Plane& src, int64_t rows,
                             int64_t columns) const {
  BlockBuffer buffers[2];
  Rows current = {src.data, src.row_stride};
  int current_bytes = from_bytes_;
  if (!SuitsKernels(src, rows, columns, from_bytes_)) {
    current = {buffers[1].bytes, columns * from_bytes_};
    kernels_->move(from_bytes_)({current.data, current.pitch, from_bytes_}, src, rows, columns);
  }

  const bool writes_directly = SuitsKernels(dst, rows, columns, to_bytes_);
  for (int i = 0; i < step_count_; ++i) {
    const Step& step = steps_[i];
    const int64_t dense_pitch = columns * step.result_bytes;
    const Rows next = writes_directly && i + 1 == step_count_
                          ? Rows{dst.data, dst.row_stride}
                          : Rows{buffers[i % 2].bytes, dense_pitch};
    const bool dense = next.pitch == dense_pitch && current.pitch == columns * current_bytes;
    step.kernel({dense ? 1 : rows, dense ? rows * columns : columns, step.dtype, {next, current}});
    current = next;
    current_bytes = step.result_bytes;
  }
  if (!writes_directly) {
    kernels_->move(to_bytes_)(dst, {current.data, current.pitch, to_bytes_}, rows, columns);
  }
}

}  // namespace npu::engines
