// Recorded launches as an XSpace, the protocol buffer in which XLA's profiler keeps timelines.
#ifndef PLUGIN_PROFILER_XSPACE_H_
#define PLUGIN_PROFILER_XSPACE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "plugin/recording.h"

namespace npu::plugin {

// One plane, with a line for the launches, one for transfers, and one for each engine of each core.
// Launches lie end to end in simulated time, from `start_ns`. If there were none, there is no
// plane.
std::string SerializeXSpace(const std::vector<Recording::Entry>& launches,
                            const std::vector<Transfer>& transfers, int64_t start_ns);

}  // namespace npu::plugin

#endif  // PLUGIN_PROFILER_XSPACE_H_
