// Cycle counts worked out on paper. On `tiny`, a launch takes 20 cycles and issuing takes one, so
// the first tile instruction can start at cycle 21.
#include "tests/simulator/machine_testing.h"

namespace npu::testing {
namespace {

using O = Opcode;

// Also checks that a full run and a timing-only one agree.
Statistics Time(const Builder& program) {
  LaunchOptions options;
  options.trace_events = 1000;
  Statistics statistics = Estimate(program.Build(), {}, options);
  CheckCyclesAddUp(statistics);
  CHECK_EQ(Digest(program.Run(options).statistics), Digest(statistics));
  return statistics;
}

Cycle CyclesOf(const Builder& program) { return Time(program).total.cycles; }

const EngineCycles& EngineOf(const Statistics& statistics, Unit unit, int core = 0) {
  return statistics.cores[core][static_cast<int>(unit)];
}

Cycle StallsOf(const Statistics& statistics, Unit unit, Stall cause, int core = 0) {
  return EngineOf(statistics, unit, core).stalled[static_cast<int>(cause)];
}

Cycle BusyWith(Opcode opcode, const std::vector<Arg>& operands, const Target& target = Tiny()) {
  Builder program(target);
  program.Buffer(Role::kInput, 1 << 16);
  program.Add(opcode, operands);
  return EngineOf(Time(program), UnitOf(opcode)).busy;
}

std::vector<Arg> Product(int m, int k, int n, DType lhs, DType rhs, int accumulate = 0) {
  const DType sum = *AccumulatorOf(lhs, rhs);
  return {Sram(0, {m, n}, {}, sum), Sram(8192, {m, k}, {}, lhs), Sram(16384, {k, n}, {}, rhs), 0,
          accumulate};
}

TEST(AnEmptyProgramCostsItsLaunch) { CHECK_EQ(CyclesOf(Builder()), 20); }

TEST(ScalarInstructionsTakeACycleEach) {
  Builder program;
  program.Label("again");
  program.Add(O::kAdd, {R(0), R(0), 1});
  program.Add(O::kBlt, {R(0), 10'000, To("again")});
  program.Add(O::kHalt);
  CHECK_EQ(CyclesOf(program), 20 + 2 * 10'000 + 1);
}

TEST(VectorRates) {
  const Arg dense = Sram(0, {3, 11});  // 33 elements take 5 steps of 8 lanes.
  const Arg wide = Sram(1024, {3, 11}, {}, DType::kF64);
  const Arg transposed = Sram(2048, {3, 11}, {1, 3});
  CHECK_EQ(BusyWith(O::kVadd, {dense, dense, Sram(512, {3, 11}, {1, 0})}), 5);
  CHECK_EQ(BusyWith(O::kVexp, {dense, dense}), 20);
  CHECK_EQ(BusyWith(O::kVconvert, {dense, wide}), 20);
  CHECK_EQ(BusyWith(O::kVexp, {wide, wide}), 20);
  CHECK_EQ(BusyWith(O::kVmov, {dense, transposed}), 20);
  CHECK_EQ(BusyWith(O::kVexp, {dense, transposed}), 80);
  CHECK_EQ(BusyWith(O::kRadd, {Sram(512, {3, 11}, {1, 0}), dense, 0}), 5);
  CHECK_EQ(BusyWith(O::kVneg, {Sram(0, {0, 11}), Sram(0, {0, 11})}), 0);
}

TEST(ADependentVectorInstructionWaitsForThePipeline) {
  for (const bool depends : {false, true}) {
    Builder program;
    program.Add(O::kVmov, {Sram(0, {64}), Splat(0)});
    program.Add(O::kVneg, {Sram(1024, {64}), Sram(depends ? 0 : 256, {64})});
    const Statistics statistics = Time(program);
    CHECK_EQ(statistics.total.cycles, depends ? 21 + 8 + 16 + 8 + 16 : 21 + 8 + 8 + 16);
    CHECK_EQ(StallsOf(statistics, Unit::kVector, Stall::kPipeline), depends ? 16 : 0);
  }
}

TEST(MatrixRates) {
  const DType bf16 = DType::kBf16;
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, bf16)), 3 * 2 * 20);
  CHECK_EQ(BusyWith(O::kMatmul, Product(1, 17, 9, bf16, bf16)), 3 * 2 * 8);
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, DType::kI8, DType::kI8)), 2 * 2 * 20);
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, DType::kF32)), 4 * 3 * 2 * 20);

  Target target = Tiny();
  target.matrix_arrays = 4;
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, bf16), target), 2 * 20);
  target = Tiny();
  target.matrix_overlap_weight_load = false;
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, bf16), target), 3 * 2 * (8 + 20 + 14));
  target = Tiny();
  target.matrix_pass_latency_cycles = 5;
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, bf16), target), 3 * 2 * (20 + 5));
  target = Tiny();
  target.matrix_shared_port = true;
  CHECK_EQ(BusyWith(O::kMatmul, Product(20, 17, 9, bf16, bf16), target), 3 * 2 * (20 + 8));
}

