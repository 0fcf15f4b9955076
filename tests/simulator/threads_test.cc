// Launches that use several host threads. `make test-threads` runs them under ThreadSanitizer.
#include <atomic>
#include <cstdlib>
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

// Each core fills a large tile, and passes it to the next chip on each trip, adding 100. So cores
// run on the pool between puts, which are themselves large enough to be split.
Builder Ring(int cores, int chips, int64_t trips = 2) {
  constexpr int64_t kElements = 1 << 18;
  Target target = Tiny(cores, chips);
  target.sram_bytes = 4 * kElements;
  Builder program(target);
  const Arg tile = Sram(0, {kElements}, {}, DType::kI32);
  const auto share = [&](Role role) {
    return InHbm(program.Buffer(role, 4 * kElements * cores), R(0), {kElements}, {}, DType::kI32);
  };
  const Arg sent = share(Role::kScratch);
  const Arg received = share(Role::kOutput);
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kMul, {R(0), R(0), 4 * kElements});
  program.Add(O::kChipid, {R(1)});
  program.Add(O::kViota, {tile, R(1), List({1})});
  program.Add(O::kAdd, {R(2), R(1), chips - 1});
  program.Add(O::kRem, {R(2), R(2), chips});
  program.Add(O::kAdd, {R(1), R(1), 1});
  program.Add(O::kRem, {R(1), R(1), chips});
  program.Label("again");
  program.Add(O::kVadd, {tile, tile, Splat(100, DType::kI32)});
  program.Add(O::kStore, {sent, tile});
  program.Add(O::kPut, {received, sent, R(1), 0});
  program.Add(O::kSignal, {0, R(1), 0});
  program.Add(O::kWait, {0, 1});
  program.Add(O::kLoad, {tile, received});
  program.Add(O::kSignal, {1, R(2), 1});  // The sender may use both buffers again.
  program.Add(O::kWait, {1, 1});
  program.Add(O::kBarrier);
  program.Add(O::kAdd, {R(3), R(3), 1});
  program.Add(O::kBne, {R(3), trips, To("again")});
  return program;
}

std::string LaunchRing(int cores, int chips, ThreadPool* pool) {
  LaunchOptions options;
  options.pool = pool;
  options.trace_events = 100;
  const LaunchResult result = Ring(cores, chips).Run(options);
  std::string outcome = Digest(result.statistics);
  for (int chip = 0; chip < chips; ++chip) {
    int32_t first;
    std::memcpy(&first, result.outputs[chip]->data(), sizeof first);
    CHECK_EQ(first, (chip + chips - 2) % chips + 200);
    outcome += BytesOf(*result.outputs[chip]);
  }
  return outcome;
}

// Runs `body` on several threads at once, and returns on how many it was true.
template <typename Body>
int CountOnThreads(int count, Body body) {
  std::atomic<int> passed = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back([&] { passed += body(); });
  for (std::thread& thread : threads) thread.join();
  return passed;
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
  const auto agrees = [&] { return LaunchSquares(device, executable, pool) == expected; };
  CHECK_EQ(CountOnThreads(4, agrees), 4);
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

TEST(ChipsDoNotDependOnTheThreadCount) {
  ThreadPool one(1);
  ThreadPool four(4);
  CHECK(LaunchRing(2, 3, &four) == LaunchRing(2, 3, &one));
}

TEST(ManyThreadsLaunchOnSeveralChipsWithTheSharedPool) {
  setenv("NPU_THREADS", "3", /*overwrite=*/true);
  ThreadPool one(1);
  const std::string expected = LaunchRing(1, 2, &one);
  CHECK_EQ(CountOnThreads(3, [&] { return LaunchRing(1, 2, nullptr) == expected; }), 3);
}

TEST(AnotherThreadCancelsLaunchesAndThePoolGoesOn) {
  ThreadPool pool(3);
  std::atomic<bool> cancel = false;
  std::atomic<int> polls = 0;
  std::thread canceller([&] {
    while (polls < 100) std::this_thread::yield();
    cancel = true;
  });
  LaunchOptions options;
  options.pool = &pool;
  options.poll = [&] {
    ++polls;
    if (cancel) Fail(ErrorCode::kCancelled, "interrupted");
  };
  const int cancelled = CountOnThreads(2, [&] {
    try {
      Ring(2, 2, /*trips=*/-1).Run(options);
    } catch (const Error& error) {
      return error.code() == ErrorCode::kCancelled;
    }
    return false;
  });
  canceller.join();
  CHECK_EQ(cancelled, 2);
  ThreadPool one(1);
  CHECK(LaunchRing(1, 2, &pool) == LaunchRing(1, 2, &one));
}

TEST(OfSeveralTrapsOnThePoolTheFirstCoresIsReported) {
  Target target = Tiny(4);
  target.sram_bytes = 1 << 20;
  Builder program(target);
  program.Add(O::kVmov, {Sram(0, {1 << 18}), Splat(0)});
  program.Add(O::kCoreid, {R(0)});
  program.Add(O::kVmov, {Sram(R(0), {1 << 18}), Splat(0)});
  ThreadPool pool(4);
  LaunchOptions options;
  options.pool = &pool;
  CHECK_THROWS(program.Run(options), "(core 1, instruction 2");
}

}  // namespace
}  // namespace npu::testing
