// The timing model of a chip. docs/timing.md describes it.
//
// It sees only the records that cores emit, so its results cannot depend on how the host ran them.
#ifndef SIMULATOR_TIMING_CHIP_TIMER_H_
#define SIMULATOR_TIMING_CHIP_TIMER_H_

#include <optional>
#include <string>
#include <vector>

#include "driver/launch_options.h"
#include "simulator/executable.h"
#include "simulator/links/command.h"
#include "simulator/timing/core_timer.h"

namespace npu::timing {

class ChipTimer {
 public:
  ChipTimer(const Executable& executable, const LaunchOptions& options, Statistics& statistics,
            int chip, links::Network* network);
  ChipTimer(const ChipTimer&) = delete;
  ChipTimer& operator=(const ChipTimer&) = delete;

  RecordQueue& RecordsOf(int core) { return cores_[core].records(); }

  // Consumes records until a core runs out of them. Returns false if none can go on instead.
  bool Advance();
  // A cycle that the launch is sure to reach.
  Cycle time() const { return LatestCore().time(); }

  // The parts of Advance, for a chip that keeps time with others. The first returns whether a core
  // has run out of records. If none has, the second may move to the next event in the fabric.
  bool AdvanceCores();
  void Step();
  Cycle next_event() const { return fabric_.next_event(); }
  Cycle last_event() const { return fabric_.last_event(); }
  // Whether a core has ended, and every other has too or waits for it at a barrier.
  bool HasEnded() const;
  // For when none can go on: why, if the cause is a multicast.
  std::optional<std::string> DescribeWaiting() const { return fabric_.DescribeWaiting(); }
  int64_t barriers_released() const { return barriers_released_; }

  // As links::Endpoints describes them.
  void Access(const links::Command& put, bool writes, Cycle start, Cycle min_cycles, int ticket);
  void Wake(int core) { cores_[core].Wake(); }

  // For when all have reached their end. Completes the statistics, of a launch that lasts at least
  // until `min_end`.
  void Finish(Cycle min_end);

 private:
  const CoreTimer& LatestCore() const;
  // Returns false unless it is known when every core arrives.
  bool ReleaseBarrier();

  const Target& target_;
  Statistics& statistics_;
  links::Network* const network_;
  Ledger ledger_;
  Fabric fabric_;
  std::vector<CoreTimer> cores_;
  int64_t barriers_released_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_CHIP_TIMER_H_
