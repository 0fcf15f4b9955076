// Conversions to, from and between the compute types.
#ifndef SIMULATOR_ENGINES_KERNELS_CONVERT_H_
#define SIMULATOR_ENGINES_KERNELS_CONVERT_H_

#include "simulator/engines/kernels/loop.h"

namespace npu::engines {
namespace {

// Integers narrower than 32 bits.

template <typename From, typename To>
NPU_INLINE To Cast(From x) {
  return static_cast<To>(x);
}

template <typename T>
NPU_INLINE uint8_t IsNonzero(T x) {
  return x != 0;
}

NPU_INLINE int32_t WidenPred(uint8_t x) { return x != 0; }

inline void WidenSubByte(const Block& block) {
  const int32_t mask = (1 << BitsOf(block.dtype)) - 1;
  const int32_t sign = KindOf(block.dtype) == Kind::kSigned ? (mask + 1) / 2 : 0;
  MapBlock<uint8_t>(block, [=](uint8_t x) { return ((x & mask) ^ sign) - sign; });
}

inline void NarrowToByte(const Block& block) {
  const uint32_t mask = (1u << BitsOf(block.dtype)) - 1;
  MapBlock<uint32_t>(block, [=](uint32_t x) { return static_cast<uint8_t>(x & mask); });
}

inline void Saturate(const Block& block) {
  const int32_t values = 1 << BitsOf(block.dtype);
  const int32_t min = KindOf(block.dtype) == Kind::kSigned ? -values / 2 : 0;
  const int32_t max = min + values - 1;
  MapBlock<int32_t>(block, [=](int32_t x) { return std::min(std::max(x, min), max); });
}

// Floats narrower than 32 bits.

constexpr uint32_t kMagnitudeBits = 0x7fffffff;
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kQuietBit = 0x00400000;

NPU_INLINE uint32_t ShiftRoundingToEven(uint32_t bits, int shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

NPU_INLINE float WidenBf16(uint16_t x) { return BitCast<float>(uint32_t{x} << 16); }

NPU_INLINE uint16_t NarrowToBf16(float x) {
  const uint32_t bits = BitCast<uint32_t>(x);
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return static_cast<uint16_t>(Choose(x == x, rounded, bits | kQuietBit) >> 16);
}

// f8e8m0fnu is the exponent field of an f32 alone. It has no zero, sign or infinity.
NPU_INLINE float WidenExponent(uint8_t x) {
  return BitCast<float>(uint32_t{x} << 23 | Choose((x == 0) | (x == 255), kQuietBit, 0u));
}

NPU_INLINE uint8_t NarrowToExponent(float x) {
  const uint32_t bits = BitCast<uint32_t>(x);
  const uint32_t code = Choose(bits == kQuietBit, 0u, (bits + kQuietBit) >> 23);
  return static_cast<uint8_t>(Choose(bits - 1 < kInfinityBits, code, 255u));
}

// A format with a sign, a biased exponent and subnormals. Its codes are given without the sign,
// except that a NaN may take the place of negative zero.
struct FloatFormat {
  int sign_bit;
  int mantissa_bits;
  int bias;
  uint32_t largest;   // The greatest finite number.
  uint32_t overflow;  // What anything greater becomes: infinity, NaN or `largest`.
  uint32_t nan;

  NPU_INLINE uint32_t sign() const { return 1u << sign_bit; }
  NPU_INLINE int dropped_bits() const { return 23 - mantissa_bits; }
  NPU_INLINE uint32_t rebias() const { return static_cast<uint32_t>(127 - bias) << 23; }
  NPU_INLINE uint32_t min_normal() const { return rebias() + (1u << 23); }
  NPU_INLINE bool has_signed_zero() const { return overflow != sign(); }

  // The f32 whose last bit is worth the least subnormal. Adding to it rounds to a subnormal.
  NPU_INLINE float subnormal_anchor() const {
    return BitCast<float>(min_normal() + (static_cast<uint32_t>(dropped_bits()) << 23));
  }

  NPU_INLINE float Widen(uint32_t code) const {
    const uint32_t magnitude = code & (sign() - 1);
    const float subnormal =
        BitCast<float>(BitCast<uint32_t>(subnormal_anchor()) + magnitude) - subnormal_anchor();
    uint32_t bits = Choose(magnitude >> mantissa_bits == 0, BitCast<uint32_t>(subnormal),
                           (magnitude << dropped_bits()) + rebias());
    const bool infinite = (magnitude == overflow) & (overflow != nan);
    const bool finite = (magnitude <= largest) & (has_signed_zero() | (code != nan));
    bits = Choose(finite, bits, kInfinityBits | Choose(infinite, 0u, kQuietBit));
    return BitCast<float>(bits | code >> sign_bit << 31);
  }

  NPU_INLINE uint32_t Narrow(float x) const {
    const uint32_t bits = BitCast<uint32_t>(x) & kMagnitudeBits;
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(bits) + subnormal_anchor()) -
                               BitCast<uint32_t>(subnormal_anchor());
    uint32_t code = Choose(bits < min_normal(), subnormal,
                           ShiftRoundingToEven(bits - rebias(), dropped_bits()));
    code = Choose(bits > kInfinityBits, nan, Choose(code > largest, overflow, code));
    const uint32_t negative = BitCast<uint32_t>(x) >> 31 << sign_bit;
    return code | Choose(has_signed_zero() | (code != 0), negative, 0u);
  }
};

NPU_INLINE FloatFormat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return {15, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    case DType::kF8e3m4:
      return {7, 4, 3, 0x6f, 0x70, 0x78};
    case DType::kF8e4m3:
      return {7, 3, 7, 0x77, 0x78, 0x7c};
    case DType::kF8e4m3fn:
      return {7, 3, 7, 0x7e, 0x7f, 0x7f};
    case DType::kF8e4m3fnuz:
      return {7, 3, 8, 0x7f, 0x80, 0x80};
    case DType::kF8e4m3b11fnuz:
      return {7, 3, 11, 0x7f, 0x80, 0x80};
    case DType::kF8e5m2:
      return {7, 2, 15, 0x7b, 0x7c, 0x7e};
    case DType::kF8e5m2fnuz:
      return {7, 2, 16, 0x7f, 0x80, 0x80};
    default:  // f4e2m1fn, which has no NaN and takes one for -0.
      return {3, 1, 1, 0x7, 0x7, 0x8};
  }
}

template <DType kType>
NPU_INLINE float WidenByteFloat(uint8_t x) {
  return FormatOf(kType).Widen(x & ((1u << BitsOf(kType)) - 1));
}

template <DType kType>
NPU_INLINE uint8_t NarrowToByteFloat(float x) {
  return static_cast<uint8_t>(FormatOf(kType).Narrow(x));
}

// A NaN keeps the top of its payload, as it does in the processor's own conversions.
NPU_INLINE float WidenF16(uint16_t x) {
  const float wide = FormatOf(DType::kF16).Widen(x);
  return BitCast<float>(BitCast<uint32_t>(wide) | Choose(wide == wide, 0u, (x & 0x3ffu) << 13));
}

NPU_INLINE uint16_t NarrowToF16(float x) {
  const uint32_t payload = Choose(x == x, 0u, BitCast<uint32_t>(x) >> 13 & 0x3ff);
  return static_cast<uint16_t>(FormatOf(DType::kF16).Narrow(x) | payload);
}

template <typename From, typename To, To (*kOne)(From),
          void (*kEight)(std::byte*, const std::byte*)>
void ConvertByEights(const Block& block) {
  const int64_t columns = block.columns;
  for (int64_t row = 0; row < block.rows; ++row) {
    std::byte* const to = RowOf(block.operands[0], row);
    const std::byte* const from = RowOf(block.operands[1], row);
    int64_t i = 0;
    NPU_PRAGMA(GCC unroll 4)
    for (; i + 8 <= columns; i += 8) kEight(to + i * sizeof(To), from + i * sizeof(From));
    for (; i < columns; ++i) Store(to, i, kOne(Load<From>(from, i)));
  }
}

template <typename Level>
Kernel F16Kernel(bool widens) {
  if constexpr (Level::kConvertsHalves) {
    return widens ? ConvertByEights<uint16_t, float, WidenF16, Level::WidenEightHalves>
                  : ConvertByEights<float, uint16_t, NarrowToF16, Level::NarrowEightHalves>;
  } else {
    return widens ? kExact<WidenF16> : kExact<NarrowToF16>;
  }
}

// Between compute types.

// The f32 next to `wide + rest` whose last bit is set, unless that sum is an f32 already. `rest`
// is too small to change `wide`.
NPU_INLINE float RoundSumToOdd(double wide, double rest) {
  const float nearest = static_cast<float>(wide);
  const double error = (wide - nearest) + rest;
  const bool inexact = (error < 0) | (error > 0);
  const bool rounded_away = inexact & ((error < 0) != (wide < 0));
  return BitCast<float>((BitCast<uint32_t>(nearest) - rounded_away) | inexact);
}

NPU_INLINE float RoundToOdd(double x) { return RoundSumToOdd(x, 0); }

template <typename From, typename To>
NPU_INLINE To Truncate(From x) {
  using Limits = std::numeric_limits<To>;
  constexpr From kMin = static_cast<From>(Limits::min());
  constexpr From kPastMax = static_cast<From>(Limits::max() / 2 + 1) * 2;
  const To inside = static_cast<To>(Choose((x > kMin) & (x < kPastMax), x, From{0}));
  return inside | (-To{x <= kMin} & Limits::min()) | (-To{x >= kPastMax} & Limits::max());
}

template <typename From, typename To>
Kernel CrossKernel() {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return kExact<Truncate<From, To>>;
  } else if constexpr (std::is_integral_v<To>) {
    return kExact<Cast<From, std::make_unsigned_t<To>>>;
  } else {
    return kExact<Cast<From, To>>;
  }
}

