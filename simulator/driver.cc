// The simulator behind npu_driver.h. It trusts no argument but the handles, since `npu device`
// passes on what other processes ask.
#include <algorithm>
#include <atomic>
#include <deque>
#include <limits>
#include <utility>

#include "driver/counters.h"
#include "driver/implementing.h"
#include "driver/simulator.h"
#include "simulator/device.h"
#include "simulator/meeting.h"
#include "simulator/memory/host_memory.h"

struct NpuSystem {
  explicit NpuSystem(npu::Target given)
      : target(std::move(given)), view(target.name, npu::KeysOf(target)) {
    for (int64_t i = 0; i < target.chips; ++i)
      devices.emplace_back(target.hbm_bytes, target.l2_bytes);
  }

  const npu::Device& DeviceOf(int64_t chip) const {
    if (chip < 0 || chip >= target.chips) {
      npu::Fail(npu::ErrorCode::kInvalidArgument, "there is no chip ", chip, " among ",
                target.chips);
    }
    return devices[chip];
  }

  const npu::Target target;
  const npu::driver::TargetView view;
  std::deque<npu::Device> devices;
  npu::Meeting meeting;
};

struct NpuBuffer {
  std::shared_ptr<npu::DeviceBuffer> bytes;
  int64_t chip;
};

struct NpuProgram {
  npu::Executable executable;
  std::vector<const npu::BufferSpec*> bound = {};  // Those that a launch is given, in its order.
};

struct NpuLaunch {
  NpuSystem* system;
  const NpuProgram* program;
  std::vector<int64_t> numbers;
  std::vector<npu::ChipLaunch> chips = {};
  std::atomic<bool> is_cancelled = false;
  npu::Statistics statistics = {};
  std::vector<int64_t> table = {};
};

