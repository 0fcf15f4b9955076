#include "plugin/execute.h"

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "plugin/buffer.h"
#include "plugin/device.h"
#include "plugin/event.h"
#include "plugin/host_transfer.h"
#include "plugin/interrupt.h"
#include "plugin/loaded_executable.h"
#include "plugin/recording.h"
#include "plugin/spool.h"

namespace npu::plugin {
namespace {

void CheckArguments(const CompiledProgram& compiled, PJRT_Buffer* const* buffers, size_t count,
                    const PJRT_Device& device) {
  const std::string& name = compiled.program().name;
  if (count != compiled.inputs().size()) {
    Fail(ErrorCode::kInvalidArgument, name, " takes ", compiled.inputs().size(), " arguments, not ",
         count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (const ArrayType& type = compiled.inputs()[i].type; buffers[i]->type != type) {
      Fail(ErrorCode::kInvalidArgument, "argument ", i, " of ", name, " is ",
           buffers[i]->type.ToString(), ", not ", type.ToString());
    }
    if (buffers[i]->device != &device) {
      Fail(ErrorCode::kInvalidArgument, "argument ", i, " of ", name, " is not on ",
           device.description.short_text);
    }
  }
}

bool MayDonate(const PJRT_ExecuteOptions& options, int64_t index) {
  const int64_t* kept = options.non_donatable_input_indices;
  return std::count(kept, kept + options.num_non_donatable_input_indices, index) == 0;
}

// Deletes the buffers that are donated.
std::vector<Argument> TakeArguments(const CompiledProgram& compiled, PJRT_Buffer* const* buffers,
                                    const PJRT_ExecuteOptions& options) {
  std::vector<Argument> arguments(compiled.inputs().size());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i].buffer = buffers[i]->Share();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!compiled.inputs()[i].donated || !MayDonate(options, i)) continue;
    buffers[i]->Delete();
    // Another argument or another thread may still be reading the bytes, and then they are copied.
    arguments[i].donate = arguments[i].buffer.use_count() == 1;
  }
  return arguments;
}

// Runs the program once, on the devices whose lists of buffers start at `first`, and fills their
// results. An interruption is returned and not thrown, because torch_xla would raise an error from
// Execute a second time.
std::exception_ptr Launch(const PJRT_LoadedExecutable_Execute_Args& args,
                          PJRT_Device* const* devices, size_t first) {
  const CompiledProgram& compiled = *args.executable->compiled;
  const InterruptScope interrupt;
  std::vector<ChipLaunch> chips(compiled.program().target.chips);
  const auto fill_results = [&](auto contents) {
    size_t number = 0;
    for (size_t index = first; index < first + chips.size(); ++index) {
      PJRT_Buffer** result = args.output_lists[index];
      for (const ArrayType& type : compiled.outputs()) {
        *result++ = new PJRT_Buffer(devices[index], type, contents(number++));
      }
    }
  };
  try {
    for (size_t index = first; index < first + chips.size(); ++index) {
      ChipLaunch& chip = chips[index - first];
      chip.device = &devices[index]->chip;
      chip.arguments = TakeArguments(compiled, args.argument_lists[index], *args.options);
      chip.options.cancel = interrupt.flag();
      Recording::Prepare(chip.options);
      ConnectHost(*args.options, index, chip.options);
    }
    Spool(compiled.executable(), chips);
    LaunchResult result = LaunchTogether(compiled.executable(), chips);
    Recording::AddToAll(result.statistics);
    fill_results([&](size_t number) { return std::move(result.outputs[number]); });
    return nullptr;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCancelled) throw;
    fill_results([](size_t) { return std::current_exception(); });
    return std::current_exception();
  }
}

}  // namespace

void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  const PJRT_LoadedExecutable& loaded = *args.executable;
  if (loaded.deleted) Fail(ErrorCode::kFailedPrecondition, "the executable has been deleted");
  PJRT_Device* const* devices = args.execute_device ? &args.execute_device : loaded.devices.data();
  const size_t count = args.execute_device ? 1 : loaded.devices.size();
  const size_t chips = loaded.compiled->program().target.chips;
  if (args.num_devices != count || count % chips != 0) {
    Fail(ErrorCode::kInvalidArgument, "the program runs on ", std::max(count, chips),
         " NPUs, but has arguments for ", args.num_devices);
  }
  for (size_t index = 0; index < count; ++index) {
    CheckArguments(*loaded.compiled, args.argument_lists[index], args.num_args, *devices[index]);
  }
  // Replicas that never communicate are launches of their own.
  for (size_t first = 0; first < count; first += chips) {
    const std::exception_ptr failure = Launch(args, devices, first);
    for (size_t index = first; args.device_complete_events && index < first + chips; ++index) {
      args.device_complete_events[index] = new PJRT_Event{failure};
    }
  }
}

}  // namespace npu::plugin
