// PJRT_DeviceDescription: what a chip is called.
#ifndef PLUGIN_DEVICE_DESCRIPTION_H_
#define PLUGIN_DEVICE_DESCRIPTION_H_

#include <pjrt_c_api.h>

#include <string>
#include <vector>

struct PJRT_DeviceDescription {
  int id;
  int process;
  std::string kind;
  std::string short_text;
  std::string long_text;
  std::vector<PJRT_NamedValue> attributes;
};

namespace npu::plugin {

void BindDeviceDescription(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_DEVICE_DESCRIPTION_H_
