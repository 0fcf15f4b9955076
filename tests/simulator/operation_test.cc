// Whatever its registers hold, an instruction either runs or traps, and does the same in every
// mode.
#include <random>

#include "tests/simulator/machine_testing.h"

namespace npu::testing {
namespace {

using O = Opcode;

std::mt19937 generator(1);

int64_t Wild(int64_t min, int64_t max) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  constexpr int64_t kExtremes[] = {-1, int64_t{1} << 33, int64_t{1} << 56, kMax, -kMax - 1};
  if (generator() % 24 == 0) return kExtremes[generator() % std::size(kExtremes)];
  return min + generator() % (max - min + 1);
}

Values WildList(size_t count, int64_t min, int64_t max) {
  Values values;
  while (values.size() < count) values.push_back(Wild(min, max));
  return values;
}

void AddWildInstruction(Builder& program) {
  const size_t rank = generator() % 4;
  const Values extents = WildList(rank, 0, 4);
  const auto sram = [&](const Values& shape, DType dtype = DType::kI32) {
    return Sram(Wild(0, 400), shape, WildList(shape.size(), -1, 3), dtype);
  };
  const auto hbm = [&](const Values& shape) {
    return InHbm(0, Wild(0, 400), shape, WildList(rank, -1, 9), DType::kI32);
  };
  const Arg list = List(WildList(rank, -3, 3));
  const Values square(2, Wild(0, 4));
  const Arg index = sram(extents, DType::kI64);
  const Arg zero = Splat(0, DType::kI32);
  const std::pair<Opcode, std::vector<Arg>> choices[] = {
      {O::kLoad, {sram(extents), hbm(extents)}},
      {O::kStore, {hbm(extents), sram(extents)}},
      {O::kLoadpad, {sram(extents), hbm(WildList(rank, 0, 6)), list, zero}},
      {O::kGather, {sram(extents), hbm(extents), index}},
      {O::kScatter, {hbm(extents), sram(extents), index}},
      {O::kViota, {sram(extents), Wild(0, 9), list}},
      {O::kVadd, {sram(extents), sram(extents), zero}},
      {O::kRadd, {sram(extents), sram(extents), Wild(0, 1)}},
      {O::kMatmul, {sram(square), sram(square, DType::kI8), sram(square, DType::kI8), 0, 1}},
  };
  const auto& [opcode, operands] = choices[generator() % std::size(choices)];
  program.Add(opcode, operands);
}

template <typename Launch>
std::string OutcomeOf(Launch launch) {
  try {
    return Digest(launch());
  } catch (const Error& error) {
    return Concat("trap: ", error.what());
  }
}

TEST(WildOperandsRunOrTrap) {
  constexpr int kTrials = 5000;
  int traps = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Builder program;
    program.Buffer(Role::kScratch, 512);
    // The indices are then known to a timing-only run.
    program.Add(O::kVmov, {Sram(0, {128}, {}, DType::kI64), Splat(Wild(0, 1), DType::kI64)});
    AddWildInstruction(program);
    const std::string full = OutcomeOf([&] { return program.Run().statistics; });
    CHECK_EQ(OutcomeOf([&] { return Estimate(program.Build()); }), full);
    traps += full.find("trap") == 0;
  }
  CHECK(traps > kTrials / 10 && traps < kTrials * 9 / 10);
}

}  // namespace
}  // namespace npu::testing
