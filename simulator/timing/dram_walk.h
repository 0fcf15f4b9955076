// Follows a transfer's addresses through an idle DRAM, a row at a time, to find its load.
#ifndef SIMULATOR_TIMING_DRAM_WALK_H_
#define SIMULATOR_TIMING_DRAM_WALK_H_

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "simulator/memory/footprint.h"
#include "simulator/timing/dram_part.h"

namespace npu::timing {

// Requests enter their channels' queues in order, so one full queue holds up all that follow. Once
// queued they are served in any order, so each bus, each bank and each channel's activates keep
// their own time.
class DramWalk {
 public:
  DramWalk(const DramPart& part, bool writes);

  // Takes the footprint's runs, `offset` bytes further on. Returns false once it has seen enough
  // of the transfer to stand for the rest, and then takes no more.
  bool Add(const Footprint& footprint, int64_t offset);

  // Of a transfer whose bursts have this many bytes in all.
  DramLoad Finish(int64_t bytes);

 private:
  static constexpr int kNone = -1;

  // Requests that leave a queue one burst's time apart.
  struct Train {
    bool operator>(const Train& other) const { return first > other.first; }

    DramTime first;
    int64_t bursts;
  };

  // Consecutive requests for one row.
  struct Visit {
    int64_t row;
    Train served;
    int previous;  // At its bank.
  };

  struct Channel {
    int place = kNone;  // In the load.
    int last_visit = kNone;
    int64_t queued = 0;
    std::priority_queue<Train, std::vector<Train>, std::greater<>> queue;
  };

  struct Bank {
    int place = kNone;
    int last_visit = kNone;
  };

  bool AddRuns(const Footprint::Axis* axes, int rank, int64_t begin, int64_t run);
  bool AddRun(int64_t begin, int64_t end);
  void AddVisit(int64_t row, int64_t bursts);
  const Visit* FindOpen(const Bank& bank, int64_t row) const;
  DramTime WaitForTurns(const Channel& channel, int64_t row, int64_t bursts) const;
  void Enqueue(Channel& channel, const Bank& bank);
  void WaitUntilAtMost(Channel& channel, int64_t queued);

  const DramPart& part_;
  DramLoad load_;
  std::vector<Channel> channels_;
  std::vector<Bank> banks_;
  std::vector<Visit> visits_;
  int64_t row_ = 0, bursts_in_row_ = 0;  // The visit that later runs may add to.
  int64_t steps_ = 0, bursts_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_DRAM_WALK_H_
