#include "simulator/device.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "simulator/machine/chip.h"
#include "simulator/machine/cluster.h"
#include "simulator/machine/limits.h"

namespace npu {
namespace {

// No instruction writes a constant, and a timing-only launch writes nothing.
Memory ReadOnly(std::string_view bytes) {
  return {reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data())),
          static_cast<int64_t>(bytes.size())};
}

size_t InputCount(const Program& program) {
  return std::count_if(program.buffers.begin(), program.buffers.end(),
                       [](const BufferSpec& buffer) { return buffer.role == Role::kInput; });
}

[[noreturn]] void FailInputCount(const Program& program, size_t given) {
  Fail(ErrorCode::kInvalidArgument, "'", program.name, "' takes ", InputCount(program),
       " inputs, not ", given);
}

void CheckInputSize(const BufferSpec& buffer, size_t position, int64_t bytes) {
  if (bytes != buffer.bytes) {
    Fail(ErrorCode::kInvalidArgument, "input ", position, " ('", buffer.name, "') must have ",
         buffer.bytes, " bytes, not ", bytes);
  }
}

// For each argument, whether the launch may overwrite it: it is given up, and is no other argument.
std::vector<bool> FindDisposable(const std::vector<Argument>& arguments) {
  std::unordered_map<const DeviceBuffer*, int> uses;
  for (const Argument& argument : arguments) {
    if (argument.donate) uses[argument.buffer.get()] = 0;
  }
  std::vector<bool> disposable(arguments.size());
  if (uses.empty()) return disposable;
  for (const Argument& argument : arguments) ++uses[argument.buffer.get()];
  for (size_t i = 0; i < arguments.size(); ++i) {
    disposable[i] = arguments[i].donate && uses[arguments[i].buffer.get()] == 1;
  }
  return disposable;
}

Statistics RunToEnd(Chip& chip) {
  while (chip.RunRound()) {
  }
  return chip.Finish();
}

Statistics RunToEnd(Cluster& cluster) { return cluster.Run(); }

template <typename Machine>
Statistics Simulate(Machine&& machine, const LaunchOptions& options) {
  try {
    return RunToEnd(machine);
  } catch (const Cluster::Overtaken&) {
    throw;
  } catch (...) {
    if (options.on_failure) options.on_failure(machine.Abandon());
    throw;
  }
}

std::vector<Memory> KnownMemories(const Program& program,
                                  const std::vector<std::optional<std::string_view>>& inputs,
                                  int64_t chip) {
  std::vector<Memory> memories;
  size_t position = 0;
  for (const BufferSpec& buffer : program.buffers) {
    Memory& memory = memories.emplace_back(Memory{nullptr, buffer.bytes});
    if (buffer.role == Role::kConstant) memory = ReadOnly(buffer.data);
    if (buffer.role != Role::kInput) continue;
    if (position < inputs.size() && inputs[position]) {
      const std::string_view own = ShareOf(*inputs[position], buffer, program, chip);
      CheckInputSize(buffer, position, own.size());
      memory = ReadOnly(own);
    }
    ++position;
  }
  return memories;
}

}  // namespace

// A program's buffers on one chip, for the length of a launch.
class BoundBuffers {
 public:
  BoundBuffers(const ChipLaunch& chip, const Program& program)
      : program_(program), held_(program.buffers.size()), memories_(program.buffers.size()) {
    const Device& device = *chip.device;
    const std::vector<Argument>& arguments = chip.arguments;
    auto output = chip.outputs.begin();
    if (arguments.size() != InputCount(program)) FailInputCount(program, arguments.size());
    const std::vector<bool> disposable = FindDisposable(arguments);

    int64_t constant_bytes = 0;
    size_t position = 0;
    for (size_t i = 0; i < held_.size(); ++i) {
      const BufferSpec& buffer = program.buffers[i];
      if (buffer.role == Role::kConstant) {
        memories_[i] = ReadOnly(buffer.data);
        constant_bytes += buffer.bytes;
      } else if (buffer.role == Role::kInput) {
        const std::shared_ptr<DeviceBuffer>& given = arguments[position].buffer;
        if (!given) Fail(ErrorCode::kInvalidArgument, "input ", position, " is missing");
        CheckInputSize(buffer, position, given->size());
        if (given->space() != buffer.space) {
          Fail(ErrorCode::kInvalidArgument, "input ", position, " ('", buffer.name, "') of '",
               program.name, "' must lie in ", NameOf(buffer.space), ", not in ",
               NameOf(given->space()));
        }
        const bool must_copy = buffer.donated && !disposable[position];
        held_[i] =
            must_copy ? device.CopyFromHost(given->data(), given->size(), buffer.space) : given;
        ++position;
      } else if (buffer.alias == BufferSpec::kNoAlias) {
        const bool is_given = buffer.role == Role::kOutput && output != chip.outputs.end();
        held_[i] = is_given ? *output++ : device.Allocate(buffer.bytes, buffer.space);
        if (held_[i]->size() != buffer.bytes || held_[i]->space() != buffer.space) {
          Fail(ErrorCode::kInvalidArgument, "the output '", buffer.name, "' must have ",
               buffer.bytes, " bytes in ", NameOf(buffer.space));
        }
      }
      if (held_[i]) memories_[i] = {held_[i]->data(), held_[i]->size()};
    }
    if (constant_bytes != 0) constants_.emplace(device.hbm_, constant_bytes);
  }

