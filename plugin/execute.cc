#include "plugin/execute.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <string_view>
#include <utility>
#include <vector>

#include "plugin/buffer.h"
#include "plugin/copy.h"
#include "plugin/device.h"
#include "plugin/error.h"
#include "plugin/event.h"
#include "plugin/host_transfer.h"
#include "plugin/layout.h"
#include "plugin/loaded_executable.h"
#include "plugin/python/interrupt.h"
#include "plugin/recording.h"

namespace npu::plugin {
namespace {

std::atomic<int64_t> cycle_limit{LaunchOptions().max_cycles};

void CheckArguments(const CompiledProgram& compiled, PJRT_Buffer* const* buffers, size_t count,
                    const PJRT_Device& device) {
  const std::string& name = compiled.program().name;
  if (count != compiled.inputs().size()) {
    Fail(ErrorCode::kInvalidArgument, name, " takes ", compiled.inputs().size(), " arguments, not ",
         count);
  }
  for (size_t i = 0; i < count; ++i) {
    const ArrayType& type = compiled.inputs()[i].type;
    if (buffers[i]->type != type || !HaveSameLayout(buffers[i]->type, type)) {
      Fail(ErrorCode::kInvalidArgument, "argument ", i, " of ", name, " is ",
           buffers[i]->type.ToString(), ", not ", type.ToString());
    }
    if (buffers[i]->device != &device) {
      Fail(ErrorCode::kInvalidArgument, "argument ", i, " of ", name, " is not on ",
           device.description.short_text);
    }
  }
}

// How many of this process's chips.
size_t ChipsPerLaunch(const PJRT_LoadedExecutable& loaded) {
  return loaded.has_peers ? 1 : loaded.compiled->program().target.chips;
}

bool MayDonate(const PJRT_ExecuteOptions& options, int64_t index) {
  const int64_t* kept = options.non_donatable_input_indices;
  return std::count(kept, kept + options.num_non_donatable_input_indices, index) == 0;
}

// Deletes the buffers that are donated. The program overwrites those, so where the caller, another
// argument or another thread still holds the bytes, it is given a copy. Chips copy side by side, so
// `copied` marks the arguments whose cost has been recorded.
std::vector<PJRT_Buffer::Storage> TakeArguments(const CompiledProgram& compiled,
                                                PJRT_Buffer* const* buffers,
                                                const PJRT_ExecuteOptions& options,
                                                std::vector<bool>& copied) {
  std::vector<PJRT_Buffer::Storage> arguments(compiled.inputs().size());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = buffers[i]->Share();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!compiled.inputs()[i].donated) continue;
    if (MayDonate(options, i)) buffers[i]->Delete();
    if (arguments[i].use_count() == 1) continue;
    arguments[i] = CopyWithin(arguments[i], *buffers[i]->device, buffers[i]->space, !copied[i]);
    copied[i] = true;
  }
  return arguments;
}

// Ctrl-C that lands in a host callback is raised there, and JAX reports it as the callback's fault.
bool IsInterruptedCallback(const Error& error, const InterruptScope& interrupt) {
  return interrupt.has_fired() &&
         std::string_view(error.what()).find("KeyboardInterrupt") != std::string_view::npos;
}

// Runs the program once, on the devices whose lists of buffers start at `first`. The results are
// each chip's in turn.
std::vector<PJRT_Buffer::Storage> Launch(const PJRT_LoadedExecutable_Execute_Args& args,
                                         PJRT_Device* const* devices, size_t first,
                                         const InterruptScope& interrupt) {
  const CompiledProgram& compiled = *args.executable->compiled;
  const driver::LoadedProgram& program = args.executable->Loaded(*devices[first]);
  const auto poll = [&] { interrupt.Check(compiled.program().name); };
  std::vector<driver::ChipLaunch> chips(ChipsPerLaunch(*args.executable));
  std::vector<bool> copied(compiled.inputs().size());
  for (size_t index = first; index < first + chips.size(); ++index) {
    driver::ChipLaunch& chip = chips[index - first];
    chip.chip = devices[index]->id;
    chip.inputs = TakeArguments(compiled, args.argument_lists[index], *args.options, copied);
    chip.options.poll = poll;
    chip.options.max_cycles = cycle_limit;
    ConnectHost(*args.options, index, chip.options);
  }
  try {
    return LaunchAndRecord(program, chips);
  } catch (const Error& error) {
    if (IsInterruptedCallback(error, interrupt)) {
      std::raise(SIGINT);  // So that Python raises it again, this time in the caller.
      poll();
    }
    throw;
  }
}

struct Outcome {
  std::vector<PJRT_Buffer::Storage> results;  // Each device's in turn.
  std::exception_ptr interruption;
};

// An interruption is returned and not thrown. JAX would raise the error in place of
// KeyboardInterrupt, and torch_xla would raise it a second time.
Outcome LaunchAll(const PJRT_LoadedExecutable_Execute_Args& args, PJRT_Device* const* devices) {
  const InterruptScope interrupt;
  Outcome outcome;
  try {
    if (const std::string& failure = args.executable->compiled->failure(); !failure.empty()) {
      Fail(ErrorCode::kCancelled, failure);
    }
    // Replicas that never communicate are launches of their own.
    const size_t chips = ChipsPerLaunch(*args.executable);
    for (size_t first = 0; first < args.num_devices; first += chips) {
      for (PJRT_Buffer::Storage& result : Launch(args, devices, first, interrupt)) {
        outcome.results.push_back(std::move(result));
      }
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCancelled) throw;
    outcome = {{}, std::current_exception()};
  }
  return outcome;
}

PJRT_Buffer* Interrupted(PJRT_Device* device, const ArrayType& type, Space space,
                         std::exception_ptr failure) {
  // A token is empty. JAX passes it to the thread's next ordered callback, which must still run.
  if (type.bytes() == 0) return new PJRT_Buffer(device, type, device->Allocate(0, space));
  return new PJRT_Buffer(device, type, space, std::move(failure));
}

}  // namespace

void LimitLaunchesTo(int64_t cycles) { cycle_limit = cycles; }

void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  const PJRT_LoadedExecutable& loaded = *args.executable;
  if (loaded.deleted) Fail(ErrorCode::kFailedPrecondition, "the executable has been deleted");
  PJRT_Device* const* devices = args.execute_device ? &args.execute_device : loaded.devices.data();
  const size_t count = args.execute_device ? 1 : loaded.devices.size();
  const size_t chips = ChipsPerLaunch(loaded);
  if (args.num_devices != count || count % chips != 0) {
    Fail(ErrorCode::kInvalidArgument, "the program runs on ", std::max(count, chips),
         " NPUs, but has arguments for ", args.num_devices);
  }
  for (size_t index = 0; index < count; ++index) {
    CheckArguments(*loaded.compiled, args.argument_lists[index], args.num_args, *devices[index]);
  }
  auto [results, interruption] = LaunchAll(args, devices);
  auto next = results.begin();
  for (size_t index = 0; index < count; ++index) {
    PJRT_Buffer** output = args.output_lists[index];
    auto space = loaded.compiled->output_spaces().begin();
    for (const ArrayType& type : loaded.compiled->outputs()) {
      *output++ = interruption ? Interrupted(devices[index], type, *space++, interruption)
                               : new PJRT_Buffer(devices[index], type, std::move(*next++));
    }
    if (args.device_complete_events)
      args.device_complete_events[index] = new PJRT_Event{interruption};
  }
}

}  // namespace npu::plugin
