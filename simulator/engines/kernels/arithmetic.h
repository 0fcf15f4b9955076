// What each elementwise instruction does to one element of a compute type.
#ifndef SIMULATOR_ENGINES_KERNELS_ARITHMETIC_H_
#define SIMULATOR_ENGINES_KERNELS_ARITHMETIC_H_

#include "simulator/engines/kernels/convert.h"
#include "simulator/engines/kernels/loop.h"
#include "simulator/engines/kernels/transcendental.h"

namespace npu::engines {
namespace {

template <typename T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

template <typename T>
constexpr BitsFor<T> kWidth = 8 * sizeof(T);

// The type to add and multiply in. Unsigned integers wrap, and give the bits that signed ones
// should.
template <typename T>
using Wrapping = std::conditional_t<kIsFloat<T>, T, BitsFor<T>>;

// clang-format off
template <typename T> NPU_INLINE T Add(T a, T b) { return a + b; }
template <typename T> NPU_INLINE T Subtract(T a, T b) { return a - b; }
template <typename T> NPU_INLINE T Multiply(T a, T b) { return a * b; }
template <typename T> NPU_INLINE T Negate(T a) { return -a; }
template <typename T> NPU_INLINE T And(T a, T b) { return a & b; }
template <typename T> NPU_INLINE T Or(T a, T b) { return a | b; }
template <typename T> NPU_INLINE T Xor(T a, T b) { return a ^ b; }
template <typename T> NPU_INLINE T Select(uint8_t test, T a, T b) { return test ? a : b; }
template <typename T> NPU_INLINE uint8_t Equal(T a, T b) { return a == b; }
template <typename T> NPU_INLINE uint8_t Unequal(T a, T b) { return a != b; }
template <typename T> NPU_INLINE uint8_t Less(T a, T b) { return a < b; }
template <typename T> NPU_INLINE uint8_t LessOrEqual(T a, T b) { return a <= b; }
template <typename T> NPU_INLINE T Floor(T a) { return std::floor(a); }
template <typename T> NPU_INLINE T Round(T a) { return std::rint(a); }
template <typename T> NPU_INLINE T Sqrt(T a) { return std::sqrt(a); }
template <typename T> NPU_INLINE T Rsqrt(T a) { return 1 / std::sqrt(a); }
template <typename T> NPU_INLINE T Cbrt(T a) { return static_cast<T>(std::cbrt(double{a})); }
template <typename T> NPU_INLINE T Atan2(T a, T b) { return T(std::atan2(double{a}, b)); }
// clang-format on

template <typename T>
NPU_INLINE T MultiplyAdd(T a, T b, T c) {
  if constexpr (kIsFloat<T>) {
    return Fma(a, b, c);
  } else {
    return a * b + c;
  }
}

// For a result that is rounded again, to a narrower float.
NPU_INLINE float MultiplyAddToOdd(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double from_c = sum - product;
  return RoundSumToOdd(sum, (product - (sum - from_c)) + (c - from_c));
}

template <typename T>
NPU_INLINE T Divide(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return a / b;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    // Exact in f64, which has vector division.
    const bool special = (b == 0) | ((a == std::numeric_limits<T>::min()) & (b == -1));
    return static_cast<T>(static_cast<double>(a) / Choose<T>(special, 1, b)) | -T{b == 0};
  } else {
    if (b == 0) return static_cast<T>(-1);
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return Negate<Wrapping<T>>(a);
    return a / b;
  }
}

template <typename T>
NPU_INLINE T Remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return std::fmod(a, b);
  } else {
    return Subtract<Wrapping<T>>(a, Multiply<Wrapping<T>>(Divide(a, b), b));
  }
}

// On floats, each of the two choices yields its last operand if they are equal or unordered. Their
// bits together then make a NaN if either operand is one, and -0 if either is that.
template <typename T>
NPU_INLINE T Minimum(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return BitCast<T>(BitCast<BitsFor<T>>(a < b ? a : b) | BitCast<BitsFor<T>>(b < a ? b : a));
  } else {
    return a < b ? a : b;
  }
}

template <typename T>
NPU_INLINE T Maximum(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return -Minimum(-a, -b);
  } else {
    return a > b ? a : b;
  }
}

template <typename T>
NPU_INLINE T Absolute(T a) {
  if constexpr (kIsFloat<T>) {
    return std::fabs(a);
  } else if constexpr (std::is_signed_v<T>) {
    return a < 0 ? Negate<Wrapping<T>>(a) : a;
  } else {
    return a;
  }
}

template <typename T>
NPU_INLINE T ShiftLeft(T a, T b) {
  return (a << (b % kWidth<T>)) & -T{b < kWidth<T>};
}

template <typename T>
NPU_INLINE T ShiftRight(T a, T b) {
  return (a >> (b % kWidth<T>)) & -T{b < kWidth<T>};
}

template <typename T>
NPU_INLINE T ShiftRightArithmetic(T a, T b) {
  return static_cast<std::make_signed_t<T>>(a) >> (b < kWidth<T> ? b : kWidth<T> - 1);
}

template <typename T>
NPU_INLINE T CountOnes(T a) {
  constexpr T kOnes = ~T{0};
  a -= a >> 1 & kOnes / 3;
  a = (a & kOnes / 5) + (a >> 2 & kOnes / 5);
  a = (a + (a >> 4)) & kOnes / 17;
  return a * (kOnes / 255) >> (kWidth<T> - 8);
}

