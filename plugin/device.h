// PJRT_Device: one chip.
#ifndef PLUGIN_DEVICE_H_
#define PLUGIN_DEVICE_H_

#include <pjrt_c_api.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "driver/system.h"
#include "plugin/device_description.h"
#include "plugin/memory.h"
#include "plugin/program_cache.h"

struct PJRT_Device {
  PJRT_Device(PJRT_DeviceDescription& description, bool is_own,
              std::shared_ptr<const npu::driver::System> system,
              std::shared_ptr<npu::plugin::ProgramCache> copies);
  PJRT_Device(const PJRT_Device&) = delete;
  PJRT_Device& operator=(const PJRT_Device&) = delete;

  PJRT_Memory* MemoryOf(npu::Space space);
  std::shared_ptr<npu::driver::Buffer> Allocate(int64_t bytes, npu::Space space) const;

  const int id;
  const bool is_own;  // Or else it is another process's.
  PJRT_DeviceDescription& description;
  // These three are the client's.
  const std::shared_ptr<const npu::driver::System> system;
  const std::shared_ptr<npu::plugin::ProgramCache> copies;
  const npu::Target& target;
  PJRT_Memory hbm;
  PJRT_Memory l2;
  PJRT_Memory host;
  std::vector<PJRT_Memory*> memories = {&hbm, &host};  // Those that the chip has.
};

namespace npu::plugin {

void BindDevice(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_DEVICE_H_
