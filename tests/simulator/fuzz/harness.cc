// Loads a binary for libFuzzer, and runs it in every mode. Any Error is a fine outcome, but for an
// internal one. The sanitizers catch the rest.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <iostream>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "simulator/device.h"
#include "simulator/engines/kernels.h"
#include "simulator/machine/thread_pool.h"
#include "visa/native/binary_reader.h"
#include "visa/native/describe.h"

namespace npu::fuzz {
namespace {

constexpr Cycle kMaxCycles = 4000;
constexpr int64_t kMemoryBytes = 256 << 10;
constexpr int kMaxPolls = 32;

void Require(bool holds, const char* claim) {
  if (holds) return;
  std::cerr << "it is not true that " << claim << "\n";
  std::abort();
}

void Cap(int64_t& key, int64_t max) { key = std::min(key, max); }

// These cost the host time however short the launch.
void BoundSize(Target& target) {
  Cap(target.cores, 4);
  Cap(target.chips, 4);
  Cap(target.scalar_scoreboard_entries, 64);
  Cap(target.hbm_burst_bytes, 64);
}

// Bounds the memories, and the work that fits in the cycle limit.
void BoundWork(Target& target) {
  BoundSize(target);
  Cap(target.launch_cycles, 20);
  Cap(target.sram_bytes, 64 << 10);
  Cap(target.vector_lanes, 32);
  Cap(target.dma_bytes_per_lane, 4);
  Cap(target.dma_bytes_per_cycle, 128);
  Cap(target.link_bytes_per_cycle, 64);
  target.link_bytes_per_second = kNotGiven;
  Cap(target.matrix_rows, 16);
  Cap(target.matrix_columns, 16);
  Cap(target.matrix_arrays, 2);
  Cap(target.matrix_byte_rate, 2);
  Cap(target.matrix_int4_rate, 2);
  Cap(target.matrix_int8_rate, 2);
  Cap(target.matrix_float8_rate, 2);
}

// Small integers, which also serve as indices and trip counts.
std::string Contents(int64_t bytes) {
  std::string contents(bytes, 0);
  for (int64_t i = 0; i < bytes; i += 8) contents[i] = static_cast<char>((i / 8 + 3) % 5);
  return contents;
}

LaunchOptions Options() {
  static ThreadPool one_thread(1);  // So that a failure repeats.
  LaunchOptions options;
  options.pool = &one_thread;
  options.max_cycles = kMaxCycles;
  options.timeline = true;
  options.trace_events = 16;
  options.trip_counts = {{"*", 2}};
  options.branches = {{"*", false}};
  options.on_failure = [](const Statistics&) {};
  options.send = [](int64_t, const std::byte* data, int64_t bytes) {
    Crc32({reinterpret_cast<const char*>(data), static_cast<size_t>(bytes)});
  };
  options.recv = [](int64_t, std::byte* data, int64_t bytes) { std::memset(data, 1, bytes); };
  return options;
}

Statistics RunInFull(const Executable& executable, bool check) {
  const Program& program = executable.program();
  LaunchOptions options = Options();
  options.check = check;
  std::deque<Device> devices;
  std::vector<ChipLaunch> chips;
  while (static_cast<int64_t>(chips.size()) < program.target.chips) {
    const Device& device = devices.emplace_back(kMemoryBytes, kMemoryBytes);
    std::vector<Argument>& arguments =
        chips.emplace_back(ChipLaunch{&device, {}, options}).arguments;
    for (const BufferSpec& buffer : program.buffers) {
      if (buffer.role != Role::kInput) continue;
      arguments.push_back({device.Allocate(buffer.bytes, buffer.space), /*donate=*/check});
      std::memcpy(arguments.back().buffer->data(), Contents(buffer.bytes).data(), buffer.bytes);
    }
  }
  return LaunchTogether(executable, chips).statistics;
}

// Small inputs are known, and the others are not.
Statistics RunTimingOnly(const Executable& executable, const LaunchOptions& options) {
  std::deque<std::vector<char>> contents;
  std::vector<std::optional<std::string_view>> inputs;
  for (const BufferSpec& buffer : executable.program().buffers) {
    if (buffer.role != Role::kInput) continue;
    inputs.emplace_back();
    if (buffer.bytes > 64) continue;
    const std::string bytes = Contents(buffer.bytes);
    inputs.back().emplace(contents.emplace_back(bytes.begin(), bytes.end()).data(), bytes.size());
  }
  return Estimate(executable, inputs, options);
}

void CheckStatistics(const Statistics& statistics) {
  for (const auto& core : statistics.cores) {
    for (const EngineCycles& engine : core) {
      const Cycle all =
          std::accumulate(engine.stalled.begin(), engine.stalled.end(), engine.busy + engine.idle);
      Require(all == statistics.total.cycles, "each cycle of an engine is counted once");
    }
  }
  for (const Assumption& each : statistics.assumptions) {
    DescribeInstruction(*statistics.program, each.instruction);
  }
}

// The cycles, unless the launch fails.
template <typename Launch>
std::optional<Cycle> Try(Launch launch) {
  try {
    const Statistics statistics = launch();
    CheckStatistics(statistics);
    return statistics.total.cycles;
  } catch (const Error& error) {
    Require(error.code() != ErrorCode::kInternal, "every error is the program's");
    return std::nullopt;
  }
}

void RunOnASmallChip(Program program) {
  BoundWork(program.target);
  // Constants lie within the binary, where AddressSanitizer could not see their ends.
  std::deque<std::vector<char>> constants;
  for (BufferSpec& buffer : program.buffers) {
    const auto& copy = constants.emplace_back(buffer.data.begin(), buffer.data.end());
    buffer.data = {copy.data(), copy.size()};
  }
  const Executable executable(std::move(program));

  engines::UseKernels(engines::PortableKernels());
  Try([&] { return RunInFull(executable, /*check=*/true); });
  engines::UseKernels(*engines::SupportedKernels().back());
  const auto full = Try([&] { return RunInFull(executable, /*check=*/false); });
  const auto estimated = Try([&] { return RunTimingOnly(executable, Options()); });
  if (!full) return;
  Require(*full <= kMaxCycles, "a launch keeps to its limit");
  Require(executable.has_data_dependent_timing() || full == estimated,
          "a timing-only run gives the cycles of a full one");
}

// With the binary's own rates and memories, and no cycle limit, counts may reach any size.
void EstimateUntilCancelled(Program program) {
  BoundSize(program.target);
  LaunchOptions options = Options();
  options.max_cycles = LaunchOptions().max_cycles;
  options.trace_scalars = true;  // That makes the rounds of a scalar loop short.
  options.poll = [polls = 0]() mutable {
    if (++polls > kMaxPolls) Fail(ErrorCode::kCancelled, "enough");
  };
  Try([&] { return RunTimingOnly(Executable(std::move(program)), options); });
}

void LoadAndRun(const std::string& binary) {
  std::optional<Program> program;
  try {
    program = LoadProgram(binary);
  } catch (const Error& error) {
    return Require(error.code() == ErrorCode::kInvalidArgument, "a bad binary is refused as such");
  }
  RunOnASmallChip(std::move(*program));
  EstimateUntilCancelled(LoadProgram(binary));
}

}  // namespace
}  // namespace npu::fuzz

// Wide margins catch a stride that leaps the end of a memory. What is read before it is written
// holds the same bytes each time, so that a failure repeats.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "redzone=256:max_malloc_fill_size=262144:malloc_context_size=4:quarantine_size_mb=32";
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  npu::fuzz::LoadAndRun({reinterpret_cast<const char*>(data), size});
  return 0;
}
