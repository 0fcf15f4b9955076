// PJRT_LoadedExecutable: a compiled program, and the chips that it runs on.
#ifndef PLUGIN_LOADED_EXECUTABLE_H_
#define PLUGIN_LOADED_EXECUTABLE_H_

#include <pjrt_c_api.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "driver/system.h"
#include "plugin/compiled_program.h"

struct PJRT_LoadedExecutable {
  // Hands it to the driver at the first call, since many programs are compiled and never run.
  const npu::driver::LoadedProgram& Loaded(const PJRT_Device& device);

  const std::shared_ptr<const npu::plugin::CompiledProgram> compiled;
  const std::vector<PJRT_Device*> devices;  // Those of its chips that are this process's.
  const bool has_peers;                     // Whether other processes have the rest.
  std::atomic<bool> deleted = false;
  std::mutex mutex = {};
  std::optional<npu::driver::LoadedProgram> loaded = {};
};

namespace npu::plugin {

void BindLoadedExecutable(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_LOADED_EXECUTABLE_H_