template <DType kType>
Kernel ByteFloatKernel(bool widens) {
  return widens ? kExact<WidenByteFloat<kType>> : kExact<NarrowToByteFloat<kType>>;
}

inline Kernel NarrowFloatKernel(DType dtype, bool widens) {
  switch (dtype) {
    case DType::kF16:
      return F16Kernel<Simd>(widens);
    case DType::kBf16:
      return widens ? kExact<WidenBf16> : kExact<NarrowToBf16>;
    case DType::kF8e8m0fnu:
      return widens ? kExact<WidenExponent> : kExact<NarrowToExponent>;
    case DType::kF8e3m4:
      return ByteFloatKernel<DType::kF8e3m4>(widens);
    case DType::kF8e4m3:
      return ByteFloatKernel<DType::kF8e4m3>(widens);
    case DType::kF8e4m3fn:
      return ByteFloatKernel<DType::kF8e4m3fn>(widens);
    case DType::kF8e4m3fnuz:
      return ByteFloatKernel<DType::kF8e4m3fnuz>(widens);
    case DType::kF8e4m3b11fnuz:
      return ByteFloatKernel<DType::kF8e4m3b11fnuz>(widens);
    case DType::kF8e5m2:
      return ByteFloatKernel<DType::kF8e5m2>(widens);
    case DType::kF8e5m2fnuz:
      return ByteFloatKernel<DType::kF8e5m2fnuz>(widens);
    default:
      return ByteFloatKernel<DType::kF4e2m1fn>(widens);
  }
}

