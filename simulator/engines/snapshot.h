// An instruction reads its sources as they were before it began, even where it writes over them.
#ifndef SIMULATOR_ENGINES_SNAPSHOT_H_
#define SIMULATOR_ENGINES_SNAPSHOT_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "simulator/engines/engines.h"
#include "simulator/memory/tile.h"

namespace npu::engines {

// The bytes from `begin` up to, but not including, `end`.
struct ByteRange {
  const std::byte* begin;
  const std::byte* end;
};

// The least range that holds a tile with the extents of `shape`, none of them 0.
inline ByteRange SpanOf(const Tile& tile, const Tile& shape) {
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int i = 0; i < shape.rank; ++i) {
    const int64_t reach = (shape.extents[i] - 1) * tile.strides[i];
    lowest += reach < 0 ? reach : 0;
    highest += reach < 0 ? 0 : reach;
  }
  return {tile.data + lowest * SizeOf(tile.dtype), tile.data + (highest + 1) * SizeOf(tile.dtype)};
}

inline bool Overlap(ByteRange a, ByteRange b) { return a.begin < b.end && b.begin < a.end; }

// Holds a copy of one source, if that turns out to be needed.
class Snapshot {
 public:
  Snapshot() {}  // Leaves the storage unset.

  // Returns `source`, which has the extents of `shape`, or a copy if it may lie within `written`.
  const Tile& Protect(const Tile& source, const Tile& shape, ByteRange written) {
    return Overlap(SpanOf(source, shape), written) ? Take(source, shape) : source;
  }

 private:
  const Tile& Take(const Tile& source, const Tile& shape);
  std::byte* Reserve(int64_t bytes);

  union {
    Tile copy_;  // In a union, so as not to be cleared for each instruction.
  };
  std::unique_ptr<std::byte[]> large_;
  std::byte small_[4096];
};

}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_SNAPSHOT_H_
