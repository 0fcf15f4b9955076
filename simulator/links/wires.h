// The bandwidth of the links, which the transfers that cross them share.
#ifndef SIMULATOR_LINKS_WIRES_H_
#define SIMULATOR_LINKS_WIRES_H_

#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "driver/statistics.h"
#include "simulator/links/period.h"
#include "visa/native/generated/target.h"

namespace npu::links {

// A transfer holds its whole route at once, and moves at its equal share of the most crowded link.
// Each queue has at most one under way, so transfers go by the numbers of their queues.
class Wires {
 public:
  // Keeps up to `trace_events` events.
  Wires(const Target& target, Period period, int queues, int64_t trace_events);

  void Start(int queue, const std::vector<int>& route, int64_t bytes, uint32_t instruction,
             Cycle now);
  // When the next transfer ends, unless another starts first. kNever if there is none.
  Cycle next_event() const;
  // Ends that transfer, and returns its queue.
  int Step();

  // Moves what it has counted into `statistics`.
  void Report(Statistics& statistics);

 private:
  struct Transfer {
    std::vector<int> crossings;  // A wire comes once for each link that it stands for.
    std::vector<int> route;      // The same with no repeats.
    uint32_t instruction = 0;
    int64_t remaining = 0;  // At `since`. This and the rate are in fractions of a byte.
    int64_t rate = 0;
    Cycle since = 0;
    Cycle end = -1;  // Entries of `ends_` that differ are out of date.
  };

  struct Wire {
    std::vector<int> users;
    int64_t crossings = 0;
    Cycle counted_until = 0;
  };

  void Share(const std::vector<int>& route, Cycle now);

  const Topology topology_;
  const Period period_;
  const int all_wires_;
  const int64_t bandwidth_;
  const int64_t trace_events_;
  std::vector<Transfer> transfers_;
  std::vector<Wire> wires_;
  using End = std::pair<Cycle, int>;
  std::priority_queue<End, std::vector<End>, std::greater<>> ends_;

  std::vector<LinkWork> work_;
  std::vector<LinkEvent> trace_;
  int64_t dropped_events_ = 0;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_WIRES_H_
