// Transcendental functions of f32.
//
// Polynomials are minimax fits over the reduced range, with the lowest coefficient first.
#ifndef SIMULATOR_ENGINES_KERNELS_TRANSCENDENTAL_H_
#define SIMULATOR_ENGINES_KERNELS_TRANSCENDENTAL_H_

#include "simulator/engines/kernels/loop.h"

namespace npu::engines {
namespace {

constexpr float kLog2E = 0x1.715476p0f;
constexpr float kLn2 = 0x1.62e430p-1f;
constexpr float kLn2Rest = -0x1.05c610p-29f;

// Adding this rounds a small float to an integer, which then lies in the sum's low bits.
constexpr float kRounder = 0x1.8p23f;

template <typename T>
NPU_INLINE T Polynomial(T, T constant) {
  return constant;
}

template <typename T, typename... Higher>
NPU_INLINE T Polynomial(T x, T constant, Higher... higher) {
  return Fma(Polynomial(x, higher...), x, constant);
}

NPU_INLINE float Magnitude(float x) { return __builtin_fabsf(x); }
NPU_INLINE float WithSignOf(float sign, float x) { return __builtin_copysignf(x, sign); }

// Both let a NaN through.
template <typename T>
NPU_INLINE T AtMost(T limit, T x) {
  return Choose(x > limit, limit, x);
}
template <typename T>
NPU_INLINE T AtLeast(T limit, T x) {
  return Choose(x < limit, limit, x);
}

NPU_INLINE int32_t IntegerIn(float rounded) {
  return static_cast<int32_t>(BitCast<uint32_t>(rounded) - BitCast<uint32_t>(kRounder));
}

// 2^n for n from -126 to 127, and 0 for -127.
NPU_INLINE float PowerOfTwo(int32_t n) {
  return BitCast<float>((static_cast<uint32_t>(n) + 127) << 23);
}

// The number 2^exponent * (1 + fraction).
struct Scaled {
  int32_t exponent;
  float fraction;
};

// exp(r) - 1, for r within log(2) / 2 of zero.
NPU_INLINE float Expm1NearZero(float r) {
  return Fma(r * r,
             Polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f), r);
}

NPU_INLINE Scaled ScaledExp(float x) {
  const float rounded = Fma(x, kLog2E, kRounder);
  const float n = rounded - kRounder;
  return {IntegerIn(rounded), Expm1NearZero(Fma(n, -kLn2Rest, Fma(n, -kLn2, x)))};
}

// Scales in two steps, so that only the last overflows or underflows. The exponent may be as low as
// -254, which gives zero without the slow subnormal arithmetic of some processors.
NPU_INLINE float ValueOf(Scaled x) {
  const int32_t half = x.exponent >> 1;
  const float scale = PowerOfTwo(half);
  return Fma(x.fraction, scale, scale) * PowerOfTwo(x.exponent - half);
}

NPU_INLINE float Exp(float x) { return ValueOf(ScaledExp(AtLeast(-176.0f, AtMost(89.0f, x)))); }

NPU_INLINE float Exp2(float x) {
  x = AtLeast(-254.0f, AtMost(129.0f, x));
  const float rounded = x + kRounder;
  return ValueOf({IntegerIn(rounded), Expm1NearZero((x - (rounded - kRounder)) * kLn2)});
}

NPU_INLINE float Expm1(float x) {
  const Scaled e = ScaledExp(AtLeast(-20.0f, AtMost(89.0f, x)));
  const float half_scale = PowerOfTwo(e.exponent - 1);  // The whole of it could overflow.
  const float far = 2 * Fma(half_scale, e.fraction, half_scale - 0.5f);
  return WithSignOf(x, Choose(e.exponent == 0, e.fraction, far));
}

NPU_INLINE float Tanh(float x) {
  const Scaled e = ScaledExp(2 * AtMost(10.0f, Magnitude(x)));
  const float scale = PowerOfTwo(e.exponent);
  return WithSignOf(x, Fma(scale, e.fraction, scale - 1) / Fma(scale, e.fraction, scale + 1));
}

NPU_INLINE float Logistic(float x) {
  const float e = ValueOf(ScaledExp(-AtMost(176.0f, Magnitude(x))));
  return Choose(x < 0, e, 1.0f) / (1 + e);
}

NPU_INLINE float Erf(float x) {
  const float a = AtMost(4.0f, Magnitude(x));
  const float near = Fma(a,
                         Polynomial(a * a, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f,
                                    0.005187162f, -0.0007997853f, 7.806903e-05f),
                         a);
  const Scaled erfc =
      ScaledExp(Polynomial(a - 1, -1.8496056f, -2.638963f, -0.8431687f, -0.041279294f,
                           0.0094845295f, -0.0015061275f, 9.6969874e-05f));
  const float scale = PowerOfTwo(erfc.exponent);
  return WithSignOf(x, Choose(a < 1, near, 1 - Fma(erfc.fraction, scale, scale)));
}

// Splits a positive x exactly, with 1 + fraction between the square roots of 1/2 and 2.
NPU_INLINE Scaled Split(float x) {
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const bool subnormal = x < 0x1p-126f;
  const uint32_t bits = BitCast<uint32_t>(Choose(subnormal, x * 0x1p23f, x)) - kRootOfHalf;
  return {(static_cast<int32_t>(bits) >> 23) - (-int32_t{subnormal} & 23),
          BitCast<float>((bits & 0x7fffff) + kRootOfHalf) - 1};
}

// log(1 + f) - f, for the fraction of a split number.
NPU_INLINE float LogCurve(float f) {
  return f * f *
         Polynomial(f, -0.49999988f, 0.33333325f, -0.25001603f, 0.20002007f, -0.16608667f,
                    0.14180936f, -0.13245289f, 0.12910962f, -0.07624563f);
}

// A logarithm of x, given what it is if x is positive and finite.
NPU_INLINE float LogOrLimit(float x, float usual) {
  const float limit = Choose(x == 0, -kInfinity<float>, Choose(x < 0, kNan<float>, x));
  return Choose((x > 0) & (x < kInfinity<float>), usual, limit);
}

// log(x) + small.
NPU_INLINE float LogPlus(float x, float small) {
  const Scaled split = Split(x);
  const float n = static_cast<float>(split.exponent);
  const float rest = Fma(n, kLn2Rest, small) + LogCurve(split.fraction);
  return LogOrLimit(x, Fma(n, kLn2, split.fraction + rest));
}

NPU_INLINE float Log(float x) { return LogPlus(x, 0); }

NPU_INLINE float Log1p(float x) {
  const float sum = 1 + x;
  return WithSignOf(x, LogPlus(sum, (x - (sum - 1)) / sum));
}

NPU_INLINE float Log2(float x) {
  const Scaled split = Split(x);
  const float log = split.fraction + LogCurve(split.fraction);
  return LogOrLimit(x, Fma(log, kLog2E, static_cast<float>(split.exponent)));
}

// x to the power y, for positive and finite x. The exponent magnifies the logarithm's error, so
// this works in f64, where plain series are accurate enough.
NPU_INLINE float PositivePow(float x, float y) {
  constexpr double kWideLn2 = 0.6931471805599453;
  constexpr double kWideRounder = 0x1.8p52;
  const Scaled split = Split(x);
  const double s = split.fraction / (split.fraction + 2.0);
  const double atanh =
      s * Polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13);
  const double power =
      AtLeast(-200.0, AtMost(200.0, y * Fma(atanh, 2 / kWideLn2, 1.0 * split.exponent)));
  const double rounded = power + kWideRounder;
  const double r = (power - (rounded - kWideRounder)) * kWideLn2;
  const double exp = Polynomial(r, 1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                1.0 / 5040, 1.0 / 40320, 1.0 / 362880);
  return static_cast<float>(exp * BitCast<double>((BitCast<uint64_t>(rounded) + 1023) << 52));
}

