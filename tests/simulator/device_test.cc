#include <atomic>
#include <thread>

#include "tests/simulator/machine_testing.h"

namespace npu::testing {
namespace {

using O = Opcode;

constexpr int kSide = 384;
constexpr int kBytes = kSide * kSide * 4;

// y = tanh(x x), twice over with a barrier between. Cores take strips of columns in turn. The tiles
// are large enough for cores to leave the launching thread, and for instructions to be split.
Executable Squares(int cores) {
  Target target = Tiny(cores);
  target.sram_bytes = 2 << 20;
  Builder program(target);
  const uint32_t x = program.Buffer(Role::kInput, kBytes);
  const uint32_t middle = program.Buffer(Role::kScratch, kBytes);
  const uint32_t y = program.Buffer(Role::kOutput, kBytes);
  const Arg all = Sram(0, {kSide, kSide});
  const Arg strip = Sram(kBytes, {kSide, 96});
  for (const auto& [from, to] : {std::pair(x, middle), std::pair(middle, y)}) {
    program.Add(O::kLoad, {all, InHbm(from, 0, {kSide, kSide})});
    program.Add(O::kCoreid, {R(0)});
    program.Add(O::kMul, {R(0), R(0), 96 * 4});
    program.Label(Concat(to));
    program.Add(O::kMatmul, {strip, all, Sram(R(0), {kSide, 96}, {kSide, 1}), 0, 0});
    program.Add(O::kVtanh, {strip, strip});
    program.Add(O::kStore, {InHbm(to, R(0), {kSide, 96}, {kSide, 1}), strip});
    program.Add(O::kAdd, {R(0), R(0), cores * 96 * 4});
    program.Add(O::kBlt, {R(0), kSide * 4, To(Concat(to))});
    program.Add(O::kBarrier);
  }
  return program.Build();
}

std::string LaunchSquares(const Device& device, const Executable& executable, ThreadPool& pool) {
  std::vector<float> x(kSide * kSide);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 37 % 101) / 1000 - 0.05f;
  LaunchOptions options;
  options.pool = &pool;
  options.trace_events = 12;
  const LaunchResult result =
      device.Launch(executable, {{device.CopyFromHost(x.data(), kBytes)}}, options);
  CheckCyclesAddUp(result.statistics);
  return BytesOf(*result.outputs[0]) + Digest(result.statistics);
}

Builder Endless() {
  Builder program(Tiny(2));
  program.Label("again");
  program.Add(O::kJump, {To("again")});
  return program;
}

TEST(ResultsDoNotDependOnTheThreadCount) {
  const Device device(1 << 30);
  for (const int cores : {1, 3}) {
    const Executable executable = Squares(cores);
    ThreadPool one(1);
    const std::string expected = LaunchSquares(device, executable, one);
    for (const int threads : {2, 7}) {
      ThreadPool pool(threads);
      CHECK(LaunchSquares(device, executable, pool) == expected);
    }
  }
}

TEST(ManyThreadsLaunchAtOnce) {
  const Device device(1 << 30);
  const Executable executable = Squares(2);
  ThreadPool pool(3);
  const std::string expected = LaunchSquares(device, executable, pool);
  std::atomic<int> equal = 0;
  std::vector<std::thread> callers;
  for (int i = 0; i < 6; ++i) {
    callers.emplace_back([&] { equal += LaunchSquares(device, executable, pool) == expected; });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK_EQ(equal.load(), 6);
  CHECK_EQ(device.memory_stats().bytes_in_use, 0);
}

TEST(ThePoolRunsEveryNestedTaskOnce) {
  ThreadPool pool(4);
  std::vector<int> runs(5 * 9);
  for (int round = 0; round < 200; ++round) {
    pool.RunCores(5, [&](int i) { pool.ParallelFor(9, [&](int j) { ++runs[i * 9 + j]; }); });
  }
  CHECK(runs == std::vector<int>(5 * 9, 200));
}

TEST(AFullHbmIsAnErrorThatPasses) {
  const Device device(1000);
  auto held = device.Allocate(600);
  CHECK_THROWS(device.Allocate(500), "500 bytes are needed, and 400 of the chip's 1000 are free");
  CHECK_THROWS(device.Allocate(-1), "cannot allocate -1");

  Builder program;
  program.Buffer(Role::kOutput, 300);
  program.Buffer(Role::kScratch, 300);
  CHECK_THROWS(device.Launch(program.Build(), {}), "out of HBM");
  CHECK_EQ(device.memory_stats().bytes_in_use, 600);
  held.reset();
  const LaunchResult result = device.Launch(program.Build(), {});
  CHECK_EQ(device.memory_stats().bytes_in_use, 300);
  CHECK_EQ(device.memory_stats().peak_bytes_in_use, 900);
}

TEST(LargeAllocationsAreRecycled) {
  const Device device(1 << 30);
  std::shared_ptr<HbmBuffer> buffer = device.Allocate(3'000'000);
  buffer->data()[12345] = std::byte{42};
  buffer.reset();
  // A fresh mapping would read as zero.
  CHECK(device.Allocate(3'000'001)->data()[12345] == std::byte{42});
}

TEST(OnlyABufferThatIsGivenUpIsOverwritten) {
  Builder program;
  const uint32_t x = program.Buffer(Role::kInput, 1, /*donated=*/true);
  program.Buffer(Role::kInput, 1);
  program.Buffer(Role::kOutput, 1, false, /*alias=*/x);
  program.Add(O::kSt, {Sram(0, {}, {}, DType::kU8), 'n'});
  program.Add(O::kStore, {InHbm(x, 0, {}, {}, DType::kU8), Sram(0, {}, {}, DType::kU8)});
  const Executable executable = program.Build();
  const Device device(1000);
  const auto old = device.CopyFromHost("o", 1);
  const auto other = device.CopyFromHost("o", 1);

  CHECK_EQ(BytesOf(*device.Launch(executable, {{old, false}, {other}}).outputs[0]), "n");
  CHECK_EQ(BytesOf(*device.Launch(executable, {{old, true}, {old}}).outputs[0]), "n");
  CHECK_EQ(BytesOf(*old), "o");
  CHECK(device.Launch(executable, {{old, true}, {other}}).outputs[0] == old);
  CHECK_EQ(BytesOf(*old), "n");

  CHECK_THROWS(device.Launch(executable, {{old}}), "takes 2 inputs, not 1");
  CHECK_THROWS(device.Launch(executable, {{old}, {device.Allocate(2)}}), "1 bytes, not 2");
}

TEST(TrapsNameTheCoreTheInstructionAndTheLine) {
  Builder program(Tiny(3));
  const uint32_t x = program.Buffer(Role::kInput, 64);
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kLoad, {Sram(0, {16}), InHbm(x, R(0), {16})});
  CHECK_THROWS(program.Run(),
               "bytes 1 to 65 are out of range of buffer 'b0', which has 64 (core 1, "
               "instruction 1 (load) of kernel 'main', from op at model.py:2)");
}

TEST(BadOperandsTrap) {
  const auto check = [](Opcode opcode, const std::vector<Arg>& operands, const char* message) {
    Builder program;
    program.Buffer(Role::kScratch, 64);
    program.Add(opcode, operands);
    CHECK_THROWS(program.Run(), message);
    CHECK_THROWS(Estimate(program.Build()), message);
  };
  const int64_t huge = std::numeric_limits<int64_t>::max();
  check(O::kVmov, {Sram(32 << 10, {1}), Splat(0)}, "out of range of SRAM");
  check(O::kVmov, {Sram(0, {2}, {-1}), Splat(0)}, "bytes -4 to 4");
  check(O::kVmov, {Sram(0, {-1}), Splat(0)}, "negative");
  check(O::kVmov, {Sram(0, {3}, {huge}), Splat(0)}, "any memory");
  check(O::kVmov, {Sram(huge, {1}), Splat(0)}, "any memory");
  check(O::kVmov, {Sram(0, {huge, 2}, {0, 0}), Splat(0)}, "any memory");
  check(O::kVmov, {Sram(0, {2}), Sram(0, {3})}, "extents differ: [2] and [3]");
  check(O::kRadd, {Sram(-4, {0}, {0}), Sram(0, {0}), 0}, "out of range of SRAM");
  check(O::kLd, {R(0), Sram(0, {2})}, "one element");
  check(O::kSend, {0, InHbm(0, 0, {2}, {2})}, "contiguous");
  check(O::kMatmul, {Sram(0, {2, 2}), Sram(64, {2, 3}), Sram(128, {2, 2}), 0, 0}, "does not give");
  check(O::kMatmul, {Sram(0, {2, 2}), Sram(64, {2, 2}, {4, 2}), Sram(128, {2, 2}), 0, 0},
        "unit stride on one axis, but lhs");
}

TEST(RacesTrapUnlessABarrierOrdersThem) {
  for (const bool ordered : {true, false}) {
    Builder program(Tiny(2));
    const uint32_t y = program.Buffer(Role::kScratch, 64);
    program.Add(O::kCoreid, {R(0)});
    program.Add(O::kMul, {R(0), R(0), 4});
    program.Add(O::kStore, {InHbm(y, R(0), {8}, {2}), Sram(0, {8})});
    if (ordered) program.Add(O::kBarrier);
    program.Add(O::kLoad, {Sram(0, {1}), InHbm(y, 12, {1})});
    if (ordered) {
      CHECK_EQ(program.Run().statistics.total.instructions, 4);
    } else {
      CHECK_THROWS(program.Run(), "race between cores on byte 12 of buffer 'b0'");
    }
  }
}

TEST(ABarrierThatACoreSkipsIsADeadlock) {
  Builder program(Tiny(2));
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kBeq, {R(0), 0, To("end")});
  program.Add(O::kBarrier);
  program.Label("end");
  CHECK_THROWS(program.Run(), "deadlock: core 0 has halted, while core 1 waits at instruction 2");
}