template <typename T>
void CountLeadingZeros(const Block& block) {
  const T width = BitsOf(block.dtype);
  MapBlock<T>(block, [width](T a) -> T {
    // Smears the top bit downward.
    NPU_UNROLL
    for (int step = 0; step < __builtin_ctz(kWidth<T>); ++step) a |= a >> (1 << step);
    return width - CountOnes(a);
  });
}

inline double WidePow(double x, double y) { return std::pow(x, y); }

inline double WideLogistic(double x) {
  const double e = std::exp(-std::fabs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

// f32 has functions of our own, and f64 uses the host's library.
template <typename T, float (*kOwn)(float), double (*kLibrary)(double)>
Kernel Transcendental() {
  return std::is_same_v<T, float> ? kRounded<kOwn> : kRounded<kLibrary>;
}

template <typename T, float (*kOwn)(float), double (*kLibrary)(double)>
Kernel OfAngle() {
  return std::is_same_v<T, float> ? Trigonometric<kOwn, kLibrary> : kRounded<kLibrary>;
}

template <typename T>
Kernel FloatKernel(Opcode opcode, DType dtype) {
  // clang-format off
  switch (opcode) {
    case Opcode::kVfma:
      return SizeOf(dtype) < 4 ? kRounded<MultiplyAddToOdd> : kRounded<MultiplyAdd<T>>;
    case Opcode::kVfloor: return kRounded<Floor<T>>;
    case Opcode::kVround: return kRounded<Round<T>>;
    case Opcode::kVsqrt: return kRounded<Sqrt<T>>;
    case Opcode::kVrsqrt: return kRounded<Rsqrt<T>>;
    case Opcode::kVcbrt: return kRounded<Cbrt<T>>;
    case Opcode::kVexp: return Transcendental<T, Exp, ::exp>();
    case Opcode::kVexp2: return Transcendental<T, Exp2, ::exp2>();
    case Opcode::kVexpm1: return Transcendental<T, Expm1, ::expm1>();
    case Opcode::kVlog: return Transcendental<T, Log, ::log>();
    case Opcode::kVlog2: return Transcendental<T, Log2, ::log2>();
    case Opcode::kVlog1p: return Transcendental<T, Log1p, ::log1p>();
    case Opcode::kVlogistic: return Transcendental<T, Logistic, WideLogistic>();
    case Opcode::kVtanh: return Transcendental<T, Tanh, ::tanh>();
    case Opcode::kVerf: return Transcendental<T, Erf, ::erf>();
    case Opcode::kVsin: return OfAngle<T, Sin, ::sin>();
    case Opcode::kVcos: return OfAngle<T, Cos, ::cos>();
    case Opcode::kVtan: return OfAngle<T, Tan, ::tan>();
    case Opcode::kVpow: return std::is_same_v<T, float> ? kRounded<Pow> : kRounded<WidePow>;
    case Opcode::kVatan2: return kRounded<Atan2<T>>;
    default: FailUnsupported(opcode);
  }
  // clang-format on
}

// The next two take an unsigned type.
template <typename T>
Kernel BitwiseKernel(Opcode opcode) {
  // clang-format off
  switch (opcode) {
    case Opcode::kVand: return kExact<And<T>>;
    case Opcode::kVor: return kExact<Or<T>>;
    case Opcode::kVxor: return kExact<Xor<T>>;
    case Opcode::kVselect: return kExact<Select<T>>;
    default: FailUnsupported(opcode);
  }
  // clang-format on
}

template <typename T>
Kernel IntegerKernel(Opcode opcode) {
  // clang-format off
  switch (opcode) {
    case Opcode::kVshl: return kExact<ShiftLeft<T>>;
    case Opcode::kVshr: return kExact<ShiftRight<T>>;
    case Opcode::kVsra: return kExact<ShiftRightArithmetic<T>>;
    case Opcode::kVpopcnt: return kExact<CountOnes<T>>;
    case Opcode::kVclz: return CountLeadingZeros<T>;
    default: return BitwiseKernel<T>(opcode);
  }
  // clang-format on
}

template <typename T>
Kernel NumberKernel(Opcode opcode, DType dtype) {
  using W = Wrapping<T>;
  // clang-format off
  switch (opcode) {
    case Opcode::kVadd: return kRounded<Add<W>>;
    case Opcode::kVsub: return kRounded<Subtract<W>>;
    case Opcode::kVmul: return kRounded<Multiply<W>>;
    case Opcode::kVdiv: return kRounded<Divide<T>>;
    case Opcode::kVrem: return kRounded<Remainder<T>>;
    case Opcode::kVmin: return kRounded<Minimum<T>>;
    case Opcode::kVmax: return kRounded<Maximum<T>>;
    case Opcode::kVneg: return kExact<Negate<W>>;
    case Opcode::kVabs: return kExact<Absolute<T>>;
    case Opcode::kVeq: return kExact<Equal<W>>;
    case Opcode::kVne: return kExact<Unequal<W>>;
    case Opcode::kVlt: return kExact<Less<T>>;
    case Opcode::kVle: return kExact<LessOrEqual<T>>;
    default: break;
  }
  // clang-format on
  if constexpr (kIsFloat<T>) {
    return FloatKernel<T>(opcode, dtype);
  } else {
    return IntegerKernel<W>(opcode);
  }
}

inline Kernel FindArithmetic(Opcode opcode, DType dtype) {
  return WithComputeType(ComputeTypeOf(dtype),
                         [=](auto zero) { return NumberKernel<decltype(zero)>(opcode, dtype); });
}

inline Kernel FindBitwise(Opcode opcode, int element_bytes) {
  return WithWordType(element_bytes,
                      [=](auto zero) { return BitwiseKernel<decltype(zero)>(opcode); });
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_ARITHMETIC_H_
