// The one loop that turns a function of elements into a kernel.
//
// Such functions are written without branches or calls, for the compiler to vectorise. Since they
// use only exactly rounded operations, and spell out each fused one, every width gives equal bits.
#ifndef SIMULATOR_ENGINES_KERNELS_LOOP_H_
#define SIMULATOR_ENGINES_KERNELS_LOOP_H_

#include "simulator/engines/kernels/prelude.h"

namespace npu::engines {
namespace {

template <typename T>
NPU_INLINE T Load(const std::byte* data, int64_t index = 0) {
  T value;
  std::memcpy(&value, data + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <typename T>
NPU_INLINE void Store(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

template <typename To, typename From>
NPU_INLINE To BitCast(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename T>
using BitsFor = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <typename T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <typename T>
constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

// `test ? a : b` on the bits of floats, which a compiler will not turn back into a branch.
template <typename T>
NPU_INLINE T Choose(bool test, T a, T b) {
  const BitsFor<T> mask = -static_cast<BitsFor<T>>(test);
  return BitCast<T>((BitCast<BitsFor<T>>(a) & mask) | (BitCast<BitsFor<T>>(b) & ~mask));
}

// Which NaN an operation yields depends on the host and on the order that a compiler gave its
// operands, so all are replaced with the same one.
template <typename T>
NPU_INLINE T Canonical(T x) {
  if constexpr (std::is_floating_point_v<T>) return x == x ? x : kNan<T>;
  return x;
}

NPU_INLINE float Fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
NPU_INLINE double Fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

NPU_INLINE std::byte* RowOf(Rows rows, int64_t row) { return rows.data + row * rows.pitch; }

template <typename... Sources, typename Function, size_t... kSource>
NPU_INLINE void MapSources(const Block& block, Function function, std::index_sequence<kSource...>) {
  // Copied, since the compiler must assume that a store of bytes changes the block.
  const int64_t rows = block.rows;
  const int64_t columns = block.columns;
  const Rows operands[] = {block.operands[0], block.operands[kSource + 1]...};
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* const data[] = {RowOf(operands[0], row), RowOf(operands[kSource + 1], row)...};
    NPU_INDEPENDENT
    for (int64_t i = 0; i < columns; ++i) {
      Store(data[0], i, function(Load<Sources>(data[kSource + 1], i)...));
    }
  }
}

// Sets each element of the first operand to the function of the others' elements.
template <typename... Sources, typename Function>
NPU_INLINE void MapBlock(const Block& block, Function function) {
  MapSources<Sources...>(block, function, std::index_sequence_for<Sources...>());
}

template <auto kFunction>
struct Pointwise;

template <typename Result, typename... Sources, Result (*kFunction)(Sources...)>
struct Pointwise<kFunction> {
  static void Exact(const Block& block) {
    MapBlock<Sources...>(block, [](Sources... x) { return kFunction(x...); });
  }
  static void Rounded(const Block& block) {
    MapBlock<Sources...>(block, [](Sources... x) { return Canonical(kFunction(x...)); });
  }
};

// The kernel of a function whose every bit is defined, and of one that may compute a NaN.
template <auto kFunction>
constexpr Kernel kExact = Pointwise<kFunction>::Exact;
template <auto kFunction>
constexpr Kernel kRounded = Pointwise<kFunction>::Rounded;

// Calls visit(T()) with the C++ type of a compute type.
template <typename Visit>
NPU_INLINE auto WithComputeType(DType compute, Visit visit) {
  switch (compute) {
    case DType::kI32:
      return visit(int32_t());
    case DType::kU32:
      return visit(uint32_t());
    case DType::kI64:
      return visit(int64_t());
    case DType::kU64:
      return visit(uint64_t());
    case DType::kF64:
      return visit(double());
    default:
      return visit(float());
  }
}

// Calls visit(T()) with the unsigned type of this size.
template <typename Visit>
NPU_INLINE auto WithWordType(int bytes, Visit visit) {
  switch (bytes) {
    case 1:
      return visit(uint8_t());
    case 2:
      return visit(uint16_t());
    case 4:
      return visit(uint32_t());
    default:
      return visit(uint64_t());
  }
}

[[noreturn]] inline void FailUnsupported(Opcode opcode) {
  Fail(ErrorCode::kInternal, "the vector engine has no ", NameOf(opcode), " for this type");
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_LOOP_H_