NPU_INLINE float Pow(float x, float y) {
  const float base = Magnitude(x);
  const bool whole = __builtin_rintf(y) == y;
  const bool odd = whole & (__builtin_rintf(y / 2) != y / 2);
  const bool extreme = (base == 0) | (base == kInfinity<float>);
  const float limit = Choose((base == 0) == (y < 0), kInfinity<float>, 0.0f);
  float result = Choose(extreme, limit, Choose(base == 1, 1.0f, PositivePow(base, y)));
  result = Choose(odd, WithSignOf(x, result), result);
  result = Choose((x != x) | (y != y) | ((x < 0) & !extreme & !whole), kNan<float>, result);
  return Choose((x == 1) | (y == 0), 1.0f, result);
}

// Beyond this, three floats of pi / 2 are too few to reduce an angle with.
constexpr float kLargestAngle = 65536;

// An angle as a number of quarter turns, and the sine and cosine of what is left.
struct Turned {
  uint32_t quarters;
  float sin;
  float cos;
};

NPU_INLINE Turned Turn(float x) {
  const float rounded = Fma(x, 0x1.45f306p-1f, kRounder);
  const float n = rounded - kRounder;
  const float r = Fma(n, 0x1.ee59dap-50f, Fma(n, 0x1.777a5cp-25f, Fma(n, -0x1.921fb6p0f, x)));
  const float z = r * r;
  return {BitCast<uint32_t>(rounded),
          Fma(r * z, Polynomial(z, -0.16666654f, 0.008332098f, -0.00019506023f), r),
          Polynomial(z, 1.0f, -0.5f, 0.041666646f, -0.0013887291f, 2.4428646e-05f)};
}

NPU_INLINE float FlipSign(float x, uint32_t sign) {
  return BitCast<float>(BitCast<uint32_t>(x) ^ (sign & 0x80000000));
}

NPU_INLINE float SinOf(Turned angle, uint32_t more_quarters) {
  const uint32_t quarters = angle.quarters + more_quarters;
  return FlipSign(Choose((quarters & 1) != 0, angle.cos, angle.sin), quarters << 30);
}

NPU_INLINE float Sin(float x) {
  return FlipSign(SinOf(Turn(Magnitude(x)), 0), BitCast<uint32_t>(x));
}
NPU_INLINE float Cos(float x) { return SinOf(Turn(Magnitude(x)), 1); }
NPU_INLINE float Tan(float x) { return Sin(x) / Cos(x); }

// Leaves the rare large angles to the host's library.
template <float (*kUsual)(float), double (*kAnyAngle)(double)>
void Trigonometric(const Block& block) {
  int32_t any_large = 0;
  for (int64_t row = 0; row < block.rows; ++row) {
    const std::byte* const angles = RowOf(block.operands[1], row);
    for (int64_t i = 0; i < block.columns; ++i) {
      any_large |= Magnitude(Load<float>(angles, i)) > kLargestAngle;
    }
  }
  if (!any_large) return kRounded<kUsual>(block);
  MapBlock<float>(block, [](float x) {
    return Canonical(Magnitude(x) > kLargestAngle ? static_cast<float>(kAnyAngle(x)) : kUsual(x));
  });
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_TRANSCENDENTAL_H_
