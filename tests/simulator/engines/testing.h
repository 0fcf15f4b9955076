// Arrays to run the engines on, and slow, plain ways to read and write their elements.
#ifndef TESTS_SIMULATOR_ENGINES_TESTING_H_
#define TESTS_SIMULATOR_ENGINES_TESTING_H_

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "simulator/engines/engines.h"
#include "simulator/engines/kernels.h"
#include "tests/simulator/check.h"

namespace npu::testing {

using Shape = std::vector<int64_t>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline std::mt19937_64& Random() {
  static std::mt19937_64 generator(1);
  return generator;
}

inline int64_t Between(int64_t min, int64_t max) {
  return min + static_cast<int64_t>(Random()() % (max - min + 1));
}

template <typename To, typename From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline std::vector<DType> TypesOf(Types types) {
  std::vector<DType> dtypes;
  for (int code = 0; code < kDTypeCount; ++code) {
    if (Accepts(types, static_cast<DType>(code))) dtypes.push_back(static_cast<DType>(code));
  }
  return dtypes;
}

inline bool IsFloat(DType dtype) { return KindOf(dtype) == Kind::kFloat; }
inline uint64_t MaskOf(DType dtype) { return ~uint64_t{0} >> (64 - BitsOf(dtype)); }

inline int64_t SignExtend(DType dtype, uint64_t bits) {
  return static_cast<int64_t>(bits << (64 - BitsOf(dtype))) >> (64 - BitsOf(dtype));
}

// A float type narrower than f32.
struct Format {
  enum Specials { kIeee, kNanAtTop, kNanAtNegativeZero, kNone };
  int mantissa_bits;
  int bias;
  Specials specials;
};

inline Format FormatOf(DType dtype) {
  static const std::map<DType, Format> formats = {
      {DType::kF16, {10, 15, Format::kIeee}},
      {DType::kBf16, {7, 127, Format::kIeee}},
      {DType::kF8e3m4, {4, 3, Format::kIeee}},
      {DType::kF8e4m3, {3, 7, Format::kIeee}},
      {DType::kF8e4m3fn, {3, 7, Format::kNanAtTop}},
      {DType::kF8e4m3fnuz, {3, 8, Format::kNanAtNegativeZero}},
      {DType::kF8e4m3b11fnuz, {3, 11, Format::kNanAtNegativeZero}},
      {DType::kF8e5m2, {2, 15, Format::kIeee}},
      {DType::kF8e5m2fnuz, {2, 16, Format::kNanAtNegativeZero}},
      {DType::kF4e2m1fn, {1, 1, Format::kNone}}};
  return formats.at(dtype);
}

// The number that these bits stand for. A long double holds any of them exactly.
inline long double ValueOf(DType dtype, uint64_t bits) {
  if (KindOf(dtype) == Kind::kSigned) return SignExtend(dtype, bits);
  if (!IsFloat(dtype)) return bits;
  if (dtype == DType::kF64) return BitCast<double>(bits);
  if (dtype == DType::kF32) return BitCast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::kF8e8m0fnu) return bits == 255 ? kNan : std::ldexp(1, int(bits) - 127);

  const auto [mantissa_bits, bias, specials] = FormatOf(dtype);
  const int top = static_cast<int>(MaskOf(dtype) >> 1);
  const int magnitude = static_cast<int>(bits) & top;
  const int exponent = magnitude >> mantissa_bits;
  const int mantissa = magnitude - (exponent << mantissa_bits);
  const double sign = static_cast<int>(bits) > top ? -1 : 1;
  if (specials == Format::kIeee && exponent == top >> mantissa_bits)
    return mantissa ? kNan : sign * kInf;
  if (specials == Format::kNanAtTop && magnitude == top) return kNan;
  if (specials == Format::kNanAtNegativeZero && magnitude == 0 && sign < 0) return kNan;
  const int significand = mantissa + (exponent > 0 ? 1 << mantissa_bits : 0);
  return sign * std::ldexp(significand, std::max(exponent, 1) - bias - mantissa_bits);
}

