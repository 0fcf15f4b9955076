// When one engine was occupied, in bounded space however long the launch.
#ifndef SIMULATOR_TIMING_TIMELINE_H_
#define SIMULATOR_TIMING_TIMELINE_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "driver/statistics.h"

namespace npu::timing {

// Every instruction has an interval to itself until there are too many. From then on, neighbours
// merge if together they last no longer than a grain, which grows with the launch.
class Timeline {
 public:
  static constexpr size_t kMaxIntervals = 1024;

  // Intervals come in order, and do not overlap.
  void Add(const BusyInterval& interval) {
    Append(interval);
    if (intervals_.size() <= kMaxIntervals) return;
    // Any two neighbours then span more than a grain, so about half of the room is freed.
    grain_ = 4 * interval.end / kMaxIntervals;
    for (const BusyInterval& each : Take()) Append(each);
  }

  std::vector<BusyInterval> Take() { return std::exchange(intervals_, {}); }

 private:
  void Append(const BusyInterval& interval) {
    if (intervals_.empty() || interval.end - intervals_.back().start > grain_) {
      intervals_.push_back(interval);
    } else {
      intervals_.back().end = interval.end;
      intervals_.back().occupied += interval.occupied;
    }
  }

  std::vector<BusyInterval> intervals_;
  Cycle grain_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_TIMELINE_H_
