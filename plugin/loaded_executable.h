// PJRT_LoadedExecutable: a compiled program, and the chips that it runs on.
#ifndef PLUGIN_LOADED_EXECUTABLE_H_
#define PLUGIN_LOADED_EXECUTABLE_H_

#include <pjrt_c_api.h>

#include <atomic>
#include <memory>
#include <vector>

#include "plugin/compiled_program.h"

struct PJRT_LoadedExecutable {
  const std::shared_ptr<const npu::plugin::CompiledProgram> compiled;
  const std::vector<PJRT_Device*> devices;
  std::atomic<bool> deleted = false;
};

namespace npu::plugin {

void BindLoadedExecutable(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_LOADED_EXECUTABLE_H_
