// The timing model of a chip. docs/timing.md describes it.
//
// It sees only the records that cores emit, so its results cannot depend on how the host ran them.
#ifndef SIMULATOR_TIMING_CHIP_TIMER_H_
#define SIMULATOR_TIMING_CHIP_TIMER_H_

#include <vector>

#include "simulator/executable.h"
#include "simulator/launch_options.h"
#include "simulator/timing/core_timer.h"

namespace npu::timing {

class ChipTimer {
 public:
  ChipTimer(const Executable& executable, const LaunchOptions& options, Statistics& statistics);
  ChipTimer(const ChipTimer&) = delete;
  ChipTimer& operator=(const ChipTimer&) = delete;

  RecordQueue& RecordsOf(int core) { return cores_[core].records(); }

  // Consumes records until a core runs out of them, or all have reached a barrier or their end.
  void Advance();
  // A cycle that the launch is sure to reach.
  Cycle time() const { return LatestCore().time(); }

  // For when all have reached a barrier.
  void PassBarrier();
  // For when all have reached their end. Completes the statistics.
  void Finish();

 private:
  const CoreTimer& LatestCore() const;

  const Target& target_;
  Statistics& statistics_;
  Ledger ledger_;
  HbmChannel channel_;
  std::vector<CoreTimer> cores_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_CHIP_TIMER_H_
