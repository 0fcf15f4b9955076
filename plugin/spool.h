// Writes each launch's binary and inputs to a folder, for `npu profile --save`.
//
// Launches never touch Python, so these files are raw, and python/libnpu/cli/_replays.py packs
// them. Launch number N, counting from 1, leaves:
//
//   N.npu     its binary, which is a hard link if the program has been launched before
//   N.host    all that it received from the host, if it made any host transfer
//   N.inputs  its arguments' bytes, end to end, and each argument's for every chip in turn
//
// N.inputs marks the launch as whole, and N.host then grows by a reply at a time. The others take
// their names only once written. A write that fails takes all three away, and fails the launch.
#ifndef PLUGIN_SPOOL_H_
#define PLUGIN_SPOOL_H_

#include <memory>
#include <string>
#include <vector>

#include "driver/system.h"

namespace npu::plugin {

// An empty name stops the spooling.
void SpoolLaunchesTo(std::string folder);

// For before the launch, so that one which traps is kept too. Wraps the options' host callbacks.
void Spool(const std::shared_ptr<const Program>& program, std::vector<driver::ChipLaunch>& chips);

}  // namespace npu::plugin

#endif  // PLUGIN_SPOOL_H_
