#include "tests/simulator/engines/testing.h"

namespace npu::testing {
namespace {

Array Reduced(Opcode opcode, const Array& dst, const Array& a, const Array& b, bool accumulate,
              engines::Workers* workers = nullptr) {
  const Tile sources[] = {a.tile(), b.tile()};
  return AtEveryLevel(
      dst, [&](const Tile& to) { engines::Reduce(opcode, to, sources, accumulate, workers); });
}

// A destination that folds some of the axes.
Array RandomTotals(DType dtype, const Shape& shape) {
  Shape kept = shape;
  for (int64_t& extent : kept) extent = Between(0, 1) ? extent : 1;
  Shape strides = Array::AnyStrides(kept, false);
  for (size_t i = 0; i < shape.size(); ++i) strides[i] *= kept[i] > 1;
  return Array(dtype, shape, strides);
}

uint64_t IntegerStep(Opcode opcode, DType dtype, uint64_t total, uint64_t x) {
  const bool less = ValueOf(dtype, x) < ValueOf(dtype, total);
  // clang-format off
  switch (opcode) {
    case Opcode::kRmul: return total * x;
    case Opcode::kRmin: return less ? x : total;
    case Opcode::kRmax: return less ? total : x;
    case Opcode::kRand: return total & x;
    case Opcode::kRor: return total | x;
    case Opcode::kRxor: return total ^ x;
    default: return total + x;
  }
  // clang-format on
}

long double FloatStep(Opcode opcode, long double total, long double x) {
  if (opcode == Opcode::kRadd || opcode == Opcode::kRdot) return total + x;
  if (opcode == Opcode::kRmul) return total * x;
  if (std::isnan(total) || std::isnan(x)) return kNan;
  const bool less = x < total || (x == total && std::signbit(x));
  return less == (opcode == Opcode::kRmin) ? x : total;
}

void CheckIntegers(Opcode opcode, DType dtype, const Shape& shape, bool accumulate) {
  // Products of even numbers would soon all be 0.
  const Array a = RandomArray(dtype, shape).Fill([&](int64_t) {
    return RandomBits(dtype) | (opcode == Opcode::kRmul);
  });
  const Array b = RandomArray(dtype, shape);
  Array dst = RandomTotals(dtype, shape).Randomize();
  const Array result = Reduced(opcode, dst, a, b, accumulate);
  std::vector<bool> started(dst.bytes().size(), accumulate);
  for (int64_t i = 0; i < a.size(); ++i) {
    const uint64_t x = a.Bits(i) * (opcode == Opcode::kRdot ? b.Bits(i) : 1);
    dst.Set(i, (started[dst.OffsetOf(i)] ? IntegerStep(opcode, dtype, dst.Bits(i), x) : x) &
                   MaskOf(dtype));
    started[dst.OffsetOf(i)] = true;
  }
  CHECK_CASE(result.bytes() == dst.bytes(), NameOf(opcode), " ", NameOf(dtype));
}

// Sums and products of these are exact in any order.
Array ExactFloats(Opcode opcode, const Array& like) {
  const Tile tile = like.tile();
  const Array whole =
      Array(DType::kI32, Shape(tile.extents, tile.extents + tile.rank)).Fill([&](int64_t) {
        if (like.dtype() == DType::kF8e8m0fnu) return int64_t{1};
        return opcode == Opcode::kRmul ? 1 - 2 * Between(0, 1) : Between(-3, 3);
      });
  return Mapped(Opcode::kVconvert, like, {whole});
}

void CheckFloats(Opcode opcode, DType dtype, const Shape& shape, bool accumulate) {
  const bool any_bits = opcode == Opcode::kRmin || opcode == Opcode::kRmax;
  const auto filled = [&](Array array) {
    return any_bits && Between(0, 1) ? array.Randomize() : ExactFloats(opcode, array);
  };
  const Array a = filled(RandomArray(dtype, shape));
  const Array b = filled(RandomArray(dtype, shape));
  const Array dst = filled(RandomTotals(dtype, shape));
  const Array result = Reduced(opcode, dst, a, b, accumulate);
  std::map<int64_t, long double> totals;
  for (int64_t i = 0; i < a.size(); ++i) {
    const long double identity = any_bits ? a.Value(i) : opcode == Opcode::kRmul;
    long double& total =
        totals.try_emplace(dst.OffsetOf(i), accumulate ? dst.Value(i) : identity).first->second;
    total = FloatStep(opcode, total, a.Value(i) * (opcode == Opcode::kRdot ? b.Value(i) : 1));
  }
  for (int64_t i = 0; i < a.size(); ++i) {
    CHECK_CASE(Same(result.Value(i), RoundTo(dtype, totals[dst.OffsetOf(i)])), NameOf(opcode), " ",
               NameOf(dtype));
  }
}

TEST(EveryReductionOnEveryType) {
#define NPU_OPCODE(name) Opcode::k##name,
  for (Opcode opcode : {NPU_REDUCE_OPCODES(NPU_OPCODE)}) {
    for (DType dtype : TypesOf(InfoOf(opcode).operands[0].types)) {
      for (int trial = 0; trial < 12; ++trial) {
        (IsFloat(dtype) ? CheckFloats : CheckIntegers)(opcode, dtype, RandomShape(6000), trial % 2);
      }
    }
  }
#undef NPU_OPCODE
}

TEST(RoundingDependsNeitherOnTheLevelNorOnThreads) {
  const Shape shape = {3, 61, 2500};
  const Array src = Array(DType::kF32, shape).Fill([](int64_t) {
    return BitCast<uint32_t>(Between(-999, 999) / 7.0f);
  });
  for (const Shape& strides :
       {Shape{61, 1, 0}, Shape{2500, 0, 1}, Shape{0, 1, 0}, Shape{1, 0, 0}}) {
    for (Opcode opcode : {Opcode::kRadd, Opcode::kRdot}) {
      Threads threads;
      const Array dst(DType::kF32, shape, strides);
      CHECK(Reduced(opcode, dst, src, src, false).bytes() ==
            Reduced(opcode, dst, src, src, false, &threads).bytes());
      CHECK(threads.tasks_run > 1);
    }
  }
}

TEST(NarrowTotalsAreRoundedOnce) {
  const Array ones = Array(DType::kBf16, {1000}).Fill([](int64_t) { return 0x3f80; });
  CHECK_EQ(Reduced(Opcode::kRadd, Array(DType::kBf16, {1000}, {0}), ones, ones, false).Value(0),
           1000);
}

TEST(ASumOfNegativeZerosKeepsTheSignThatItStartsWith) {
  const auto negative_zero = [](int64_t) { return 0x80000000; };
  const Array src = Array(DType::kF32, {100}).Fill(negative_zero);
  const Array dst = Array(DType::kF32, {100}, {0}).Fill(negative_zero);
  CHECK(Same(Reduced(Opcode::kRadd, dst, src, src, true).Value(0), -0.0));
  CHECK(Same(Reduced(Opcode::kRadd, dst, src, src, false).Value(0), 0.0));
}

TEST(DstMayLieWithinTheSource) {
  const Array ones = Array(DType::kI32, {100, 100}).Fill([](int64_t) { return 1; });
  const Array result = AtEveryLevel(ones, [](const Tile& src) {
    Tile last_row = src;
    last_row.data += 9900 * sizeof(int32_t);
    last_row.strides[0] = 1;
    last_row.strides[1] = 0;
    engines::Reduce(Opcode::kRadd, last_row, &src, false, nullptr);
  });
  for (int64_t i = 9900; i < 10000; ++i) CHECK_EQ(result.Value(i), 100);
}

}  // namespace
}  // namespace npu::testing
