// PJRT_Memory: a chip's HBM, its L2 or its host's memory, as the frameworks name it.
#ifndef PLUGIN_MEMORY_H_
#define PLUGIN_MEMORY_H_

#include <pjrt_c_api.h>

#include <string>
#include <string_view>

#include "visa/native/generated/isa.h"

struct PJRT_Memory {
  PJRT_Device* device;
  npu::Space space;
  int id;
  std::string text;
};

namespace npu::plugin {

constexpr std::string_view MemoryKindOf(Space space) {
  return space == Space::kL2 ? "l2" : space == Space::kHost ? "pinned_host" : "device";
}

void BindMemory(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_MEMORY_H_