// The number of a float type that is nearest to x, or what the type gives in place of it.
inline long double RoundTo(DType dtype, long double x) {
  if (dtype == DType::kF64) return static_cast<double>(x);
  if (dtype == DType::kF32) return static_cast<float>(x);
  if (dtype == DType::kF8e8m0fnu) {
    if (!(x > 0 && x < 0x1.8p127)) return kNan;
    if (x < 0x1p-126) return x > 0x1p-127 ? 0x1p-126 : 0x1p-127;
    return std::ldexp(std::rint(std::ldexp(x, -std::ilogb(x))), std::ilogb(x));
  }

  const auto [mantissa_bits, bias, specials] = FormatOf(dtype);
  if (std::isnan(x)) return specials == Format::kNone ? -0.0 : kNan;
  if (std::isfinite(x) && x != 0) {
    const int unit = std::max(std::ilogb(x), 1 - bias) - mantissa_bits;
    x = std::ldexp(std::rint(std::ldexp(x, -unit)), unit);
  }
  const int reserved =
      specials == Format::kIeee ? 1 << mantissa_bits : specials == Format::kNanAtTop;
  const long double largest = ValueOf(dtype, (MaskOf(dtype) >> 1) - reserved);
  if (std::fabs(x) > largest) {
    if (specials == Format::kNone) return std::copysign(largest, x);
    return specials == Format::kIeee ? x * kInf : kNan;
  }
  return x == 0 && specials == Format::kNanAtNegativeZero ? 0 : x;
}

