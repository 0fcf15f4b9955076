// The values that DMA, vector and matrix instructions compute. Nothing here knows of cores or time.
//
// Callers check that operands have the types, ranks and extents that the instruction asks for and
// lie within their memories, and hold a FloatMode. An extent of 0 is fine anywhere. The bits of a
// result depend neither on the host's SIMD level nor on how Workers spreads the work. Vector and
// matrix instructions read their sources as they were before, however those overlap dst.
// docs/numerics.md gives the values.
#ifndef SIMULATOR_ENGINES_ENGINES_H_
#define SIMULATOR_ENGINES_ENGINES_H_

#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "simulator/memory/tile.h"
#include "visa/native/generated/isa.h"

namespace npu::engines {

// Rounds to nearest, keeps subnormals and masks traps on this thread for as long as it lives.
class FloatMode {
 public:
  FloatMode();
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  std::fenv_t saved_;
};

// Host threads that may share one large instruction. Where it is null, the caller does it all.
class Workers {
 public:
  virtual ~Workers() = default;

  // How many threads besides the caller have nothing to do. Only a hint, and asked often.
  virtual int Idle() const = 0;

  // Runs task(0) to task(count - 1) on any threads, the caller among them, and returns once all
  // are done. Tasks never throw, and set their own FloatMode.
  virtual void ParallelFor(int count, const std::function<void(int)>& task) = 0;
};

// load and store, whose operands cannot overlap. (Map does vmov.)
void Copy(const Tile& dst, const Tile& src, Workers* workers);

// loadpad. `origin` has an entry for each axis, and `fill` points to one element. Only the elements
// of src that are read need exist.
void PaddedCopy(const Tile& dst, const Tile& src, const int64_t* origin, const std::byte* fill,
                Workers* workers);

// gather and scatter. The tile in HBM has the data of its whole buffer, and an index of 0 would put
// its first element `first` bytes in. That may be outside, but what the indices select is not.
void Gather(const Tile& dst, const Tile& src, int64_t first, const Tile& index);
void Scatter(const Tile& dst, int64_t first, const Tile& src, const Tile& index);

// The same for 4-bit elements, where `first` counts half-bytes. With no index, load and store.
void Unpack(const Tile& dst, const Tile& src, int64_t first, const Tile* index);
void Pack(const Tile& dst, int64_t first, const Tile& src, const Tile* index);

// Every elementwise vector instruction but viota. `sources` holds the operands that follow dst, in
// order. Only dst's rank and extents are read, so a splat needs just its data and dtype.
void Map(Opcode opcode, const Tile& dst, const Tile* sources, Workers* workers);

// viota. `steps` has an entry for each axis.
void Iota(const Tile& dst, int64_t start, const int64_t* steps);

// radd to rxor, which have one source, and rdot, which has two.
void Reduce(Opcode opcode, const Tile& dst, const Tile* sources, bool accumulate, Workers* workers);

void Matmul(const Tile& dst, const Tile& lhs, const Tile& rhs, int batch_axes, bool accumulate,
            Workers* workers);

}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_ENGINES_H_
