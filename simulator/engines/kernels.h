// The innermost loops of the engines, compiled once for each SIMD level.
//
// Kernels work in six compute types: i32, u32, i64, u64, f32 and f64. Every other type is
// widened to one of them first, a block at a time. All levels give the same bits.
#ifndef SIMULATOR_ENGINES_KERNELS_H_
#define SIMULATOR_ENGINES_KERNELS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "visa/native/generated/isa.h"

namespace npu::engines {

// Elements at any two strides, in bytes.
struct Plane {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  Plane At(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Plane Transposed() const { return {data, column_stride, row_stride}; }
};

// Contiguous rows that start `pitch` bytes apart.
struct Rows {
  std::byte* data;
  int64_t pitch;
};

inline constexpr int kMaxBlockOperands = 4;

// A kernel's work. The first operand is written, and may be the very same as one that is read.
struct Block {
  int64_t rows;
  int64_t columns;
  DType dtype;  // The type that the compute type stands in for.
  Rows operands[kMaxBlockOperands];
};

using Kernel = void (*)(const Block& block);

// Copies elements between planes that do not overlap.
using MoveKernel = void (*)(const Plane& dst, const Plane& src, int64_t rows, int64_t columns);

// A fold along a row keeps this many partial results, whatever the host's SIMD width.
inline constexpr int kFoldLanes = 32;

// The steps of a reduction. The first operand holds totals or lanes.
struct FoldKernels {
  Kernel start;        // Sets totals to the identity.
  Kernel down;         // Folds every row of the sources into one row of totals.
  Kernel start_lanes;  // Sets lanes to a value that changes nothing.
  Kernel along;        // Folds element j of each row into lane j % kFoldLanes of that row.
  Kernel merge;        // Folds each row of lanes, the second operand, into that row's total.
  Kernel across;       // The last three at once, for rows that fill the lanes evenly.
};

// c = a * b for f32 a and b, with one fused multiply-add for each step of `depth`, ascending.
struct Product {
  enum class Sum {
    kFloat,
    kInteger,  // a and b hold integers whose sums are exact in f32, and c holds i32.
  };

  int64_t rows;
  int64_t columns;
  int64_t depth;
  Rows c;
  Rows a;
  Rows b;                // The first panel: Kernels::panel_columns columns of b.
  int64_t panel_stride;  // In bytes.
  Sum sum;
  bool accumulate;
};

// Product kernels take rows this many at a time.
inline constexpr int kStripRows = 6;

struct Kernels {
  const char* name;

  MoveKernel (*move)(int element_bytes);

  // From a type to its compute type, between compute types, and back.
  Kernel (*widen)(DType from);
  Kernel (*cross)(DType from, DType to);
  Kernel (*narrow)(DType to);
  Kernel (*is_nonzero)(DType compute);
  Kernel saturate;      // Clamps i32 to the range of Block::dtype.
  Kernel round_to_odd;  // From f64 to f32, such that rounding further is like rounding once.

  // For operands of `dtype`, widened.
  Kernel (*arithmetic)(Opcode opcode, DType dtype);
  FoldKernels (*fold)(Opcode opcode, DType compute);

  // For operands as they are stored.
  Kernel (*bitwise)(Opcode opcode, int element_bytes);

  int panel_columns;
  // Deals rows of f32 out to panels that are `panel_stride` bytes apart, each one contiguous.
  void (*pack)(std::byte* panels, int64_t panel_stride, Rows src, int64_t rows, int64_t columns);
  void (*multiply)(const Product& product);
};

constexpr DType ComputeTypeOf(DType dtype) {
  if (SizeOf(dtype) >= 4) return dtype;
  return KindOf(dtype) == Kind::kFloat ? DType::kF32 : DType::kI32;
}

const Kernels& PortableKernels();
#if defined(__x86_64__)
const Kernels& Avx2Kernels();
const Kernels& Avx512Kernels();
#endif

// The levels that this host can run, the fastest last.
std::vector<const Kernels*> SupportedKernels();

// The level that the engines use: the fastest, unless a test has chosen another.
const Kernels& ActiveKernels();
void UseKernels(const Kernels& kernels);

}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_H_