TEST(TheArraysWarmUpOnceInALaunch) {
  for (const auto& [warmup, added] : {std::pair{0, 0}, {4, 4}, {15, 15}, {100, 20}}) {
    Target target = Tiny();
    target.matrix_warmup_cycles = warmup;
    Builder program(target);
    program.Add(O::kMatmul, Product(10, 7, 8, DType::kBf16, DType::kBf16));
    program.Add(O::kMatmul, Product(10, 7, 8, DType::kBf16, DType::kBf16, /*accumulate=*/1));
    const Statistics statistics = Time(program);
    CHECK_EQ(EngineOf(statistics, Unit::kMatrix).busy, 10 + 10 + added);
    CHECK_EQ(statistics.total.cycles, 21 + 10 + 10 + added + 16);
  }
}

TEST(OnlyReductionsPayTheirFactor) {
  Target target = Tiny();
  target.vector_reduction_factor = 3;
  const Arg dense = Sram(0, {3, 11});
  CHECK_EQ(BusyWith(O::kRadd, {Sram(512, {3, 11}, {1, 0}), dense, 0}, target), 3 * 5);
  CHECK_EQ(BusyWith(O::kVneg, {dense, dense}, target), 5);
}

TEST(OnlyStoresHaveTheirOwnLimit) {
  Target target = Tiny();
  target.dma_store_bytes_per_cycle = 10;
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 0, {64})}, target), 16);
  Builder program(target);
  program.Add(O::kStore, {InHbm(program.Buffer(Role::kOutput, 256), 0, {64}), Sram(0, {64})});
  CHECK_EQ(CyclesOf(program), 21 + 20 + 26);
}

TEST(AQueueSetsUpEachTransfer) {
  // Only the first one's setup can pass behind the latency, which is 20.
  for (const auto& [setup, first] : {std::pair{5, 20}, {30, 30}}) {
    Target target = Tiny();
    target.dma_setup_cycles = setup;
    Builder program(target);
    const uint32_t x = program.Buffer(Role::kInput, 1024);
    for (int i = 0; i < 4; ++i) {
      program.Add(O::kLoad, {Sram(256 * i, {64}), InHbm(x, 256 * i, {64})});
    }
    CHECK_EQ(CyclesOf(program), 21 + first + 3 * setup + 4 * 16);
  }
}

TEST(ProductsThatAccumulateIssueBackToBack) {
  for (const int accumulate : {0, 1}) {
    Builder program;
    program.Add(O::kMatmul, Product(10, 7, 8, DType::kBf16, DType::kBf16));
    program.Add(O::kMatmul, Product(10, 7, 8, DType::kBf16, DType::kBf16, accumulate));
    const Statistics statistics = Time(program);
    CHECK_EQ(statistics.total.cycles, 21 + 10 + (accumulate ? 0 : 16) + 10 + 16);
    CHECK_EQ(statistics.total.macs, 2 * 10 * 7 * 8);
    CHECK_EQ(statistics.total.padded_macs, 2 * 10 * 8 * 8);
  }
}

TEST(TransfersPayForBurstsOrForTheirQueue) {
  // A burst is 16 bytes and takes a cycle. A queue moves 32 bytes a cycle.
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 0, {64})}), 16);
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 4, {64})}), 17);
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 0, {64}, {2})}), 32);
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 0, {64}, {100})}), 64);
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {64}), InHbm(0, 0, {64}, {0})}), 8);
  CHECK_EQ(BusyWith(O::kLoad, {Sram(0, {8, 8}, {1, 8}), InHbm(0, 0, {8, 8})}), 32);
}

TEST(LatenciesOverlap) {
  Builder program;
  const uint32_t x = program.Buffer(Role::kInput, 1024);
  for (int i = 0; i < 4; ++i) program.Add(O::kLoad, {Sram(256 * i, {64}), InHbm(x, 256 * i, {64})});
  const Statistics statistics = Time(program);
  CHECK_EQ(statistics.total.cycles, 21 + 20 + 4 * 16);
  CHECK_EQ(StallsOf(statistics, Unit::kDmaIn, Stall::kHbmLatency), 20);
  CHECK_EQ(statistics.total.hbm_read_bytes, 1024);
}

TEST(CoresShareTheBandwidth) {
  Builder program(Tiny(2));
  const uint32_t x = program.Buffer(Role::kInput, 1024);
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kSelect, {R(1), R(0), 256, 64});
  program.Add(O::kLoad, {Sram(0, {R(1)}, {1}), InHbm(x, 0, {R(1)}, {1})});
  // Both move 8 bytes a cycle from 43 to 75. Then core 1 has 768 bytes left, at 16 a cycle.
  const Statistics statistics = Time(program);
  CHECK_EQ(statistics.trace[0].done, 75);
  CHECK_EQ(statistics.total.cycles, 75 + 48);
  CHECK_EQ(StallsOf(statistics, Unit::kDmaIn, Stall::kHbmBandwidth, 1), 16);
}

