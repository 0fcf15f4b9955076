// The network on the chip: the links that a transfer crosses, and when they are free for it.
#ifndef SIMULATOR_TIMING_MESH_H_
#define SIMULATOR_TIMING_MESH_H_

#include <cstdint>
#include <map>
#include <vector>

#include "simulator/memory/footprint.h"
#include "simulator/timing/ledger.h"
#include "simulator/timing/record.h"
#include "visa/native/program.h"

namespace npu::timing {

// Routes run along a row and then down a column. A link serves transfers in the order they start.
class Mesh {
 public:
  struct Load {
    int link;
    int64_t bytes;
  };

  struct Path {
    std::vector<Load> loads;
    // Word goes out to the farthest core and comes back, before any data moves.
    Cycle latency = 0;
  };

  Mesh(const Program& program, Ledger& ledger);

  // For each core, its part of the `bytes` that a footprint costs, in a buffer that has such pages.
  const std::vector<int64_t>& Owners(int64_t page, const Footprint& footprint, int64_t bytes);
  // These add to the path: bytes between their owners and one core, or from a sender to its group.
  void AddExchange(const std::vector<int64_t>& owners, int core, bool writes, Path& path);
  void AddMulticast(Group group, int64_t bytes, Path& path);

  // Queues the path's bytes on its links. Returns when the last of them has crossed.
  Cycle Reserve(const Path& path, Cycle start, uint32_t instruction);

  void Report(Statistics& statistics) const;

 private:
  enum Direction { kEast, kWest, kSouth, kNorth, kDirections };

  // Calls visit(link) along the route, and returns how many there are.
  template <typename Visit>
  int Walk(int from, int to, Visit visit) const;
  int EndOf(int link) const;
  void TakeLoads(int hops, Path& path);

  const Program& program_;
  Ledger& ledger_;
  const int columns_;
  const int64_t rate_;
  // By link: when it is free, in the time that one byte takes. That outgrows 64 bits.
  std::vector<__int128_t> free_at_;
  std::map<uint32_t, std::vector<int64_t>> carried_;  // By kernel, and then by link.

  // Kept so as not to be allocated each time.
  std::vector<int64_t> owners_;
  std::vector<int64_t> loads_;  // By link.
  std::vector<int> loaded_;     // The links that have any.
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_MESH_H_
