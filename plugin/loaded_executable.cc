#include "plugin/loaded_executable.h"

#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "plugin/abi.h"
#include "plugin/client.h"
#include "plugin/compiler.h"
#include "plugin/error.h"
#include "plugin/executable.h"
#include "plugin/execute.h"

struct PJRT_DeviceAssignmentSerialized {
  std::string bytes;
};

const npu::driver::LoadedProgram& PJRT_LoadedExecutable::Loaded(const PJRT_Device& device) {
  const std::lock_guard lock(mutex);
  if (!loaded) loaded.emplace(device.system, compiled->shared_program());
  return *loaded;
}

namespace npu::plugin {
namespace {

PJRT_LoadedExecutable* Load(const PJRT_Client& client,
                            std::shared_ptr<const CompiledProgram> compiled) {
  const CompileOptions& options = compiled->options();
  std::vector<int64_t> ids = options.device_ids;
  if (ids.empty()) {
    ids.resize(compiled->program().target.chips);
    std::iota(ids.begin(), ids.end(), 0);
  }
  std::vector<PJRT_Device*> devices;
  for (const int64_t id : ids) {
    if (PJRT_Device* device = FindDevice(client, id); device->is_own) devices.push_back(device);
  }
  const bool has_peers = devices.size() < ids.size();
  return new PJRT_LoadedExecutable{std::move(compiled), std::move(devices), has_peers};
}

void Compile(PJRT_Client_Compile_Args& args) {
  const PJRT_Program& program = *args.program;
  const std::string& target = args.client->topology.target;
  const std::string options(args.compile_options, args.compile_options_size);
  Compilation compilation = CallCompiler({program.code, program.code_size},
                                         {program.format, program.format_size}, target, options);
  args.executable = Load(*args.client, std::make_shared<const CompiledProgram>(
                                           std::move(compilation), target, options));
}

void DeserializeAndLoad(PJRT_Executable_DeserializeAndLoad_Args& args) {
  std::string_view options;
  if (Has(args, args.overridden_serialized_compile_options_size)) {
    options = {args.overridden_serialized_compile_options,
               args.overridden_serialized_compile_options_size};
  }
  const auto compiled =
      CompiledProgram::Deserialize({args.serialized_executable, args.serialized_executable_size},
                                   args.client->topology.target, options);
  args.loaded_executable = Load(*args.client, compiled);
}

void Destroy(PJRT_LoadedExecutable_Destroy_Args& args) { delete args.executable; }

// A program holds no HBM between launches, so there is nothing to release early.
void Delete(PJRT_LoadedExecutable_Delete_Args& args) { args.executable->deleted = true; }

void IsDeleted(PJRT_LoadedExecutable_IsDeleted_Args& args) {
  args.is_deleted = args.executable->deleted;
}

void GetExecutable(PJRT_LoadedExecutable_GetExecutable_Args& args) {
  args.executable = new PJRT_Executable{args.loaded_executable->compiled};
}

void AddressableDevices(PJRT_LoadedExecutable_AddressableDevices_Args& args) {
  Expose(args.executable->devices, args.addressable_devices, args.num_addressable_devices);
}

void GetDeviceAssignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args& args) {
  args.serialized_device_assignment =
      new PJRT_DeviceAssignmentSerialized{args.executable->compiled->options().device_assignment};
  args.serialized_device_assignment_deleter = [](PJRT_DeviceAssignmentSerialized* owned) {
    delete owned;
  };
  Expose(args.serialized_device_assignment->bytes, args.serialized_bytes,
         args.serialized_bytes_size);
}

void Fingerprint(PJRT_LoadedExecutable_Fingerprint_Args& args) {
  Expose(args.executable->compiled->fingerprint(), args.executable_fingerprint,
         args.executable_fingerprint_size);
}

}  // namespace

void BindLoadedExecutable(PJRT_Api& api) {
  api.PJRT_Client_Compile = Entry<Compile>;
  api.PJRT_Executable_DeserializeAndLoad = Entry<DeserializeAndLoad>;
  api.PJRT_LoadedExecutable_Destroy = Entry<Destroy>;
  api.PJRT_LoadedExecutable_Delete = Entry<Delete>;
  api.PJRT_LoadedExecutable_IsDeleted = Entry<IsDeleted>;
  api.PJRT_LoadedExecutable_GetExecutable = Entry<GetExecutable>;
  api.PJRT_LoadedExecutable_AddressableDevices = Entry<AddressableDevices>;
  api.PJRT_LoadedExecutable_GetDeviceAssignment = Entry<GetDeviceAssignment>;
  api.PJRT_LoadedExecutable_Fingerprint = Entry<Fingerprint>;
  api.PJRT_LoadedExecutable_Execute = Entry<Execute>;
}

}  // namespace npu::plugin
