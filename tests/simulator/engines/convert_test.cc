#include "tests/simulator/engines/testing.h"

namespace npu::testing {
namespace {

long double Converted(DType from, DType to, long double x) {
  if (to == DType::kPred) return x != 0;
  if (IsFloat(to)) {
    const bool direct = to == DType::kF64 || (from == DType::kF64 && SizeOf(to) == 1);
    return RoundTo(to, direct ? x : static_cast<float>(x));
  }
  if (!IsFloat(from)) {
    const uint64_t bits = x < 0 ? static_cast<int64_t>(x) : static_cast<uint64_t>(x);
    return ValueOf(to, bits & MaskOf(to));
  }
  const uint64_t max = MaskOf(to) >> (KindOf(to) == Kind::kSigned);
  if (std::isnan(x)) return 0;
  return std::clamp(std::trunc(x), ValueOf(to, ~max & MaskOf(to)), ValueOf(to, max)) + 0;
}

void CheckConversion(const Array& src, const Array& dst) {
  const Array result = Mapped(Opcode::kVconvert, dst, {src});
  for (int64_t i = 0; i < src.size(); ++i) {
    CHECK_CASE(Same(result.Value(i), Converted(src.dtype(), dst.dtype(), src.Value(i))),
               NameOf(src.dtype()), " ", src.Value(i), " to ", NameOf(dst.dtype()), " ",
               result.Value(i));
  }
}

uint64_t BitsFrom(float x, DType to) {
  return Mapped(Opcode::kVconvert, Array(to, {1}), {ArrayOf<float>(DType::kF32, {x})}).Bits(0);
}

TEST(EveryPairOfTypesInAnyLayout) {
  for (DType from : TypesOf(Types::kAny)) {
    for (DType to : TypesOf(Types::kAny)) {
      CheckConversion(Array(from, {700}).Randomize(), Array(to, {700}));
      const Shape shape = RandomShape(5000);
      CheckConversion(RandomArray(from, shape), RandomArray(to, shape, false));
    }
  }
}

TEST(EveryCodeOfNarrowTypesWidens) {
  for (DType from : TypesOf(Types::kAny)) {
    if (BitsOf(from) > 16) continue;
    const int64_t count = int64_t{1} << BitsOf(from);
    CheckConversion(Array(from, {count}).Fill([](int64_t i) { return i; }),
                    Array(DType::kF32, {count}));
  }
}

TEST(TiesAndTheirNeighboursRound) {
  for (DType to : TypesOf(Types::kFloat)) {
    if (BitsOf(to) > 16) continue;
    std::vector<float> floats;
    std::vector<double> doubles;
    for (uint64_t code = 1; code <= MaskOf(to); ++code) {
      const long double half_step = (ValueOf(to, code) - ValueOf(to, code - 1)) / 2;
      for (const double tie : {ValueOf(to, code) - half_step, ValueOf(to, code) + half_step}) {
        const float near = static_cast<float>(tie);
        floats.insert(floats.end(),
                      {near, std::nextafter(near, 0.0f), std::nextafter(near, 2 * near)});
        doubles.insert(doubles.end(), {std::nextafter(tie, 0.0), std::nextafter(tie, 2 * tie)});
      }
    }
    for (const Array& src : {ArrayOf(DType::kF32, floats), ArrayOf(DType::kF64, doubles)}) {
      CheckConversion(src, Array(to, {src.size()}));
    }
  }
}

TEST(EncodingsWorkedOutOnPaper) {
  CHECK_EQ(BitsFrom(1 + 0x1p-8f, DType::kBf16), 0x3f80u);
  CHECK_EQ(BitsFrom(65519, DType::kF16), 0x7bffu);
  CHECK_EQ(BitsFrom(65520, DType::kF16), 0x7c00u);
  CHECK_EQ(BitsFrom(464, DType::kF8e4m3fn), 0x7eu);
  CHECK_EQ(BitsFrom(-465, DType::kF8e4m3fn), 0xffu);
  CHECK_EQ(BitsFrom(-0.0f, DType::kF8e5m2fnuz), 0x00u);
  CHECK_EQ(BitsFrom(1.5f, DType::kF8e8m0fnu), 0x80u);
  CHECK_EQ(BitsFrom(-100, DType::kF4e2m1fn), 0x0fu);
  CHECK_EQ(BitsFrom(-100, DType::kI4), 0x08u);
  CHECK_EQ(BitsFrom(3e9f, DType::kI32), 0x7fffffffu);
}

TEST(BitsAboveASubByteElementAreIgnored) {
  const auto widened = [](DType dtype) {
    return Mapped(Opcode::kVconvert, Array(DType::kF32, {1}), {ArrayOf<uint8_t>(dtype, {0xf7})})
        .Value(0);
  };
  CHECK_EQ(widened(DType::kI2), -1);
  CHECK_EQ(widened(DType::kI4), 7);
  CHECK_EQ(widened(DType::kF4e2m1fn), 6);
}

}  // namespace
}  // namespace npu::testing