TEST(AnEndlessLoopStopsAtTheCycleLimit) {
  LaunchOptions options;
  options.max_cycles = 100'000;
  CHECK_THROWS(Endless().Run(options), "limit of 100000 cycles");
  options.max_cycles = 20;
  CHECK_EQ(Builder().Run(options).statistics.total.cycles, 20);
}

TEST(AnEndlessLoopCanBeCancelled) {
  int rounds = 0;
  LaunchOptions options;
  options.poll = [&] {
    if (++rounds == 2) Fail(ErrorCode::kCancelled, "interrupted");
  };
  CHECK_THROWS(Endless().Run(options), "interrupted");
}

TEST(HostCallbacksRunOnTheLaunchingThreadAndMayLaunch) {
  Builder program;
  const uint32_t y = program.Buffer(Role::kOutput, 3);
  program.Add(O::kRecv, {InHbm(y, 0, {3}, {}, DType::kU8), 7});
  program.Add(O::kSend, {8, InHbm(y, 1, {2}, {}, DType::kU8)});
  CHECK_THROWS(program.Run(), "no host callback for channel 7");

  std::string sent;
  LaunchOptions options;
  options.recv = [&, caller = std::this_thread::get_id()](int64_t, std::byte* data, int64_t bytes) {
    CHECK(std::this_thread::get_id() == caller);
    CHECK_EQ(Builder().Run().statistics.total.cycles, 20);
    std::memcpy(data, "abc", bytes);
  };
  options.send = [&](int64_t channel, const std::byte* data, int64_t bytes) {
    sent = Concat(channel, std::string(reinterpret_cast<const char*>(data), bytes));
  };
  const LaunchResult result = program.Run(options);
  CHECK_EQ(sent, "8bc");
  CHECK_EQ(result.statistics.host_transfers.at(1).bytes, 2);
  CHECK_EQ(result.statistics.total.cycles, 21 + (20 + 1) + (20 + 1));
}

}  // namespace
}  // namespace npu::testing
