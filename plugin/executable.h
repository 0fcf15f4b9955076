// PJRT_Executable: what frameworks ask about a compiled program.
#ifndef PLUGIN_EXECUTABLE_H_
#define PLUGIN_EXECUTABLE_H_

#include <pjrt_c_api.h>

#include <memory>

#include "plugin/compiled_program.h"

struct PJRT_Executable {
  std::shared_ptr<const npu::plugin::CompiledProgram> compiled;
};

namespace npu::plugin {

void BindExecutable(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_EXECUTABLE_H_
