// The call to the compiler, which is the only way from PJRT into Python.
#ifndef PLUGIN_COMPILER_H_
#define PLUGIN_COMPILER_H_

#include <string>
#include <string_view>

namespace npu::plugin {

struct Compilation {
  std::string binary;
  std::string stablehlo;  // What the binary was compiled from, as the framework may read it.
  // Unless it is empty, the program is never run, and its results fail with this message.
  std::string failure = {};
};

// Takes the GIL. Python's exceptions become `Error`s.
Compilation CallCompiler(std::string_view code, std::string_view format, const std::string& target,
                         std::string_view serialized_options);

}  // namespace npu::plugin

#endif  // PLUGIN_COMPILER_H_