TEST(LoadComputeStore) {
  Builder program;
  const uint32_t x = program.Buffer(Role::kInput, 256);
  const uint32_t y = program.Buffer(Role::kOutput, 256);
  program.Add(O::kLoad, {Sram(0, {64}), InHbm(x, 0, {64})});     // Done at 21 + 20 + 16 = 57.
  program.Add(O::kVneg, {Sram(256, {64}), Sram(0, {64})});       // At 57 + 8 + 16 = 81.
  program.Add(O::kStore, {InHbm(y, 0, {64}), Sram(256, {64})});  // At 81 + 20 + 16 = 117.
  const Statistics statistics = Time(program);
  CHECK_EQ(statistics.total.cycles, 117);
  CHECK_EQ(StallsOf(statistics, Unit::kVector, Stall::kOnDmaIn), 57 - 22);
  CHECK_EQ(StallsOf(statistics, Unit::kDmaOut, Stall::kOnVector), 81 - 23);
  CHECK_EQ(statistics.sites[0].work.cycles, 57 - 20);
  CHECK_EQ(statistics.sites[1].work.cycles, 81 - 57);
  CHECK_EQ(statistics.sites[2].work.cycles, 117 - 81);
  CHECK_EQ(statistics.total.hbm_written_bytes, 256);
  CHECK_EQ(statistics.sram_peak_bytes, 512);
  CHECK_EQ(statistics.hbm_peak_bytes, 512);
}

TEST(StoresToOtherColumnsDoNotWait) {
  for (const int column : {4, 8}) {
    Builder program;
    const uint32_t y = program.Buffer(Role::kOutput, 512);
    program.Add(O::kStore, {InHbm(y, 0, {8, 8}, {16, 1}), Sram(0, {8, 8})});
    program.Add(O::kStore, {InHbm(y, 4 * column, {8, 8}, {16, 1}), Sram(0, {8, 8})});
    CHECK_EQ(CyclesOf(program), 21 + 20 + 16 + (column == 4 ? 20 : 0) + 16);
  }
}

TEST(AFullScoreboardStallsTheScalarUnit) {
  Target target = Tiny();
  target.scalar_scoreboard_entries = 2;
  Builder program(target);
  for (int i = 0; i < 3; ++i) program.Add(O::kVmov, {Sram(32 * i, {8}), Splat(0)});
  // The third could issue at 22, but the first is done only at 21 + 1 + 16.
  const Statistics statistics = Time(program);
  CHECK_EQ(StallsOf(statistics, Unit::kScalar, Stall::kScoreboardFull), 38 - 22);
  CHECK_EQ(statistics.total.cycles, 39 + 1 + 16);
}

TEST(AScalarLoadWaitsForItsElement) {
  Builder program;
  program.Add(O::kVmov, {Sram(0, {64}), Splat(0)});
  program.Add(O::kLd, {R(0), Sram(256, {})});
  program.Add(O::kLd, {R(0), Sram(252, {})});
  const Statistics statistics = Time(program);
  CHECK_EQ(StallsOf(statistics, Unit::kScalar, Stall::kOnVector), 45 - 22);
  CHECK_EQ(statistics.total.cycles, 46);
}

TEST(ABarrierWaitsForTheSlowestCore) {
  Builder program(Tiny(2));
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kBeq, {R(0), 0, To("meet")});
  program.Add(O::kVmov, {Sram(0, {64}), Splat(0)});  // Done at 23 + 8 + 16 = 47.
  program.Label("meet");
  program.Add(O::kBarrier);
  const Statistics statistics = Time(program);
  CHECK_EQ(statistics.total.cycles, 47 + 4);
  CHECK_EQ(StallsOf(statistics, Unit::kScalar, Stall::kBarrier, 0), 51 - 23);
  CHECK_EQ(statistics.sites[2].work.cycles, 47 - 20);
  CHECK_EQ(statistics.sites[3].work.cycles, 4);
}

TEST(TheTraceIsBoundedAndCanHoldScalars) {
  Builder program;
  program.Label("again");
  program.Add(O::kVmov, {Sram(0, {8}), Splat(0)});
  program.Add(O::kAdd, {R(0), R(0), 1});
  program.Add(O::kBlt, {R(0), 1000, To("again")});
  LaunchOptions options;
  options.trace_events = 10;
  const Statistics tiles = program.Run(options).statistics;
  CHECK_EQ(tiles.trace.size(), 10u);
  CHECK_EQ(tiles.dropped_events, 990);
  options.trace_scalars = true;
  const Statistics all = program.Run(options).statistics;
  CHECK_EQ(all.dropped_events, 2990);
  CHECK_EQ(all.total.cycles, tiles.total.cycles);
}

}  // namespace
}  // namespace npu::testing
