// The parts of XLA's CompileOptionsProto that concern us.
#ifndef PLUGIN_COMPILE_OPTIONS_H_
#define PLUGIN_COMPILE_OPTIONS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace npu::plugin {

struct CompileOptions {
  // Throws kInvalidArgument if the message is malformed.
  explicit CompileOptions(std::string_view serialized);

  int64_t replicas = 1;
  int64_t partitions = 1;
  std::string device_assignment;    // Still serialised, as the framework asks for it back.
  std::vector<int64_t> device_ids;  // What it assigns: each replica's partitions in turn.
  // What the user passed as `compiler_options`.
  std::map<std::string, std::variant<bool, int64_t, std::string>> overrides;
};

}  // namespace npu::plugin

#endif  // PLUGIN_COMPILE_OPTIONS_H_
