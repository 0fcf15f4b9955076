#include "plugin/client.h"

#include <memory>
#include <numeric>

#include "plugin/abi.h"
#include "plugin/error.h"

PJRT_Client::PJRT_Client(const PJRT_NamedValue* options, size_t count) : topology(options, count) {
  const auto system = std::make_shared<const npu::driver::System>(topology.driver, topology.chip);
  const auto copies = std::make_shared<npu::plugin::ProgramCache>(system);
  for (PJRT_DeviceDescription* description : topology.descriptions) {
    const bool is_own = topology.own_chip < 0 || topology.own_chip == description->id;
    PJRT_Device& device = owned_devices_.emplace_back(*description, is_own, system, copies);
    devices.push_back(&device);
    if (!is_own) continue;
    own_devices.push_back(&device);
    own_memories.insert(own_memories.end(), device.memories.begin(), device.memories.end());
  }
}

namespace npu::plugin {
namespace {

void Create(PJRT_Client_Create_Args& args) {
  args.client = new PJRT_Client(args.create_options, args.num_options);
}

void Destroy(PJRT_Client_Destroy_Args& args) { delete args.client; }

void PlatformName(PJRT_Client_PlatformName_Args& args) {
  Expose(kPlatformName, args.platform_name, args.platform_name_size);
}

void PlatformVersion(PJRT_Client_PlatformVersion_Args& args) {
  Expose(args.client->topology.version, args.platform_version, args.platform_version_size);
}

void ProcessIndex(PJRT_Client_ProcessIndex_Args& args) {
  args.process_index = args.client->own_devices.front()->description.process;
}

void Devices(PJRT_Client_Devices_Args& args) {
  Expose(args.client->devices, args.devices, args.num_devices);
}

void AddressableDevices(PJRT_Client_AddressableDevices_Args& args) {
  Expose(args.client->own_devices, args.addressable_devices, args.num_addressable_devices);
}

void AddressableMemories(PJRT_Client_AddressableMemories_Args& args) {
  Expose(args.client->own_memories, args.addressable_memories, args.num_addressable_memories);
}

void LookupDevice(PJRT_Client_LookupDevice_Args& args) {
  args.device = FindDevice(*args.client, args.id);
}

void LookupAddressableDevice(PJRT_Client_LookupAddressableDevice_Args& args) {
  args.addressable_device = FindDevice(*args.client, args.local_hardware_id);
}

void DefaultDeviceAssignment(PJRT_Client_DefaultDeviceAssignment_Args& args) {
  const size_t count = static_cast<size_t>(args.num_replicas) * args.num_partitions;
  if (count > args.client->devices.size() || count > args.default_assignment_size) {
    Fail(ErrorCode::kInvalidArgument, "cannot assign ", count, " NPUs out of ",
         args.client->devices.size());
  }
  std::iota(args.default_assignment, args.default_assignment + count, 0);
}

}  // namespace

PJRT_Device* FindDevice(const PJRT_Client& client, int64_t id) {
  if (id < 0 || static_cast<size_t>(id) >= client.devices.size()) {
    Fail(ErrorCode::kInvalidArgument, "there is no NPU with id ", id);
  }
  return client.devices[id];
}

void BindClient(PJRT_Api& api) {
  api.PJRT_Client_Create = Entry<Create>;
  api.PJRT_Client_Destroy = Entry<Destroy>;
  api.PJRT_Client_PlatformName = Entry<PlatformName>;
  api.PJRT_Client_PlatformVersion = Entry<PlatformVersion>;
  api.PJRT_Client_ProcessIndex = Entry<ProcessIndex>;
  api.PJRT_Client_Devices = Entry<Devices>;
  api.PJRT_Client_AddressableDevices = Entry<AddressableDevices>;
  api.PJRT_Client_AddressableMemories = Entry<AddressableMemories>;
  api.PJRT_Client_LookupDevice = Entry<LookupDevice>;
  api.PJRT_Client_LookupAddressableDevice = Entry<LookupAddressableDevice>;
  api.PJRT_Client_DefaultDeviceAssignment = Entry<DefaultDeviceAssignment>;
}

}  // namespace npu::plugin
