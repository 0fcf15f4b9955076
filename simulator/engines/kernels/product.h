// The matrix kernel. It keeps a tile of sums in registers, a few rows by a few vectors, while it
// walks along those rows of a and down a panel of b.
#ifndef SIMULATOR_ENGINES_KERNELS_PRODUCT_H_
#define SIMULATOR_ENGINES_KERNELS_PRODUCT_H_

#include "simulator/engines/kernels/loop.h"

namespace npu::engines {
namespace {

using Floats = Simd::Floats;

constexpr int kVectorBytes = sizeof(Floats);
constexpr int kVectorColumns = kVectorBytes / sizeof(float);
constexpr int kPanelColumns = Simd::kPanelVectors * kVectorColumns;

// If kRagged, a tile is one vector of which only `count` elements exist.
template <bool kRagged>
NPU_INLINE Floats LoadVector(const std::byte* row, int vector, int count) {
  return kRagged ? Simd::LoadFirst(row, count) : Load<Floats>(row, vector);
}

template <int kRows, int kVectors, bool kRagged>
NPU_INLINE void MultiplyTile(const Product& product, Rows c, Rows a, Rows b, int count) {
  const bool is_float = product.sum == Product::Sum::kFloat;
  const bool accumulate = product.accumulate;
  const int64_t depth = product.depth;

  Floats sums[kRows][kVectors];
  NPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    NPU_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = is_float && accumulate ? LoadVector<kRagged>(RowOf(c, i), j, count) : Floats{};
    }
    // The next tile along cannot start until its sums arrive.
    NPU_UNROLL
    for (int j = 0; j < kVectors * kVectorBytes; j += 64) {
      __builtin_prefetch(RowOf(c, i) + 2 * kVectors * kVectorBytes - 1 - j);
    }
  }

  NPU_PRAGMA(GCC unroll 2)
  for (int64_t k = 0; k < depth; ++k) {
    Floats weights[kVectors];
    NPU_UNROLL
    for (int j = 0; j < kVectors; ++j) weights[j] = LoadVector<kRagged>(RowOf(b, k), j, count);
    NPU_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Floats factor = Simd::Broadcast(Load<float>(RowOf(a, i), k));
      NPU_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = Simd::Fma(factor, weights[j], sums[i][j]);
    }
  }

  NPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    NPU_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      Floats result = sums[i][j];
      if (is_float) {
        result = result == result ? result : Simd::Broadcast(kNan<float>);
      } else {
        auto words = (Simd::Words) __builtin_convertvector(result, Simd::Ints);
        if (accumulate) words += (Simd::Words)LoadVector<kRagged>(RowOf(c, i), j, count);
        result = (Floats)words;
      }
      if (kRagged) {
        Simd::StoreFirst(RowOf(c, i), result, count);
      } else {
        Store(RowOf(c, i), j, result);
      }
    }
  }
}

template <int kRows>
[[gnu::noinline]] void MultiplyStrip(const Product& product, int64_t row) {
  const Rows a = {RowOf(product.a, row), product.a.pitch};
  Rows c = {RowOf(product.c, row), product.c.pitch};
  Rows b = product.b;
  int64_t left = product.columns;
  const auto advance = [&](int columns, int64_t b_bytes) {
    left -= columns;
    c.data += columns * sizeof(float);
    b.data += b_bytes;
  };

  for (; left >= kPanelColumns; advance(kPanelColumns, product.panel_stride)) {
    MultiplyTile<kRows, Simd::kPanelVectors, false>(product, c, a, b, 0);
  }
  if constexpr (Simd::kPanelVectors > 2) {
    for (; left >= 2 * kVectorColumns; advance(2 * kVectorColumns, 2 * kVectorBytes)) {
      MultiplyTile<kRows, 2, false>(product, c, a, b, 0);
    }
  }
  if (left >= kVectorColumns) {
    MultiplyTile<kRows, 1, false>(product, c, a, b, 0);
    advance(kVectorColumns, kVectorBytes);
  }
  if (left > 0) MultiplyTile<kRows, 1, true>(product, c, a, b, static_cast<int>(left));
}

inline void MultiplyBlock(const Product& product) {
  using Strip = void (*)(const Product&, int64_t);
  static constexpr Strip kStrips[kStripRows] = {MultiplyStrip<1>, MultiplyStrip<2>,
                                                MultiplyStrip<3>, MultiplyStrip<4>,
                                                MultiplyStrip<5>, MultiplyStrip<6>};
  for (int64_t row = 0; row < product.rows;) {
    // The last two strips share their rows evenly: a very short one would wait on its own sums.
    const int64_t left = product.rows - row;
    const int64_t rows = left <= kStripRows ? left : std::min<int64_t>(kStripRows, (left + 1) / 2);
    kStrips[rows - 1](product, row);
    row += rows;
  }
}

inline void PackPanels(std::byte* panels, int64_t panel_stride, Rows src, int64_t rows,
                       int64_t columns) {
  constexpr int64_t kPitch = kPanelColumns * sizeof(float);
  for (; columns >= kPanelColumns; columns -= kPanelColumns) {
    for (int64_t row = 0; row < rows; ++row) {
      NPU_UNROLL
      for (int j = 0; j < Simd::kPanelVectors; ++j) {
        Store(panels + row * kPitch, j, Load<Floats>(RowOf(src, row), j));
      }
    }
    panels += panel_stride;
    src.data += kPitch;
  }
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    std::memcpy(panels + row * kPitch, RowOf(src, row), columns * sizeof(float));
  }
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_PRODUCT_H_
