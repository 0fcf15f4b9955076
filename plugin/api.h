// The table of entry points, which frameworks get from `GetPjrtApi`.
#ifndef PLUGIN_API_H_
#define PLUGIN_API_H_

#include <cstdint>
#include <vector>

namespace npu::plugin {

// Says which StableHLO the compiler reads, so that frameworks serialise programs for it. That
// depends on the installed jaxlib, so Python calls this before a framework loads the plugin.
void SetStablehloVersion(std::vector<int64_t> version);

}  // namespace npu::plugin

#endif  // PLUGIN_API_H_
