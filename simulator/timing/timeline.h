// When one engine was occupied, in bounded space however long the launch.
#ifndef SIMULATOR_TIMING_TIMELINE_H_
#define SIMULATOR_TIMING_TIMELINE_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "driver/statistics.h"

namespace npu::timing {

// Every instruction has a stretch to itself until there are too many. From then on, neighbours
// merge if together they last no longer than a grain, which grows with the launch.
class Timeline {
 public:
  static constexpr size_t kMaxStretches = 1024;

  // Stretches come in order, and do not overlap.
  void Add(const Stretch& stretch) {
    Append(stretch);
    if (stretches_.size() <= kMaxStretches) return;
    // Any two neighbours then span more than a grain, so about half of the room is freed.
    grain_ = 4 * stretch.end / kMaxStretches;
    for (const Stretch& each : Take()) Append(each);
  }

  std::vector<Stretch> Take() { return std::exchange(stretches_, {}); }

 private:
  void Append(const Stretch& stretch) {
    if (stretches_.empty() || stretch.end - stretches_.back().start > grain_) {
      stretches_.push_back(stretch);
    } else {
      stretches_.back().end = stretch.end;
      stretches_.back().occupied += stretch.occupied;
    }
  }

  std::vector<Stretch> stretches_;
  Cycle grain_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_TIMELINE_H_
