#include "tests/simulator/engines/testing.h"

namespace npu::testing {
namespace {

uint64_t IntegerResult(Opcode opcode, DType dtype, uint64_t a, uint64_t b) {
  const uint64_t width = BitsOf(dtype);
  const bool is_signed = KindOf(dtype) == Kind::kSigned;
  const __int128_t x = is_signed ? __int128_t{SignExtend(dtype, a)} : a;
  const __int128_t y = is_signed ? __int128_t{SignExtend(dtype, b)} : b;
  // clang-format off
  switch (opcode) {
    case Opcode::kVadd: return a + b;
    case Opcode::kVsub: return a - b;
    case Opcode::kVmul: return a * b;
    case Opcode::kVdiv: return y == 0 ? -1 : x / y;
    case Opcode::kVrem: return y == 0 ? x : x % y;
    case Opcode::kVmin: return std::min(x, y);
    case Opcode::kVmax: return std::max(x, y);
    case Opcode::kVneg: return -x;
    case Opcode::kVabs: return x < 0 ? -x : x;
    case Opcode::kVand: return a & b;
    case Opcode::kVor: return a | b;
    case Opcode::kVxor: return a ^ b;
    case Opcode::kVshl: return b < width ? a << b : 0;
    case Opcode::kVshr: return b < width ? a >> b : 0;
    case Opcode::kVsra: return SignExtend(dtype, a) >> std::min(b, width - 1);
    case Opcode::kVpopcnt: return __builtin_popcountll(a);
    case Opcode::kVclz: return a == 0 ? width : __builtin_clzll(a) - (64 - width);
    default: FailAt(__FILE__, __LINE__, "no reference for ", NameOf(opcode));
  }
  // clang-format on
}

template <typename T>
T FloatResult(Opcode opcode, T a, T b, T c) {
  const bool unordered = std::isnan(a) || std::isnan(b);
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  // clang-format off
  switch (opcode) {
    case Opcode::kVadd: return a + b;
    case Opcode::kVsub: return a - b;
    case Opcode::kVmul: return a * b;
    case Opcode::kVfma: return std::fma(a, b, c);
    case Opcode::kVdiv: return a / b;
    case Opcode::kVrem: return std::fmod(a, b);
    case Opcode::kVmin: return unordered ? kNan : a_is_less ? a : b;
    case Opcode::kVmax: return unordered ? kNan : a_is_less ? b : a;
    case Opcode::kVneg: return -a;
    case Opcode::kVabs: return std::fabs(a);
    case Opcode::kVfloor: return std::floor(a);
    case Opcode::kVround: return std::rint(a);
    case Opcode::kVsqrt: return std::sqrt(a);
    default: FailAt(__FILE__, __LINE__, "no reference for ", NameOf(opcode));
  }
  // clang-format on
}

long double Expected(Opcode opcode, const std::vector<Array>& sources, int64_t i) {
  const DType dtype = sources.back().dtype();
  const long double a = sources[0].Value(i);
  const long double b = sources[1 % sources.size()].Value(i);
  const long double c = sources.back().Value(i);
  if (opcode == Opcode::kVmov) return a;
  if (opcode == Opcode::kVselect) return a != 0 ? b : c;
  if (opcode == Opcode::kVeq) return a == b;
  if (opcode == Opcode::kVne) return a != b;
  if (opcode == Opcode::kVlt) return a < b;
  if (opcode == Opcode::kVle) return a <= b;
  if (dtype == DType::kF64) return FloatResult<double>(opcode, a, b, c);
  if (IsFloat(dtype)) return RoundTo(dtype, FloatResult<float>(opcode, a, b, c));
  const uint64_t bits = IntegerResult(opcode, dtype, sources[0].Bits(i), sources.back().Bits(i));
  return ValueOf(dtype, bits & MaskOf(dtype));
}

void CheckMap(Opcode opcode, DType dtype, const Shape& shape, engines::Workers* workers = nullptr) {
  const OpcodeInfo& info = InfoOf(opcode);
  const auto type_of = [&](int i) { return info.operands[i].shares_type ? dtype : DType::kPred; };
  std::vector<Array> sources;
  for (int i = 1; i < info.operand_count; ++i) sources.push_back(RandomArray(type_of(i), shape));
  Array dst = RandomArray(type_of(0), shape, false);
  const Array result = Mapped(opcode, dst, sources, workers);
  for (int64_t i = 0; i < dst.size(); ++i) {
    CHECK_CASE(Same(result.Value(i), Expected(opcode, sources, i)), info.name, " ", NameOf(dtype),
               " of ", sources[0].Value(i), " and ", sources.back().Value(i), ": ",
               result.Value(i));
  }
  // Nothing between the elements has changed.
  CHECK(dst.Fill([&](int64_t i) { return result.Bits(i); }).bytes() == result.bytes());
}

TEST(EveryExactInstructionOnEveryType) {
#define NPU_OPCODE(name) Opcode::k##name,
  for (Opcode opcode : {NPU_MAP_OPCODES(NPU_OPCODE)}) {
    if (opcode == Opcode::kVconvert || opcode == Opcode::kViota || opcode > Opcode::kVsqrt)
      continue;
    const OpcodeInfo& info = InfoOf(opcode);
    for (DType dtype : TypesOf(info.operands[info.operand_count - 1].types)) {
      if (opcode == Opcode::kVfma && SizeOf(dtype) < 4) continue;
      CheckMap(opcode, dtype, {1500});
      CheckMap(opcode, dtype, RandomShape(3000));
    }
  }
#undef NPU_OPCODE
}

TEST(ManyLayouts) {
  for (int trial = 0; trial < 150; ++trial) {
    CheckMap(Opcode::kVfma, DType::kF32, RandomShape(20000));
    CheckMap(Opcode::kVsub, DType::kBf16, RandomShape(20000));
    CheckMap(Opcode::kVselect, DType::kI64, RandomShape(20000));
  }
}

TEST(NarrowFmaRoundsOnce) {
  // 1.5 * (1 + 2^-7) lies halfway between two bf16 numbers, and the addend is far too small for
  // f32.
  const Array a = ArrayOf<uint16_t>(DType::kBf16, {0x3fc0, 0x3fc0, 0x3fc0, 0x7f80});
  const Array b = ArrayOf<uint16_t>(DType::kBf16, {0x3f81, 0x3f81, 0x3f81, 0x3f81});
  const Array c = ArrayOf<uint16_t>(DType::kBf16, {0x8080, 0x0000, 0x0080, 0x0080});
  CHECK(Mapped(Opcode::kVfma, a, {a, b, c}).bytes() ==
        ArrayOf<uint16_t>(DType::kBf16, {0x3fc1, 0x3fc2, 0x3fc2, 0x7f80}).bytes());

  const Array x = Array(DType::kF8e4m3fn, {2000}).Randomize();
  const Array y = Array(DType::kF8e4m3fn, {2000}).Randomize();
  const Array result = Mapped(Opcode::kVfma, x, {x, y, x});
  for (int64_t i = 0; i < x.size(); ++i) {
    CHECK(Same(result.Value(i), RoundTo(x.dtype(), x.Value(i) * y.Value(i) + x.Value(i))));
  }
}

TEST(SourcesAreReadBeforeDstIsWritten) {
  for (const int64_t side : {5, 70}) {
    const Array before = Array(DType::kU32, {side, side}).Randomize();
    const Array after = AtEveryLevel(before, [](const Tile& dst) {
      Tile sources[] = {dst, dst};
      std::swap(sources[1].strides[0], sources[1].strides[1]);
      engines::Map(Opcode::kVxor, dst, sources, nullptr);
    });
    for (int64_t i = 0; i < before.size(); ++i) {
      CHECK_EQ(after.Bits(i), before.Bits(i) ^ before.Bits(i % side * side + i / side));
    }
  }

  const Array counting = Array(DType::kI16, {3001}).Fill([](int64_t i) { return i; });
  const Array shifted = AtEveryLevel(counting, [](Tile dst) {
    dst.extents[0] = 1000;
    dst.strides[0] = 3;
    const Tile src = dst;
    dst.data += 3 * sizeof(int16_t);
    engines::Map(Opcode::kVmov, dst, &src, nullptr);
  });
  for (int64_t i = 3; i < counting.size(); ++i) CHECK_EQ(shifted.Value(i), i % 3 ? i : i - 3);
}

TEST(TheLastWriteToAnElementWins) {
  const Array src = Array(DType::kI32, {40, 40}).Fill([](int64_t i) { return i; });
  const Array result = Mapped(Opcode::kVneg, Array(DType::kI32, {40, 40}, {1, 0}), {src});
  for (int64_t row = 0; row < 40; ++row) CHECK_EQ(result.Value(row * 40), -(row * 40 + 39));
}

TEST(EmptyTilesAreLeftAlone) {
  const Array empty(DType::kF32, {3, 0});
  CHECK(Mapped(Opcode::kVexp, empty, {empty}).bytes() == empty.bytes());
}

TEST(ThreadsShareALargeInstruction) {
  Threads threads;
  CheckMap(Opcode::kVadd, DType::kF32, {3, 401, 353}, &threads);
  CHECK(threads.tasks_run > 1);
}

TEST(IotaWraps) {
  for (DType dtype : TypesOf(Types::kIndex)) {
    for (int trial = 0; trial < 10; ++trial) {
      const Array dst = RandomArray(dtype, {3, 37}, false);
      const int64_t steps[] = {std::numeric_limits<int64_t>::max(), -7};
      engines::Iota(dst.tile(), 5, steps);
      for (uint64_t i = 0; i < 3 * 37; ++i) {
        CHECK_EQ(dst.Bits(i), (5 + i / 37 * steps[0] + i % 37 * steps[1]) & MaskOf(dtype));
      }
    }
  }
}

TEST(FloatModeRoundsToNearestWhileItLives) {
  std::fesetround(FE_UPWARD);
  const Array sum =
      Mapped(Opcode::kVadd, Array(DType::kF32, {1}),
             {ArrayOf<float>(DType::kF32, {1}), ArrayOf<float>(DType::kF32, {1e-10f})});
  const int restored = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK_EQ(sum.Value(0), 1);
  CHECK_EQ(restored, FE_UPWARD);
}

}  // namespace
}  // namespace npu::testing
