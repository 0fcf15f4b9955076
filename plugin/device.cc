#include "plugin/device.h"

#include <utility>

#include "plugin/abi.h"
#include "plugin/error.h"

using npu::Concat, npu::Space;

PJRT_Device::PJRT_Device(PJRT_DeviceDescription& description, bool is_own,
                         std::shared_ptr<const npu::driver::System> system,
                         std::shared_ptr<npu::plugin::ProgramCache> copies)
    : id(description.id),
      is_own(is_own),
      description(description),
      system(std::move(system)),
      copies(std::move(copies)),
      target(this->system->target()),
      hbm{this, Space::kHbm, id, Concat("NpuHbm(id=", id, ")")},
      l2{this, Space::kL2, static_cast<int>(target.chips) + id, Concat("NpuL2(id=", id, ")")},
      host{this, Space::kHost, 2 * static_cast<int>(target.chips) + id,
           Concat("NpuHost(id=", id, ")")} {
  if (target.l2_bytes > 0) memories.push_back(&l2);
}

PJRT_Memory* PJRT_Device::MemoryOf(Space space) {
  return space == Space::kL2 ? &l2 : space == Space::kHost ? &host : &hbm;
}

std::shared_ptr<npu::driver::Buffer> PJRT_Device::Allocate(int64_t bytes, Space space) const {
  return std::make_shared<npu::driver::Buffer>(system, id, space, bytes);
}

namespace npu::plugin {
namespace {

void GetDescription(PJRT_Device_GetDescription_Args& args) {
  args.device_description = &args.device->description;
}

void IsAddressable(PJRT_Device_IsAddressable_Args& args) {
  args.is_addressable = args.device->is_own;
}

void LocalHardwareId(PJRT_Device_LocalHardwareId_Args& args) {
  args.local_hardware_id = args.device->description.id;
}

void AddressableMemories(PJRT_Device_AddressableMemories_Args& args) {
  Expose(args.device->memories, args.memories, args.num_memories);
}

void DefaultMemory(PJRT_Device_DefaultMemory_Args& args) { args.memory = &args.device->hbm; }

void GetMemoryStats(PJRT_Device_MemoryStats_Args& args) {
  const NpuMemoryStats stats = args.device->system->MemoryStatsOf(args.device->id);
  ClearFrom(args, args.bytes_in_use);
  args.bytes_in_use = stats.bytes_in_use;
  args.peak_bytes_in_use = stats.peak_bytes_in_use;
  args.peak_bytes_in_use_is_set = true;
  args.num_allocs = stats.allocations;
  args.num_allocs_is_set = true;
  args.largest_alloc_size = stats.largest_allocation;
  args.largest_alloc_size_is_set = true;
  args.bytes_limit = args.device->target.hbm_bytes;
  args.bytes_limit_is_set = true;
}

}  // namespace

void BindDevice(PJRT_Api& api) {
  api.PJRT_Device_GetDescription = Entry<GetDescription>;
  api.PJRT_Device_IsAddressable = Entry<IsAddressable>;
  api.PJRT_Device_LocalHardwareId = Entry<LocalHardwareId>;
  api.PJRT_Device_AddressableMemories = Entry<AddressableMemories>;
  api.PJRT_Device_DefaultMemory = Entry<DefaultMemory>;
  api.PJRT_Device_MemoryStats = Entry<GetMemoryStats>;
}

}  // namespace npu::plugin