  std::vector<Memory> TakeMemories() { return std::move(memories_); }

  void AppendOutputs(LaunchResult& result) const {
    for (size_t i = 0; i < held_.size(); ++i) {
      const BufferSpec& buffer = program_.buffers[i];
      if (buffer.role != Role::kOutput) continue;
      result.outputs.push_back(held_[buffer.alias == BufferSpec::kNoAlias ? i : buffer.alias]);
    }
  }

 private:
  const Program& program_;
  std::vector<std::shared_ptr<DeviceBuffer>> held_;
  std::vector<Memory> memories_;
  std::optional<Pool::Reservation> constants_;
};

std::shared_ptr<DeviceBuffer> Device::Allocate(int64_t bytes, Space space) const {
  // The cores' SRAM holds nothing between launches, and a binary is checked to fit it. The host's
  // memory is as large as the real host's.
  if (space == Space::kCores || space == Space::kHost) {
    return std::make_shared<DeviceBuffer>(std::make_shared<Pool>(space, bytes), bytes);
  }
  return std::make_shared<DeviceBuffer>(space == Space::kL2 ? l2_ : hbm_, bytes);
}

std::shared_ptr<DeviceBuffer> Device::CopyFromHost(const void* data, int64_t bytes,
                                                   Space space) const {
  std::shared_ptr<DeviceBuffer> buffer = Allocate(bytes, space);
  std::copy_n(static_cast<const std::byte*>(data), bytes, buffer->data());
  return buffer;
}

LaunchResult Device::Launch(const Executable& executable, const std::vector<Argument>& arguments,
                            const LaunchOptions& options) const {
  return LaunchTogether(executable, {{this, arguments, options}});
}

LaunchResult LaunchTogether(const Executable& executable, const std::vector<ChipLaunch>& chips) {
  const Program& program = executable.program();
  if (static_cast<int64_t>(chips.size()) != program.target.chips) {
    Fail(ErrorCode::kInvalidArgument, "'", program.name, "' runs on ", program.target.chips,
         " chips, not ", chips.size());
  }
  const ChipLaunch& first = chips.front();
  CheckHostHasRoom(executable, program.target.chips);
  LaunchResult result;
  if (!executable.needs_network()) {
    BoundBuffers buffers(first, program);
    result.statistics =
        Simulate(Chip(executable, buffers.TakeMemories(), first.options, /*timing_only=*/false),
                 first.options);
    buffers.AppendOutputs(result);
    return result;
  }
  std::deque<BoundBuffers> bound;
  std::vector<std::vector<Memory>> memories;
  std::vector<LaunchOptions> options;
  for (const ChipLaunch& chip : chips) {
    memories.push_back(bound.emplace_back(chip, program).TakeMemories());
    options.push_back(chip.options);
  }
  result.statistics = Simulate(
      Cluster(executable, links::Period(program.target), std::move(memories), std::move(options),
              /*timing_only=*/false, Cluster::Pace::kInStep),
      first.options);
  for (const BoundBuffers& buffers : bound) buffers.AppendOutputs(result);
  return result;
}

Statistics Estimate(const Executable& executable,
                    const std::vector<std::optional<std::string_view>>& inputs,
                    const LaunchOptions& options) {
  const Program& program = executable.program();
  if (inputs.size() > InputCount(program)) FailInputCount(program, inputs.size());
  const links::Period period(program.target, options);
  CheckHostHasRoom(executable, period.size());
  if (!executable.needs_network()) {
    return Simulate(
        Chip(executable, KnownMemories(program, inputs, 0), options, /*timing_only=*/true),
        options);
  }
  std::vector<std::vector<Memory>> memories;
  for (int index = 0; index < period.size(); ++index) {
    memories.push_back(KnownMemories(program, inputs, period.ChipAt(index)));
  }
  const auto simulate = [&](Cluster::Pace pace) {
    const std::vector<LaunchOptions> each(period.size(), options);
    return Simulate(Cluster(executable, period, memories, each, /*timing_only=*/true, pace),
                    options);
  };
  try {
    return simulate(Cluster::Pace::kAhead);
  } catch (const Cluster::Overtaken&) {
    return simulate(Cluster::Pace::kInStep);
  }
}

}  // namespace npu
