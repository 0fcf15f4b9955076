// One launch on one chip: its cores, their timing, and the barriers at which they meet.
#ifndef SIMULATOR_MACHINE_CHIP_H_
#define SIMULATOR_MACHINE_CHIP_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "driver/statistics.h"
#include "simulator/executable.h"
#include "simulator/links/command.h"
#include "simulator/machine/core.h"
#include "simulator/machine/launch_state.h"
#include "simulator/machine/thread_pool.h"
#include "simulator/timing/chip_timer.h"

namespace npu {

// A launch goes in rounds. In each, every core runs until it must wait or has done a fixed amount,
// and then the timing model catches up. Where rounds end does not depend on the host's threads, so
// neither does the trace, nor which of several traps is reported.
class Chip {
 public:
  // `buffers` follows the program's list.
  Chip(const Executable& executable, std::vector<Memory> buffers, const LaunchOptions& options,
       bool timing_only, int number = 0, links::Network* network = nullptr);
  Chip(const Chip&) = delete;
  Chip& operator=(const Chip&) = delete;

  // Returns false once every core has halted.
  bool RunRound();
  // For when they have. The launch lasts at least until `min_end`.
  Statistics Finish(Cycle min_end = 0);
  // For when the launch has failed: times what had been issued, so that the trace is complete.
  Statistics Abandon();

  // A round in parts, for a cluster, which moves time on itself. StartRound does what is brief, and
  // adds the cores that have more to do to `busy`. RunOnPool takes those of any chips.
  void StartRound(std::vector<Core*>& busy);
  void RunOnPool(const std::vector<Core*>& busy) const;
  void EndRound();
  // Times what can be timed before the next event. Returns whether that needs another round.
  bool CatchUp();
  // When a put lands, its sender checks it if asked to, and its receiver writes it.
  void CheckSent(const links::Command& put);
  void Land(const links::Payload& payload);

  // For when no core can go on. Throws if one waits at a multicast.
  void CheckMulticasts() const;

  const Limits& limits() const { return launch_.limits; }
  timing::ChipTimer& timer() { return timer_; }
  const Statistics& statistics() const { return statistics_; }

 private:
  void CheckForTraps() const;
  void ServeHost();
  void TransferWithHost(const Core& core);
  void CheckTime() const { launch_.limits.CheckTime(timer_.time()); }
  // Resumes the cores whose barrier has been released.
  void PassBarrier();
  // For when no core can go on. Throws unless all have halted, with no race.
  void CheckEnd();

  LaunchState launch_;
  ThreadPool* pool_ = nullptr;  // Null if the cores must take turns.
  Statistics statistics_;
  timing::ChipTimer timer_;
  std::vector<Core> cores_;
  std::vector<Core*> busy_;  // Those that have much to do in this round.
  bool has_halted_ = false;
  std::map<std::pair<uint32_t, int64_t>, HostTransfer> host_transfers_;
};

}  // namespace npu

#endif  // SIMULATOR_MACHINE_CHIP_H_
