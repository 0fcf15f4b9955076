// One launch, from PJRT's buffers to PJRT's buffers.
#ifndef PLUGIN_EXECUTE_H_
#define PLUGIN_EXECUTE_H_

#include <pjrt_c_api.h>

namespace npu::plugin {

// Synchronous. It must never take the GIL, which torch_xla may hold while it waits for the launch.
void Execute(PJRT_LoadedExecutable_Execute_Args& args);

}  // namespace npu::plugin

#endif  // PLUGIN_EXECUTE_H_