inline Kernel FindWiden(DType from) {
  if (KindOf(from) == Kind::kFloat) return NarrowFloatKernel(from, true);
  switch (from) {
    case DType::kPred:
      return kExact<WidenPred>;
    case DType::kI8:
      return kExact<Cast<int8_t, int32_t>>;
    case DType::kU8:
      return kExact<Cast<uint8_t, int32_t>>;
    case DType::kI16:
      return kExact<Cast<int16_t, int32_t>>;
    case DType::kU16:
      return kExact<Cast<uint16_t, int32_t>>;
    default:
      return WidenSubByte;
  }
}

inline Kernel FindNarrow(DType to) {
  if (KindOf(to) == Kind::kFloat) return NarrowFloatKernel(to, false);
  return SizeOf(to) == 1 ? NarrowToByte : kExact<Cast<uint32_t, uint16_t>>;
}

inline Kernel FindCross(DType from, DType to) {
  return WithComputeType(from, [to](auto source) {
    return WithComputeType(
        to, [](auto result) { return CrossKernel<decltype(source), decltype(result)>(); });
  });
}

inline Kernel FindIsNonzero(DType compute) {
  return WithComputeType(compute, [](auto zero) { return kExact<IsNonzero<decltype(zero)>>; });
}

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_CONVERT_H_
