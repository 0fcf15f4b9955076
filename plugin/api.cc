#include "plugin/api.h"

#include <pjrt_c_api.h>

#include <mutex>
#include <utility>

#include "plugin/abi.h"
#include "plugin/buffer.h"
#include "plugin/client.h"
#include "plugin/device.h"
#include "plugin/device_description.h"
#include "plugin/error.h"
#include "plugin/event.h"
#include "plugin/executable.h"
#include "plugin/host_transfer.h"
#include "plugin/layouts_extension.h"
#include "plugin/loaded_executable.h"
#include "plugin/memory.h"
#include "plugin/profiler.h"
#include "plugin/topology.h"

namespace npu::plugin {
namespace {

// The version whose every slot is filled here, even if the header is newer.
constexpr int kMinorVersion = 81;
constexpr size_t kTableSize = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_LoadedExecutable_GetDeviceAssignment);
static_assert(PJRT_API_MAJOR == 0 && PJRT_API_MINOR >= kMinorVersion);

// Lent to frameworks for the life of the process.
auto& stablehlo_version = *new std::vector<int64_t>;
auto& attributes = *new std::vector<PJRT_NamedValue>;

void Initialize(PJRT_Plugin_Initialize_Args&) {}

void Attributes(PJRT_Plugin_Attributes_Args& args) {
  Expose(attributes, args.attributes, args.num_attributes);
}

PJRT_Error* Unimplemented(const char* name) noexcept {
  try {
    Fail(ErrorCode::kUnimplemented, "the NPU does not support ", name);
  } catch (...) {
    return CurrentError();
  }
}

void BindUnimplemented(PJRT_Api& api) {
#define NPU_STUB(name) api.name = [](name##_Args*) { return Unimplemented(#name); }
  NPU_STUB(PJRT_Client_TopologyDescription);
  NPU_STUB(PJRT_Client_CreateViewOfDeviceBuffer);
  NPU_STUB(PJRT_Client_CreateBuffersForAsyncHostToDevice);
  NPU_STUB(PJRT_Client_CreateAliasBuffer);
  NPU_STUB(PJRT_Client_FulfillAliasBuffer);
  NPU_STUB(PJRT_Client_DmaMap);
  NPU_STUB(PJRT_Client_DmaUnmap);
  NPU_STUB(PJRT_Client_UpdateGlobalProcessInfo);
  NPU_STUB(PJRT_Buffer_GetMemoryLayout);
  NPU_STUB(PJRT_ExecuteContext_Create);
  NPU_STUB(PJRT_ExecuteContext_Destroy);
  NPU_STUB(PJRT_TopologyDescription_Deserialize);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_Destroy);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_TransferData);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_Device);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_BufferCount);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_BufferSize);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_SetBufferError);
  NPU_STUB(PJRT_AsyncHostToDeviceTransferManager_AddMetadata);
#undef NPU_STUB
}

PJRT_Api MakeApi() {
  PJRT_Api api{};
  api.struct_size = kTableSize;
  api.pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, nullptr, PJRT_API_MAJOR, kMinorVersion};
  api.PJRT_Plugin_Initialize = Entry<Initialize>;
  api.PJRT_Plugin_Attributes = Entry<Attributes>;
  for (const auto bind :
       {BindUnimplemented, BindError, BindEvent, BindClient, BindDevice, BindDeviceDescription,
        BindMemory, BindBuffer, BindExecutable, BindLoadedExecutable, BindCopyToDeviceStream,
        BindProfiler, BindLayouts, BindTopology}) {
    bind(api);
  }
  return api;
}

}  // namespace

void SetStablehloVersion(std::vector<int64_t> version) {
  static std::once_flag once;
  std::call_once(once, [&] {
    stablehlo_version = std::move(version);
    attributes = {NamedList("stablehlo_current_version", stablehlo_version)};
  });
}

}  // namespace npu::plugin

extern "C" [[gnu::visibility("default")]] const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api api = npu::plugin::MakeApi();
  return &api;
}
