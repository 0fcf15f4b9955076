#include "driver/loader.h"

#include <dlfcn.h>

#include "driver/simulator.h"
#include "driver/socket/client.h"
#include "visa/native/error.h"

namespace npu::driver {
namespace {

template <typename... Parts>
[[noreturn]] void Refuse(const std::string& address, const Parts&... parts) {
  Fail(ErrorCode::kFailedPrecondition, "the driver ", address, " ", parts...);
}

void Check(const NpuDriver* driver, const std::string& address) {
  if (driver == nullptr || !NPU_HAS(NpuDriver, driver, version) || driver->version < 1) {
    Refuse(address, "gives no table of functions");
  }
  if (driver->version > NPU_DRIVER_VERSION) {
    Refuse(address, "is too new: it has version ", driver->version,
           " of the interface, and this libnpu has ", NPU_DRIVER_VERSION, "; upgrade libnpu");
  }
#define NPU_REQUIRE(field) \
  if (!NPU_HAS(NpuDriver, driver, field) || !driver->field) Refuse(address, "has no `" #field "`")
  NPU_REQUIRE(name);
  NPU_REQUIRE(last_error);
  NPU_REQUIRE(open);
  NPU_REQUIRE(close);
  NPU_REQUIRE(target);
  NPU_REQUIRE(allocate);
  NPU_REQUIRE(release);
  NPU_REQUIRE(write);
  NPU_REQUIRE(read);
  NPU_REQUIRE(load);
  NPU_REQUIRE(unload);
  NPU_REQUIRE(launch);
  NPU_REQUIRE(wait);
  NPU_REQUIRE(cancel);
  NPU_REQUIRE(finish);
#undef NPU_REQUIRE
}

}  // namespace

const NpuDriver& LoadDriver(const std::string& address) {
  if (address.empty()) return Simulator();
  if (address.rfind(socket::kScheme, 0) == 0) return socket::Client();
  // It is never unloaded, since buffers may be freed while the process exits.
  void* library = dlopen(address.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) Refuse(address, "cannot be loaded: ", dlerror());
  const auto entry = reinterpret_cast<decltype(&npu_driver)>(dlsym(library, "npu_driver"));
  if (entry == nullptr) Refuse(address, "does not export npu_driver");
  const NpuDriver* driver = entry(&Simulator());
  Check(driver, address);
  return *driver;
}

}  // namespace npu::driver
