// The channels and banks of a chip's DRAM, as its transfers find them and leave them.
#ifndef SIMULATOR_TIMING_DRAM_H_
#define SIMULATOR_TIMING_DRAM_H_

#include <array>
#include <cstdint>
#include <vector>

#include "driver/statistics.h"
#include "simulator/timing/dram_part.h"

namespace npu::timing {

// Each bus and bank serves transfers in the order that they start. That says how much time they
// take together, but would have a short one wait for all of a long one. So a transfer is charged
// for the time that it adds, and the transfers share the bandwidth as they do without structure.
class Dram {
 public:
  struct Charge {
    int64_t bytes;     // What the memory could have moved in the time that the transfer adds.
    Cycle min_cycles;  // From its start, with the memory to itself.
    DramTime busy;     // What it adds to the time for which the memory is the limit.
  };

  explicit Dram(const Target& target);

  // Takes a transfer that starts `now`. Its requests could have been served since `entered`, which
  // becomes the time from which the next transfer's in its queue can be.
  Charge Serve(const DramAccess& access, Cycle now, DramTime& entered);

 private:
  // Each time is that from which the thing is free.
  struct Channel {
    DramTime bus = 0;
    DramTime activates = 0;
    std::array<DramTime, 2> direction = {};  // Free of reads, and of writes.
    int hits = 0;                            // Of the transfer that is being served.
  };

  struct Bank {
    int64_t row = -1;
    DramTime free = 0;
  };

  struct Uses;

  DramTime HeldUp(const DramAccess& access, DramTime begin);
  void TakeBanks(const DramAccess& access, Uses& banks);
  DramTime TakeChannels(const DramAccess& access, DramTime held, Uses& activates, Uses& buses);
  Channel& ChannelOf(int64_t row) { return channels_[part_.channels.Remainder(row)]; }

  const DramPart part_;
  const double bytes_per_cycle_;
  std::vector<Channel> channels_;
  std::vector<Bank> banks_;
  DramTime charged_until_ = 0;
  DramTime busy_until_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_DRAM_H_
