// The kernels of reductions.
#ifndef SIMULATOR_ENGINES_KERNELS_FOLD_H_
#define SIMULATOR_ENGINES_KERNELS_FOLD_H_

#include "simulator/engines/kernels/arithmetic.h"
#include "simulator/engines/kernels/loop.h"

namespace npu::engines {
namespace {

enum class Identity { kZero, kOne, kAllOnes, kLowest, kHighest };

template <typename T, Identity kIdentity>
NPU_INLINE T ValueOf() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kIdentity == Identity::kZero) return 0;
  if constexpr (kIdentity == Identity::kOne) return 1;
  if constexpr (kIdentity == Identity::kAllOnes) return Limits::max();
  if constexpr (kIdentity == Identity::kLowest) {
    return kIsFloat<T> ? -Limits::infinity() : Limits::min();
  }
  return kIsFloat<T> ? Limits::infinity() : Limits::max();
}

// A fold with `kCombine` of one source or, if kDot, of the products of two.
template <typename T, T (*kCombine)(T, T), Identity kIdentity, bool kDot = false>
class Fold {
 public:
  static FoldKernels Table() { return {Start, Down, StartLanes, Along, Merge, Across}; }

 private:
  // The rows that a step reads.
  struct Sources {
    NPU_INLINE Sources(const Block& block, int64_t row)
        : a(RowOf(block.operands[1], row)), b(kDot ? RowOf(block.operands[2], row) : nullptr) {}

    NPU_INLINE T Step(T total, int64_t i) const {
      if constexpr (kDot) return MultiplyAdd(Load<T>(a, i), Load<T>(b, i), total);
      return kCombine(total, Load<T>(a, i));
    }

    const std::byte* a;
    const std::byte* b;
  };

  static void Start(const Block& block) {
    MapBlock<>(block, [] { return ValueOf<T, kIdentity>(); });
  }

  // An empty sum is +0, but only -0 leaves every sum as it was.
  static NPU_INLINE T Neutral() {
    if constexpr (kIsFloat<T> && kIdentity == Identity::kZero) return -T{0};
    return ValueOf<T, kIdentity>();
  }

  static void StartLanes(const Block& block) {
    MapBlock<>(block, [] { return Neutral(); });
  }

  // Folds kWidth columns at a time, with their totals in registers, and then narrower ones.
  template <int kWidth>
  static NPU_INLINE void DownFrom(const Block& block, int64_t column) {
    for (; column + kWidth <= block.columns; column += kWidth) {
      T totals[kWidth];
      std::byte* const saved = block.operands[0].data + column * sizeof(T);
      std::memcpy(totals, saved, sizeof totals);
      for (int64_t row = 0; row < block.rows; ++row) {
        StepAll<kWidth>(totals, Sources(block, row), column);
      }
      NPU_KEEP_LOOP
      for (int i = 0; i < kWidth; ++i) Store(saved, i, Canonical(totals[i]));
    }
    if constexpr (kWidth > 1) DownFrom<kWidth / 4>(block, column);
  }

  template <int kWidth>
  static NPU_INLINE void StepAll(T* totals, const Sources& sources, int64_t column) {
    if constexpr (kWidth <= 16) {
      NPU_KEEP_LOOP
      for (int i = 0; i < kWidth; ++i) totals[i] = sources.Step(totals[i], column + i);
    } else {
      for (int i = 0; i < kWidth; ++i) totals[i] = sources.Step(totals[i], column + i);
    }
  }

  static void Down(const Block& block) { DownFrom<64>(block, 0); }

  static NPU_INLINE void FoldIntoLanes(T* lanes, const Sources& sources, int64_t columns) {
    for (int64_t done = 0; done + kFoldLanes <= columns; done += kFoldLanes) {
      for (int i = 0; i < kFoldLanes; ++i) lanes[i] = sources.Step(lanes[i], done + i);
    }
  }

  static void Along(const Block& block) {
    const int64_t columns = block.columns;
    const int64_t done = columns - columns % kFoldLanes;
    for (int64_t row = 0; row < block.rows; ++row) {
      const Sources sources(block, row);
      std::byte* const saved = RowOf(block.operands[0], row);
      T lanes[kFoldLanes];
      for (int i = 0; i < kFoldLanes; ++i) lanes[i] = Load<T>(saved, i);
      FoldIntoLanes(lanes, sources, columns);
      for (int i = 0; i < kFoldLanes; ++i) Store(saved, i, lanes[i]);
      NPU_INDEPENDENT
      for (int64_t i = 0; i < columns - done; ++i) {
        Store(saved, i, sources.Step(Load<T>(saved, i), done + i));
      }
    }
  }

  // Folds the upper half of some lanes into the lower, until one is left.
  template <int kLanes>
  static NPU_INLINE T MergeLanes(const std::byte* lanes) {
    if constexpr (kLanes == 1) {
      return Load<T>(lanes);
    } else {
      T lower[kLanes / 2];
      NPU_KEEP_LOOP
      for (int i = 0; i < kLanes / 2; ++i) {
        lower[i] = kCombine(Load<T>(lanes, i), Load<T>(lanes, i + kLanes / 2));
      }
      return MergeLanes<kLanes / 2>(reinterpret_cast<const std::byte*>(lower));
    }
  }

  static NPU_INLINE void MergeInto(std::byte* total, const std::byte* lanes) {
    Store(total, 0, Canonical(kCombine(Load<T>(total), MergeLanes<kFoldLanes>(lanes))));
  }

  static void Merge(const Block& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      MergeInto(RowOf(block.operands[0], row), RowOf(block.operands[1], row));
    }
  }

  static void Across(const Block& given) {
    const Block block = given;  // The compiler must assume that a store of bytes changes `given`.
    for (int64_t row = 0; row < block.rows; ++row) {
      T lanes[kFoldLanes];
      for (T& lane : lanes) lane = Neutral();
      FoldIntoLanes(lanes, Sources(block, row), block.columns);
      MergeInto(RowOf(block.operands[0], row), reinterpret_cast<const std::byte*>(lanes));
    }
  }
};

template <typename T>
FoldKernels FoldKernelsFor(Opcode opcode) {
  using W = Wrapping<T>;
  using B = BitsFor<T>;
  // clang-format off
  switch (opcode) {
    case Opcode::kRadd: return Fold<W, Add<W>, Identity::kZero>::Table();
    case Opcode::kRdot: return Fold<W, Add<W>, Identity::kZero, true>::Table();
    case Opcode::kRmul: return Fold<W, Multiply<W>, Identity::kOne>::Table();
    case Opcode::kRmin: return Fold<T, Minimum<T>, Identity::kHighest>::Table();
    case Opcode::kRmax: return Fold<T, Maximum<T>, Identity::kLowest>::Table();
    case Opcode::kRand: return Fold<B, And<B>, Identity::kAllOnes>::Table();
    case Opcode::kRor: return Fold<B, Or<B>, Identity::kZero>::Table();
    case Opcode::kRxor: return Fold<B, Xor<B>, Identity::kZero>::Table();
    default: FailUnsupported(opcode);
  }
  // clang-format on
}

inline FoldKernels FindFold(Opcode opcode, DType compute) {
  return WithComputeType(compute,
                         [=](auto zero) { return FoldKernelsFor<decltype(zero)>(opcode); });
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_FOLD_H_
