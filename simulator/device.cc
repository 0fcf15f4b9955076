#include "simulator/device.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "simulator/chip.h"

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
  std::unordered_map<const HbmBuffer*, int> uses;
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

Statistics Simulate(const Executable& executable, std::vector<Memory> buffers,
                    const LaunchOptions& options, bool timing_only) {
  Chip chip(executable, std::move(buffers), options, timing_only);
  try {
    while (chip.RunRound()) {
    }
    return chip.Finish();
  } catch (...) {
    if (options.on_failure) options.on_failure(chip.Abandon());
    throw;
  }
}

}  // namespace

std::shared_ptr<HbmBuffer> Device::Allocate(int64_t bytes) const {
  return std::make_shared<HbmBuffer>(hbm_, bytes);
}

std::shared_ptr<HbmBuffer> Device::CopyFromHost(const void* data, int64_t bytes) const {
  std::shared_ptr<HbmBuffer> buffer = Allocate(bytes);
  std::copy_n(static_cast<const std::byte*>(data), bytes, buffer->data());
  return buffer;
}

LaunchResult Device::Launch(const Executable& executable, const std::vector<Argument>& arguments,
                            const LaunchOptions& options) const {
  const Program& program = executable.program();
  if (arguments.size() != InputCount(program)) FailInputCount(program, arguments.size());
  const std::vector<bool> disposable = FindDisposable(arguments);

  std::vector<std::shared_ptr<HbmBuffer>> held(program.buffers.size());
  std::vector<Memory> memories(program.buffers.size());
  int64_t constant_bytes = 0;
  size_t position = 0;
  for (size_t i = 0; i < held.size(); ++i) {
    const BufferSpec& buffer = program.buffers[i];
    if (buffer.role == Role::kConstant) {
      memories[i] = ReadOnly(buffer.data);
      constant_bytes += buffer.bytes;
    } else if (buffer.role == Role::kInput) {
      const std::shared_ptr<HbmBuffer>& given = arguments[position].buffer;
      if (!given) Fail(ErrorCode::kInvalidArgument, "input ", position, " is missing");
      CheckInputSize(buffer, position, given->size());
      const bool must_copy = buffer.donated && !disposable[position];
      held[i] = must_copy ? CopyFromHost(given->data(), given->size()) : given;
      ++position;
    } else if (buffer.alias == BufferSpec::kNoAlias) {
      held[i] = Allocate(buffer.bytes);
    }
    if (held[i]) memories[i] = {held[i]->data(), held[i]->size()};
  }
  std::optional<Hbm::Reservation> constants;
  if (constant_bytes != 0) constants.emplace(hbm_, constant_bytes);

  LaunchResult result;
  result.statistics = Simulate(executable, std::move(memories), options, /*timing_only=*/false);
  for (size_t i = 0; i < held.size(); ++i) {
    const BufferSpec& buffer = program.buffers[i];
    if (buffer.role != Role::kOutput) continue;
    result.outputs.push_back(held[buffer.alias == BufferSpec::kNoAlias ? i : buffer.alias]);
  }
  return result;
}

Statistics Estimate(const Executable& executable,
                    const std::vector<std::optional<std::string_view>>& inputs,
                    const LaunchOptions& options) {
  const Program& program = executable.program();
  if (inputs.size() > InputCount(program)) FailInputCount(program, inputs.size());
  std::vector<Memory> memories;
  size_t position = 0;
  for (const BufferSpec& buffer : program.buffers) {
    Memory& memory = memories.emplace_back(Memory{nullptr, buffer.bytes});
    if (buffer.role == Role::kConstant) memory = ReadOnly(buffer.data);
    if (buffer.role != Role::kInput) continue;
    if (position < inputs.size() && inputs[position]) {
      CheckInputSize(buffer, position, inputs[position]->size());
      memory = ReadOnly(*inputs[position]);
    }
    ++position;
  }
  return Simulate(executable, std::move(memories), options, /*timing_only=*/true);
}

}  // namespace npu
