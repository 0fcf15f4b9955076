// The bandwidth of HBM, of L2 or of the link to the host, which a chip's transfers share.
#ifndef SIMULATOR_TIMING_BANDWIDTH_H_
#define SIMULATOR_TIMING_BANDWIDTH_H_

#include <cstdint>
#include <vector>

#include "driver/statistics.h"
#include "visa/native/generated/isa.h"
#include "visa/native/target_rates.h"

namespace npu::timing {

// Transfers that are moving data get equal shares, and what one cannot use goes to the others.
// Shares change only when a transfer starts or ends, so time jumps from one such event to the next.
class Bandwidth {
 public:
  struct Port {
    int number;  // A core's, a job's, or for the link unit the network's ticket.
    Unit unit;
    bool is_job = false;
  };

  explicit Bandwidth(int64_t parts_per_cycle) : parts_per_cycle_(parts_per_cycle) {}

  // How long these bytes take with the memory to themselves.
  Cycle CyclesAlone(int64_t bytes) const {
    return CeilDiv(bytes * kPartsPerByte, parts_per_cycle_);
  }

  // Adds a transfer, which its queue cannot move in fewer than `min_cycles`. It must not start
  // before the last event.
  void Submit(Port port, Cycle start, int64_t bytes, Cycle min_cycles);

  // No transfer ends before this. Submitting more can only delay those that are here.
  Cycle next_event() const { return next_event_; }

  // Moves to the next event, and calls finish(Port, Cycle) for each transfer that ends there.
  template <typename Finish>
  void Step(Finish finish) {
    MoveData();
    for (const Port port : finished_) finish(port, now_);
    Share();
  }

 private:
  struct Flow {
    Port port;
    Cycle start;
    int64_t remaining;  // This and the rates are in fractions of a byte.
    int64_t max_rate;
    int64_t rate;
  };

  void MoveData();
  void Share();

  const int64_t parts_per_cycle_;
  Cycle now_ = 0;
  Cycle next_event_ = kNever;
  std::vector<Flow> flows_;  // By ascending `max_rate`.
  std::vector<Port> finished_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_BANDWIDTH_H_
