// One launch, from PJRT's buffers to PJRT's buffers.
#ifndef PLUGIN_EXECUTE_H_
#define PLUGIN_EXECUTE_H_

#include <pjrt_c_api.h>

#include <cstdint>

namespace npu::plugin {

// Synchronous. It must never take the GIL, which torch_xla may hold while it waits for the launch.
void Execute(PJRT_LoadedExecutable_Execute_Args& args);

// For `npu profile --max-cycles`: every later launch fails if it takes longer.
void LimitLaunchesTo(int64_t cycles);

}  // namespace npu::plugin

#endif  // PLUGIN_EXECUTE_H_
