// PJRT_TopologyDescription: the chips of one target, which programs can be compiled for.
#ifndef PLUGIN_TOPOLOGY_H_
#define PLUGIN_TOPOLOGY_H_

#include <pjrt_c_api.h>

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/device_description.h"
#include "visa/native/generated/target.h"

struct PJRT_TopologyDescription {
  // The options are those that libnpu's Python hands to the framework.
  PJRT_TopologyDescription(const PJRT_NamedValue* options, size_t count);
  PJRT_TopologyDescription(const PJRT_TopologyDescription&) = delete;
  PJRT_TopologyDescription& operator=(const PJRT_TopologyDescription&) = delete;

  std::string version;
  std::string target;  // The chip, in a form that only Python reads.
  npu::Target chip;
  std::string driver;
  // Unless it is -1, each chip has a process of its own, and this is that of this chip.
  int own_chip;
  std::vector<PJRT_DeviceDescription*> descriptions;  // By id.

 private:
  std::deque<std::vector<int64_t>> coordinates_;  // The descriptions point at them.
  std::deque<PJRT_DeviceDescription> owned_descriptions_;
};

namespace npu::plugin {

inline constexpr std::string_view kPlatformName = "npu";

// JAX holds the GIL while another thread calls PJRT_Compile, which therefore cannot reach the
// compiler. So a first call only keeps the program, and fails. This compiles it, if there is one,
// and the next call gives the outcome.
bool CompileDeferred();

void BindTopology(PJRT_Api& api);

}  // namespace npu::plugin

#endif  // PLUGIN_TOPOLOGY_H_