// Equal, with zeros told apart and NaNs not.
inline bool Same(long double a, long double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// Any bits, but often those of a special or small value.
inline uint64_t RandomBits(DType dtype) {
  const uint64_t mask = MaskOf(dtype);
  const uint64_t sign = mask / 2 + 1;
  if (Between(0, 2) > 0) return Random()() & mask;
  if (!IsFloat(dtype))
    return (Between(0, 1) ? Between(-3, 66) : sign * Between(0, 1) + Between(-1, 1)) & mask;
  const double specials[] = {0,   1,      2,      0.5,    2.5,    3,    127.5,
                             255, 0x1p31, 0x1p32, 0x1p63, 0x1p64, kInf, kNan};
  const double x = specials[Between(0, std::size(specials) - 1)] * (Between(0, 1) ? 1 : -1);
  if (dtype == DType::kF64) return BitCast<uint64_t>(x);
  if (dtype == DType::kF32) return BitCast<uint32_t>(static_cast<float>(x));
  return dtype == DType::kBf16 ? BitCast<uint32_t>(static_cast<float>(x)) >> 16
                               : sign * Between(0, 1);
}

// A tile with memory of its own, which is not aligned, and is exactly as long as the tile needs.
class Array {
 public:
  Array(DType dtype, const Shape& extents, const Shape& strides) {
    tile_.dtype = dtype;
    tile_.rank = static_cast<int>(extents.size());
    int64_t below = 0;
    int64_t span = 1;
    for (int i = 0; i < tile_.rank; ++i) {
      tile_.extents[i] = extents[i];
      tile_.strides[i] = strides[i];
      const int64_t reach = std::max<int64_t>(extents[i] - 1, 0) * strides[i];
      below += std::max<int64_t>(-reach, 0);
      span += std::abs(reach);
      size_ *= extents[i];
    }
    origin_ = 1 + below * SizeOf(dtype);
    bytes_.assign(1 + span * SizeOf(dtype), std::byte{0xa5});
  }

  Array(DType dtype, const Shape& extents) : Array(dtype, extents, RowMajor(extents)) {}

  static Shape RowMajor(const Shape& extents) {
    Shape strides(extents.size(), 1);
    for (size_t i = extents.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * extents[i - 1];
    return strides;
  }

  // Strides that may permute, reverse, pad, space out and, if allowed, broadcast the axes.
  static Shape AnyStrides(const Shape& extents, bool broadcasts) {
    if (Between(0, 3) == 0) return RowMajor(extents);
    std::vector<size_t> order(extents.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (Between(0, 1)) std::shuffle(order.begin(), order.end(), Random());
    Shape strides(extents.size());
    int64_t step = Between(0, 4) ? 1 : Between(2, 3);
    for (size_t axis : order) {
      if (broadcasts && Between(0, 4) == 0) continue;
      strides[axis] = Between(0, 6) ? step : -step;
      step = step * extents[axis] + (Between(0, 2) ? 0 : Between(1, 3));
    }
    return strides;
  }

  Tile tile() const {
    Tile tile = tile_;
    tile.data = const_cast<std::byte*>(bytes_.data()) + origin_;
    return tile;
  }
  DType dtype() const { return tile_.dtype; }
  int64_t size() const { return size_; }
  const std::vector<std::byte>& bytes() const { return bytes_; }

  // Elements are numbered in row-major order.
  uint64_t Bits(int64_t element) const {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes_[OffsetOf(element)], SizeOf(dtype()));
    return bits;
  }
  long double Value(int64_t element) const { return ValueOf(dtype(), Bits(element)); }
  void Set(int64_t element, uint64_t bits) {
    std::memcpy(&bytes_[OffsetOf(element)], &bits, SizeOf(dtype()));
  }

  template <typename BitsAt>
  Array& Fill(BitsAt bits_at) {
    for (int64_t i = 0; i < size_; ++i) Set(i, bits_at(i));
    return *this;
  }
  Array& Randomize() {
    return Fill([&](int64_t) { return RandomBits(dtype()); });
  }

  int64_t OffsetOf(int64_t element) const {
    int64_t offset = 0;
    for (int i = tile_.rank - 1; i >= 0; --i) {
      offset += element % tile_.extents[i] * tile_.strides[i];
      element /= tile_.extents[i];
    }
    return origin_ + offset * SizeOf(dtype());
  }

 private:
  Tile tile_;
  int64_t size_ = 1;
  int64_t origin_;
  std::vector<std::byte> bytes_;
};

inline Array RandomArray(DType dtype, const Shape& extents, bool broadcasts = true) {
  return Array(dtype, extents, Array::AnyStrides(extents, broadcasts)).Randomize();
}

// Up to four axes, short and long, of at most about `limit` elements in all.
inline Shape RandomShape(int64_t limit) {
  Shape extents(Between(0, 4));
  for (int64_t& extent : extents) {
    extent = Between(1, std::min(limit, Between(0, 1) ? 5 : Between(0, 4) ? 70 : limit));
    limit /= extent;
  }
  std::shuffle(extents.begin(), extents.end(), Random());
  return extents;
}

template <typename T>
Array ArrayOf(DType dtype, const std::vector<T>& values) {
  Array array(dtype, {static_cast<int64_t>(values.size())});
  if (!values.empty()) std::memcpy(array.tile().data, values.data(), values.size() * sizeof(T));
  return array;
}

// Gives each task a thread.
class Threads : public engines::Workers {
 public:
  int Idle() const override { return 2; }
  void ParallelFor(int count, const std::function<void(int)>& task) override {
    std::vector<std::thread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
    for (std::thread& thread : threads) thread.join();
    tasks_run += count;
  }

  int tasks_run = 0;
};

// Runs an instruction on a copy of dst at each SIMD level, and returns the result that all give.
template <typename Instruction>
Array AtEveryLevel(const Array& dst, Instruction run) {
  const engines::FloatMode mode;
  std::vector<Array> results;
  for (const engines::Kernels* level : engines::SupportedKernels()) {
    engines::UseKernels(*level);
    run(results.emplace_back(dst).tile());
    if (results.back().bytes() != results.front().bytes()) {
      FailAt(__FILE__, __LINE__, level->name, " differs from the portable level on ",
             NameOf(dst.dtype()));
    }
  }
  return results.back();
}

inline Array Mapped(Opcode opcode, const Array& dst, const std::vector<Array>& sources,
                    engines::Workers* workers = nullptr) {
  std::vector<Tile> tiles;
  for (const Array& source : sources) tiles.push_back(source.tile());
  return AtEveryLevel(dst,
                      [&](const Tile& to) { engines::Map(opcode, to, tiles.data(), workers); });
}

}  // namespace npu::testing

// Like CHECK, with words that say which case it was.
#define CHECK_CASE(condition, ...) \
  ((condition)                     \
       ? void()                    \
       : ::npu::testing::FailAt(__FILE__, __LINE__, #condition " is false for ", __VA_ARGS__))

#endif  // TESTS_SIMULATOR_ENGINES_TESTING_H_
