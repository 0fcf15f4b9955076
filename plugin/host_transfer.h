// Host callbacks: the ends of `send` and `recv` that the framework supplies with a launch.
#ifndef PLUGIN_HOST_TRANSFER_H_
#define PLUGIN_HOST_TRANSFER_H_

#include <pjrt_c_api.h>

#include <cstddef>

#include "driver/launch_options.h"

namespace npu::plugin {

// Routes the launch's channels to the callbacks that `options` lists for its `device_index`th chip.
void ConnectHost(const PJRT_ExecuteOptions& options, size_t device_index, LaunchOptions& launch);

void BindCopyToDeviceStream(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_HOST_TRANSFER_H_
