// The loads of a launch's transfers. Tiles repeat, so each shape is walked only once.
#ifndef SIMULATOR_TIMING_DRAM_LOADS_H_
#define SIMULATOR_TIMING_DRAM_LOADS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "simulator/memory/footprint.h"
#include "simulator/timing/dram_walk.h"
#include "visa/native/program.h"

namespace npu::timing {

// Any thread may call it. `bytes` are those of a transfer's bursts, of which there must be some.
class DramLoads {
 public:
  explicit DramLoads(const Program& program);

  DramAccess OfRegion(uint32_t buffer, const Footprint& region, int64_t bytes, bool writes);

  // Of a gather or scatter whose indices are unknown. Its rows are like `first`, and fall at random
  // from there to the buffer's end. `draw` chooses among the ways in which they might.
  DramAccess OfRandomRows(uint32_t buffer, const Footprint& first, int64_t rows, int64_t bytes,
                          bool writes, uint64_t draw);

  // For one whose indices are known, the caller adds the rows to a walk.
  DramWalk NewWalk(bool writes) const { return DramWalk(part_, writes); }
  DramAccess OfWalk(uint32_t buffer, DramWalk& walk, int64_t bytes) const {
    return {std::make_shared<DramLoad>(walk.Finish(bytes)), first_rows_[buffer]};
  }

 private:
  // `count` copies of a footprint, each at one of so many places that lie `pitch` bytes apart.
  struct Shape {
    bool operator==(const Shape& other) const {
      return footprint == other.footprint && bytes == other.bytes && writes == other.writes &&
             count == other.count && places == other.places && seed == other.seed;
    }

    Footprint footprint;
    int64_t bytes;
    bool writes;
    int64_t count = 1;
    int64_t places = 1;
    int64_t pitch = 0;
    uint64_t seed = 0;
  };

  struct Hash {
    size_t operator()(const Shape& shape) const;
  };

  DramAccess Find(uint32_t buffer, Shape& shape);

  const Program& program_;
  const DramPart part_;
  const Divisor row_bytes_;
  std::vector<int64_t> first_rows_;  // By buffer.
  std::mutex mutex_;
  std::unordered_map<Shape, std::shared_ptr<const DramLoad>, Hash> loads_;
  size_t held_ = 0;  // The banks of all those loads.
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_DRAM_LOADS_H_