namespace npu::driver {
namespace {

void Open(const NpuOpenArgs* args, NpuSystem** system) {
  *system = new NpuSystem(TargetOf(*args->wanted));
}

void Allocate(NpuSystem* system, int64_t chip, int memory, int64_t bytes, NpuBuffer** buffer) {
  if (memory != NPU_MEMORY_HBM && memory != NPU_MEMORY_L2 && memory != NPU_MEMORY_HOST) {
    Fail(ErrorCode::kInvalidArgument, "there is no memory ", memory);
  }
  *buffer = new NpuBuffer{system->DeviceOf(chip).Allocate(bytes, static_cast<Space>(memory)), chip};
}

std::byte* Within(const NpuBuffer& buffer, int64_t offset, int64_t bytes) {
  if (offset < 0 || bytes < 0 || bytes > buffer.bytes->size() - offset) {
    Fail(ErrorCode::kOutOfRange, "a buffer of ", buffer.bytes->size(), " bytes has no ", bytes,
         " from offset ", offset);
  }
  return buffer.bytes->data() + offset;
}

void Write(NpuBuffer* buffer, int64_t offset, const void* data, int64_t bytes) {
  std::copy_n(static_cast<const std::byte*>(data), bytes, Within(*buffer, offset, bytes));
}

void Read(NpuBuffer* buffer, int64_t offset, void* data, int64_t bytes) {
  std::copy_n(Within(*buffer, offset, bytes), bytes, static_cast<std::byte*>(data));
}

void Load(NpuSystem*, const void* binary, size_t bytes, NpuProgram** loaded) {
  std::unique_ptr<NpuProgram> program(
      new NpuProgram{Executable(BorrowProgram({static_cast<const char*>(binary), bytes}))});
  for (const Role role : {Role::kInput, Role::kOutput}) {
    for (const BufferSpec& buffer : program->executable.program().buffers) {
      if (buffer.role == role && buffer.alias == BufferSpec::kNoAlias)
        program->bound.push_back(&buffer);
    }
  }
  *loaded = program.release();
}

// What a chip is not given, it does not touch, and so takes none of its memory.
std::shared_ptr<DeviceBuffer> Untouched(const BufferSpec& spec) {
  return Device(spec.bytes, spec.bytes).Allocate(spec.bytes, spec.space);
}

ChipLaunch PartOf(NpuLaunch& launch, const NpuLaunchArgs& args, size_t index) {
  ChipLaunch chip{&launch.system->DeviceOf(args.chips[index]), {}, {}};
  chip.arguments.reserve(args.buffers_per_chip);
  NpuBuffer* const* given = args.buffers + index * args.buffers_per_chip;
  for (const BufferSpec* spec : launch.program->bound) {
    const NpuBuffer* buffer = *given++;
    if (buffer && buffer->chip != args.chips[index]) {
      Fail(ErrorCode::kInvalidArgument, "'", spec->name, "' is not on chip ", args.chips[index]);
    }
    std::shared_ptr<DeviceBuffer> bytes = buffer ? buffer->bytes : Untouched(*spec);
    if (spec->role == Role::kInput) {
      chip.arguments.push_back({std::move(bytes), spec->donated});
    } else {
      chip.outputs.push_back(std::move(bytes));
    }
  }
  chip.options.max_cycles = args.max_cycles;
  chip.options.trace_events =
      std::clamp<int64_t>(args.trace_events, 0, std::numeric_limits<int>::max());
  chip.options.trace_scalars = args.trace_scalars;
  chip.options.timeline = args.timeline;
  chip.options.check = args.check;
  if (args.trace_scalars) {
    chip.options.on_failure = [&launch](const Statistics& so_far) { launch.statistics = so_far; };
  }
  return chip;
}

void Launch(NpuSystem* system, const NpuLaunchArgs* args, NpuLaunch** started) {
  const Program& program = args->program->executable.program();
  if (args->chip_count == 0 || static_cast<int64_t>(args->chip_count) > program.target.chips) {
    Fail(ErrorCode::kInvalidArgument, "'", program.name, "' runs on ", program.target.chips,
         " chips, not ", args->chip_count);
  }
  if (args->buffers_per_chip != args->program->bound.size()) {
    Fail(ErrorCode::kInvalidArgument, "'", program.name, "' takes ", args->program->bound.size(),
         " buffers, not ", args->buffers_per_chip);
  }
  std::unique_ptr<NpuLaunch> launch(
      new NpuLaunch{system, args->program, {args->chips, args->chips + args->chip_count}});
  for (size_t i = 0; i < args->chip_count; ++i) launch->chips.push_back(PartOf(*launch, *args, i));
  *started = launch.release();
}

void CheckCallback(int code, int64_t channel) {
  if (code == NPU_UNIMPLEMENTED) {
    Fail(ErrorCode::kFailedPrecondition, "the launch has no host callback for channel ", channel);
  }
  if (code != NPU_OK) Fail(ErrorCode::kInternal, "the callback on channel ", channel, " failed");
}

void Wait(NpuLaunch* launch, const NpuHost* host) {
  for (size_t i = 0; i < launch->chips.size(); ++i) {
    LaunchOptions& options = launch->chips[i].options;
    options.send = [host, i](int64_t channel, const std::byte* data, int64_t bytes) {
      CheckCallback(host->send(host->user, i, channel, data, bytes), channel);
    };
    options.recv = [host, i](int64_t channel, std::byte* data, int64_t bytes) {
      CheckCallback(host->recv(host->user, i, channel, data, bytes), channel);
    };
    options.poll = [host, launch] {
      host->poll(host->user);
      if (launch->is_cancelled) Fail(ErrorCode::kCancelled, "the launch was cancelled");
    };
  }
  const Executable& executable = launch->program->executable;
  const bool is_whole =
      static_cast<int64_t>(launch->chips.size()) == executable.program().target.chips;
  launch->statistics =
      is_whole ? LaunchTogether(executable, launch->chips).statistics
               : launch->system->meeting.Launch(executable, launch->numbers, launch->chips);
}

void Counters(NpuLaunch* launch, const char* name, NpuTable* table) {
  if (!launch->statistics.program) Fail(ErrorCode::kUnimplemented, "the launch counted nothing");
  const NpuTable found = TableOf(launch->statistics, name, launch->table);
  table->values = found.values;
  table->rows = found.rows;
  table->columns = found.columns;
}

void GetMemoryStats(NpuSystem* system, int64_t chip, NpuMemoryStats* stats) {
  const MemoryStats own = system->DeviceOf(chip).memory_stats();
  stats->bytes_in_use = own.bytes_in_use;
  stats->peak_bytes_in_use = own.peak_bytes_in_use;
  stats->largest_allocation = own.largest_allocation;
  stats->allocations = own.allocations;
}

}  // namespace

const NpuDriver& Simulator() {
  static constexpr NpuDriver kDriver = {
      sizeof(NpuDriver),
      NPU_DRIVER_VERSION,
      "simulator",
      LastError,
      Entry<Open>,
      [](NpuSystem* system) { delete system; },
      [](NpuSystem* system) { return system->view.get(); },
      Entry<Allocate>,
      [](NpuBuffer* buffer) { delete buffer; },
      Entry<Write>,
      Entry<Read>,
      Entry<Load>,
      [](NpuProgram* program) { delete program; },
      Entry<Launch>,
      Entry<Wait>,
      [](NpuLaunch* launch) { launch->is_cancelled = true; },
      [](NpuLaunch* launch) { delete launch; },
      Entry<Counters>,
      Entry<GetMemoryStats>,
      [](NpuBuffer* buffer) -> void* { return buffer->bytes->data(); },
  };
  return kDriver;
}

Statistics Estimate(std::shared_ptr<const Program> program,
                    const std::vector<std::optional<std::string_view>>& inputs,
                    const LaunchOptions& options) {
  return npu::Estimate(Executable(std::move(program)), inputs, options);
}

void ShareSimulator() { ClearBlocks(); }

void Retire(NpuSystem* system, int64_t chip, std::string message) {
  system->meeting.Retire(chip, std::move(message));
}

}  // namespace npu::driver
