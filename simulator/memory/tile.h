// A region once its registers are read and its bounds are checked: what the engines compute on.
#ifndef SIMULATOR_MEMORY_TILE_H_
#define SIMULATOR_MEMORY_TILE_H_

#include <cstddef>
#include <cstdint>

#include "visa/native/generated/isa.h"

namespace npu {

// A splat is a tile whose strides are all zero. `data` need not be aligned.
struct Tile {
  std::byte* data = nullptr;  // The element at index zero.
  DType dtype{};
  int rank = 0;
  int64_t extents[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};  // In elements.
};

}  // namespace npu

#endif  // SIMULATOR_MEMORY_TILE_H_
