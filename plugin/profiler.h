// PJRT's profiler extension, through which `jax.profiler.trace` gets the device's timeline.
#ifndef PLUGIN_PROFILER_H_
#define PLUGIN_PROFILER_H_

#include <pjrt_c_api.h>

namespace npu::plugin {

void BindProfiler(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_PROFILER_H_
