// The driver whose chips are those of an `npu device`.
#ifndef DRIVER_SOCKET_CLIENT_H_
#define DRIVER_SOCKET_CLIENT_H_

#include <string_view>

#include "driver/npu_driver.h"

namespace npu::driver::socket {

// Its address is this, and then the socket's path.
inline constexpr std::string_view kScheme = "unix:";

const NpuDriver& Client();

}  // namespace npu::driver::socket

#endif  // DRIVER_SOCKET_CLIENT_H_
