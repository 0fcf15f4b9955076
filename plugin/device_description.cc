#include "plugin/device_description.h"

#include "plugin/abi.h"
#include "plugin/error.h"

namespace npu::plugin {
namespace {

void Id(PJRT_DeviceDescription_Id_Args& args) { args.id = args.device_description->id; }

void ProcessIndex(PJRT_DeviceDescription_ProcessIndex_Args& args) {
  args.process_index = args.device_description->process;
}

void Attributes(PJRT_DeviceDescription_Attributes_Args& args) {
  Expose(args.device_description->attributes, args.attributes, args.num_attributes);
}

void Kind(PJRT_DeviceDescription_Kind_Args& args) {
  Expose(args.device_description->kind, args.device_kind, args.device_kind_size);
}

// JAX shows this one for str(device), and the next for repr(device).
void DebugString(PJRT_DeviceDescription_DebugString_Args& args) {
  Expose(args.device_description->short_text, args.debug_string, args.debug_string_size);
}

void ToString(PJRT_DeviceDescription_ToString_Args& args) {
  Expose(args.device_description->long_text, args.to_string, args.to_string_size);
}

}  // namespace

void BindDeviceDescription(PJRT_Api& api) {
  api.PJRT_DeviceDescription_Id = Entry<Id>;
  api.PJRT_DeviceDescription_ProcessIndex = Entry<ProcessIndex>;
  api.PJRT_DeviceDescription_Attributes = Entry<Attributes>;
  api.PJRT_DeviceDescription_Kind = Entry<Kind>;
  api.PJRT_DeviceDescription_DebugString = Entry<DebugString>;
  api.PJRT_DeviceDescription_ToString = Entry<ToString>;
}

}  // namespace npu::plugin
