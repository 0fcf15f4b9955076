// PJRT_Memory: a chip's HBM, as the frameworks name it.
#ifndef PLUGIN_MEMORY_H_
#define PLUGIN_MEMORY_H_

#include <pjrt_c_api.h>

#include <string>
#include <string_view>

struct PJRT_Memory {
  PJRT_Device* device;
  int id;
  std::string text;
};

namespace npu::plugin {

inline constexpr std::string_view kMemoryKind = "device";

void BindMemory(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_MEMORY_H_
