#include "tests/simulator/engines/testing.h"

namespace npu::testing {
namespace {

struct Function {
  Opcode opcode;
  double (*reference)(double, double);
  double ulps;  // The bound for f32 that docs/numerics.md gives.
};

const Function kFunctions[] = {
    {Opcode::kVrsqrt, [](double x, double) { return 1 / std::sqrt(x); }, 1.5},
    {Opcode::kVcbrt, [](double x, double) { return std::cbrt(x); }, 0.51},
    {Opcode::kVexp, [](double x, double) { return std::exp(x); }, 1.1},
    {Opcode::kVexp2, [](double x, double) { return std::exp2(x); }, 1.1},
    {Opcode::kVexpm1, [](double x, double) { return std::expm1(x); }, 2},
    {Opcode::kVlog, [](double x, double) { return std::log(x); }, 1.1},
    {Opcode::kVlog2, [](double x, double) { return std::log2(x); }, 2},
    {Opcode::kVlog1p, [](double x, double) { return std::log1p(x); }, 1.5},
    {Opcode::kVlogistic,
     [](double x, double) { return x < -700 ? std::exp(x) : 1 / (1 + std::exp(-x)); }, 2.5},
    {Opcode::kVtanh, [](double x, double) { return std::tanh(x); }, 3},
    {Opcode::kVerf, [](double x, double) { return std::erf(x); }, 1.5},
    {Opcode::kVsin, [](double x, double) { return std::sin(x); }, 2},
    {Opcode::kVcos, [](double x, double) { return std::cos(x); }, 2},
    {Opcode::kVtan, [](double x, double) { return std::tan(x); }, 4},
    {Opcode::kVpow, [](double x, double y) { return std::pow(x, y); }, 0.51},
    {Opcode::kVatan2, [](double x, double y) { return std::atan2(x, y); }, 0.51},
};

void CheckAccuracy(const Function& function, const Array& x, const Array& y) {
  const Array result = Mapped(function.opcode, x, {x, y});
  const bool is_f32 = x.dtype() == DType::kF32;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double exact = function.reference(x.Value(i), y.Value(i));
    const double actual = result.Value(i);
    if (Same(actual, RoundTo(x.dtype(), exact))) continue;
    const bool ordinary = std::isfinite(exact) && exact != 0;
    CHECK_CASE(ordinary, NameOf(function.opcode), " of ", x.Value(i), ", ", y.Value(i), ": ",
               actual);
    const double ulp = is_f32 ? std::ldexp(1, std::max(std::ilogb(exact), -126) - 23)
                              : std::ldexp(1, std::max(std::ilogb(exact), -1022) - 52);
    const double error = std::fabs(actual - exact) / ulp;
    CHECK_CASE(error <= (is_f32 ? function.ulps : 4), NameOf(function.opcode), " of ", x.Value(i),
               ", ", y.Value(i), ": ", error, " ulps");
  }
}

Array Uniform(double limit) {
  return Array(DType::kF32, {20000}).Fill([=](int64_t) {
    return BitCast<uint32_t>(static_cast<float>(limit * Between(-1e9, 1e9) / 1e9));
  });
}

TEST(AnyBits) {
  for (const Function& function : kFunctions) {
    for (DType dtype : {DType::kF32, DType::kF64}) {
      CheckAccuracy(function, Array(dtype, {30000}).Randomize(), Array(dtype, {30000}).Randomize());
    }
  }
}

TEST(OrdinaryRanges) {
  for (const Function& function : kFunctions) {
    for (double limit : {1.5, 10.0, 155.0, 65000.0})
      CheckAccuracy(function, Uniform(limit), Uniform(150 / limit));
  }
}

TEST(EveryPairOfSpecialValues) {
  std::vector<float> specials;
  for (double x : {0.0, 1e-45, 1e-38, 0.5, 1.0, 2.0, 3.0, 88.72, 0x1p24 - 1, 3.4e38, kInf, kNan}) {
    specials.insert(specials.end(), {static_cast<float>(x), static_cast<float>(-x)});
  }
  std::vector<float> xs, ys;
  for (float x : specials) {
    xs.insert(xs.end(), specials.size(), x);
    ys.insert(ys.end(), specials.begin(), specials.end());
  }
  for (const Function& function : kFunctions) {
    CheckAccuracy(function, ArrayOf(DType::kF32, xs), ArrayOf(DType::kF32, ys));
  }
}

TEST(PowersOfTwoAreExact) {
  const Array exponents =
      Array(DType::kF32, {277}).Fill([](int64_t i) { return BitCast<uint32_t>(i - 149.0f); });
  const Array powers = Mapped(Opcode::kVexp2, exponents, {exponents});
  for (int i = 0; i < powers.size(); ++i) CHECK_EQ(powers.Value(i), std::ldexp(1, i - 149));
  CHECK(Mapped(Opcode::kVlog2, powers, {powers}).bytes() == exponents.bytes());
}

TEST(NarrowTypesRoundTheF32Result) {
  for (const Function& function : kFunctions) {
    for (DType dtype : TypesOf(Types::kFloat)) {
      if (SizeOf(dtype) >= 4) continue;
      const Array x = Array(dtype, {300}).Randomize();
      const Array wide = Mapped(Opcode::kVconvert, Array(DType::kF32, {300}), {x});
      const Array expected =
          Mapped(Opcode::kVconvert, x, {Mapped(function.opcode, wide, {wide, wide})});
      CHECK(Mapped(function.opcode, x, {x, x}).bytes() == expected.bytes());
    }
  }
}

}  // namespace
}  // namespace npu::testing
