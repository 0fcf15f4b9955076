// One launch on several chips, and the network between them.
#ifndef SIMULATOR_MACHINE_CLUSTER_H_
#define SIMULATOR_MACHINE_CLUSTER_H_

#include <deque>
#include <vector>

#include "simulator/links/network.h"
#include "simulator/machine/chip.h"

namespace npu {

// The chips keep one clock. Those whose timing needs records run a round, together on the pool;
// when none does, time moves to the next event in any HBM or link. No event left means that all
// have halted, or a deadlock.
class Cluster final : private links::Endpoints {
 public:
  // Chips that keep in step are slow to simulate, as they crowd each other out of the host's
  // caches. So while no link is in use, each may run ahead alone up to its next link instruction.
  // That gives the same cycles unless a put arrives in a chip's past, and then Run throws
  // Overtaken. Compiled code seldom does that, because it waits for the receiver's signal.
  enum class Pace { kInStep, kAhead };
  struct Overtaken {};

  // There are buffers and options for each chip of the period. Only the options' host callbacks may
  // differ.
  Cluster(const Executable& executable, links::Period period,
          std::vector<std::vector<Memory>> buffers, std::vector<LaunchOptions> options,
          bool timing_only, Pace pace);

  // Returns the statistics of the chip that ends last, with the links and the trace of all.
  Statistics Run();
  // For when that has thrown: the trace so far.
  Statistics Abandon();

 private:
  void Access(int chip, const links::Command& put, bool writes, Cycle start, Cycle min_cycles,
              int ticket) override;
  void Land(int sender, const links::Command& put) override;
  void Wake(int chip, int core) override;

  void Enqueue(int chip);
  void RunRounds();
  void RunAhead(int chip);
  // Returns false if there is none.
  bool TakeNextEvents();
  void CheckForDeadlock() const;
  Statistics Merge(std::vector<Statistics> chips, size_t reported);

  const Program& program_;
  const links::Period period_;
  const Pace pace_;
  std::vector<LaunchOptions> options_;
  links::Network network_;
  std::deque<Chip> chips_;

  std::vector<Cycle> next_events_;  // Of each chip's HBM, unless it is queued.
  std::vector<int> queued_;         // The chips whose cores may be able to go on.
  std::vector<bool> is_queued_;
  bool puts_have_begun_ = false;  // Since the network was last idle.
  std::vector<int> running_;
  std::vector<Core*> busy_;
};

}  // namespace npu

#endif  // SIMULATOR_MACHINE_CLUSTER_H_
