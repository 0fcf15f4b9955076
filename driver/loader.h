// Finds the driver that NPU_DRIVER's value names.
#ifndef DRIVER_LOADER_H_
#define DRIVER_LOADER_H_

#include <string>

#include "driver/npu_driver.h"

namespace npu::driver {

// "" is the simulator, "unix:PATH" a server's socket, and anything else a library. Throws
// kFailedPrecondition if it cannot be loaded, is too new, or lacks a function.
const NpuDriver& LoadDriver(const std::string& address);

}  // namespace npu::driver

#endif  // DRIVER_LOADER_H_
