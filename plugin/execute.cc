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

// Fills `results`. An interruption is returned and not thrown, because torch_xla would raise an
// error from Execute a second time.
std::exception_ptr Launch(const CompiledProgram& compiled, PJRT_Device& device,
                          PJRT_Buffer* const* buffers, const PJRT_ExecuteOptions& options,
                          PJRT_Buffer** results) {
  const std::vector<ArrayType>& types = compiled.outputs();
  const InterruptScope interrupt;
  LaunchOptions launch;
  launch.cancel = interrupt.flag();
  Recording::Prepare(launch);
  ConnectHost(options, /*device_index=*/0, launch);
  try {
    const std::vector<Argument> arguments = TakeArguments(compiled, buffers, options);
    Spool(compiled.executable(), arguments, launch);
    LaunchResult result = device.chip.Launch(compiled.executable(), arguments, launch);
    Recording::AddToAll(result.statistics);
    for (size_t i = 0; i < types.size(); ++i) {
      results[i] = new PJRT_Buffer(&device, types[i], std::move(result.outputs[i]));
    }
    return nullptr;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCancelled) throw;
    for (size_t i = 0; i < types.size(); ++i) {
      results[i] = new PJRT_Buffer(&device, types[i], std::current_exception());
    }
    return std::current_exception();
  }
}

}  // namespace

void Execute(PJRT_LoadedExecutable_Execute_Args& args) {
  const PJRT_LoadedExecutable& loaded = *args.executable;
  if (loaded.deleted) Fail(ErrorCode::kFailedPrecondition, "the executable has been deleted");
  if (args.num_devices != loaded.devices.size()) {
    Fail(ErrorCode::kInvalidArgument, "the program runs on ", loaded.devices.size(),
         " NPU, but has arguments for ", args.num_devices);
  }
  PJRT_Device& device = args.execute_device ? *args.execute_device : *loaded.devices.front();
  CheckArguments(*loaded.compiled, args.argument_lists[0], args.num_args, device);
  const std::exception_ptr failure =
      Launch(*loaded.compiled, device, args.argument_lists[0], *args.options, args.output_lists[0]);
  if (args.device_complete_events) args.device_complete_events[0] = new PJRT_Event{failure};
}

}  // namespace npu::plugin
