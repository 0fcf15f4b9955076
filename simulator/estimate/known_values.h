// What a timing-only launch knows of its memories.
//
// Loop bounds, offsets and conditions reach registers through small tiles. So a small instruction
// whose inputs are all known is computed, and any other makes its result unknown.
#ifndef SIMULATOR_ESTIMATE_KNOWN_VALUES_H_
#define SIMULATOR_ESTIMATE_KNOWN_VALUES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "simulator/estimate/known_bytes.h"
#include "simulator/operations/operation.h"

namespace npu::estimate {

// Cores must take turns to use it.
class KnownValues {
 public:
  KnownValues(int cores, const std::vector<Memory>& buffers);

  // One of the operation's tiles with its contents, if they are few and known. It lasts until the
  // next call.
  std::optional<Tile> Fetch(int core, const Operation& operation, int tile);

  // Follows a tile instruction or an st. `exact` is whether its registers were all known, and
  // `written` bounds what it writes.
  void Apply(int core, const Operation& operation, bool exact, Span written);
  // Follows a put that has landed.
  void Forget(const Place& place) { buffers_[place.buffer].Forget(place.span); }

 private:
  static constexpr int64_t kMaxElements = 256;
  // Floats seldom steer a program, and are slow to follow.
  static constexpr int64_t kMaxFloats = 16;

  static bool IsSmall(const Operation& operation);
  KnownBytes& BytesOf(int core, const Place& place);
  // Leaves the result in the first staging area.
  bool Evaluate(int core, const Operation& operation);
  bool EvaluateGather(int core, const Operation& operation);
  // Writes nothing, and returns false, unless its source and its indices are known.
  bool ApplyScatter(int core, const Operation& operation);
  template <typename Visit>
  bool AllIndexed(int core, const Operation& operation, const Tile& sram, Visit visit);

  std::vector<KnownBytes> srams_;
  std::vector<KnownBytes> buffers_;
  std::byte staging_[Operation::kMaxTiles][kMaxElements * sizeof(int64_t)];
};

}  // namespace npu::estimate

#endif  // SIMULATOR_ESTIMATE_KNOWN_VALUES_H_
