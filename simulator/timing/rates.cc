#include "simulator/timing/rates.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

namespace npu::timing {
namespace {

// Whether the innermost axis that has several elements steps by other than 0 or 1.
bool ConflictsInBanks(const Tile& tile) {
  for (int i = tile.rank - 1; i >= 0; --i) {
    if (tile.extents[i] > 1) return tile.strides[i] != 0 && tile.strides[i] != 1;
  }
  return false;
}

// Counts the bursts of each run of a footprint. Along an axis, alignments repeat, so one period
// stands for all.
class BurstCounter {
 public:
  BurstCounter(const Divisor& burst, const Footprint::Axis* axes, int64_t run)
      : burst_(burst), axes_(axes), run_(run) {}

  int64_t Count(int rank, int64_t begin) {
    const int64_t alignment = burst_.Remainder(begin);
    if (rank == 0) return burst_.Ceil(alignment + run_);
    const auto [count, stride] = axes_[rank - 1];
    const int64_t drift = burst_.Remainder(stride);
    if (drift == 0) return count * Count(rank - 1, alignment);
    if (rank == 1) return CountDrifting(rank, alignment, drift);

    // Without this, the work would multiply with each axis.
    int64_t& bursts = counted_[{rank, alignment}];
    if (bursts == 0) bursts = CountDrifting(rank, alignment, drift);
    return bursts;
  }

 private:
  int64_t CountDrifting(int rank, int64_t begin, int64_t drift) {
    const int64_t count = axes_[rank - 1].count;
    const int64_t period = burst_.value() / std::gcd(drift, burst_.value());
    const int64_t whole_periods = count / period;
    const int64_t left_over = count % period;
    int64_t bursts = 0;
    for (int64_t i = 0; i < std::min(count, period); ++i) {
      bursts += (whole_periods + (i < left_over)) * Count(rank - 1, begin + i * drift);
    }
    return bursts;
  }

  const Divisor& burst_;
  const Footprint::Axis* axes_;
  int64_t run_;
  std::map<std::pair<int, int64_t>, int64_t> counted_;  // By rank and alignment.
};

}  // namespace

Rates::Rates(const Target& target)
    : target_(target),
      columns_(target.matrix_columns),
      arrays_(target.matrix_arrays),
      lanes_(target.vector_lanes),
      queue_bytes_(QueueRate(target)),
      hbm_(CeilDiv(HbmParts(target), kPartsPerByte)),
      burst_(target.hbm_burst_bytes) {}

Cost Rates::OfMatrix(const Operation& operation) const {
  const auto [batch, m, n, k] = operation.product;
  const Speed speed = SpeedOf(target_, operation.tiles[1].dtype, operation.tiles[2].dtype);
  const Divisor depth(target_.matrix_rows * speed.rate);
  // Even an empty sum takes a pass, to write its zeros.
  const int64_t passes = batch * depth.Ceil(std::max<int64_t>(k, 1)) * columns_.Ceil(n);
  const int64_t turns = arrays_.Ceil(passes);

  const Cycle weight_load = target_.matrix_rows;
  const Cycle fill_and_drain = target_.matrix_rows + target_.matrix_columns;
  const bool overlaps = target_.matrix_overlap_weight_load;
  // The last row enters in cycle m, and is rows - 1 cells down and columns - 1 across from the end.
  const Cycle serial_pass = weight_load + m + (fill_and_drain - 2);
  const Cycle pipelined = target_.matrix_shared_port ? m + weight_load : std::max(m, weight_load);
  const Cycle pass = (overlaps ? pipelined : serial_pass) + target_.matrix_pass_latency_cycles;

  Cost cost{};
  cost.cycles = turns * pass * speed.passes;
  cost.latency = overlaps ? fill_and_drain : 0;
  cost.macs = batch * m * n * k;
  const int64_t cells = arrays_.value() * depth.value() * columns_.value();
  if (__builtin_mul_overflow(turns * pass, cells, &cost.padded_macs)) {
    cost.padded_macs = std::numeric_limits<int64_t>::max();
  }
  return cost;
}

Cost Rates::OfVector(const Operation& operation) const {
  int64_t elements = 0;
  bool is_slow = InfoOf(operation.opcode).slow;
  bool conflicts = false;
  for (int i = 0; i < operation.tile_count; ++i) {
    elements = std::max(elements, operation.places[i].elements);
    is_slow |= SizeOf(operation.tiles[i].dtype) == 8;
    conflicts |= ConflictsInBanks(operation.tiles[i]);
  }
  const int64_t steps = lanes_.Ceil(elements);

  Cost cost{};
  cost.cycles = steps * (is_slow ? target_.vector_slow_factor : 1) *
                (InfoOf(operation.opcode).reduces ? target_.vector_reduction_factor : 1) *
                (conflicts ? target_.vector_stride_penalty : 1);
  cost.latency = target_.vector_latency_cycles;
  cost.vector_elements = elements;
  if (operation.opcode == Opcode::kRdot) {
    cost.macs = operation.places[1].elements;
    cost.padded_macs = steps * lanes_.value();
  }
  return cost;
}

Cost Rates::OfTransfer(const Operation& operation) const {
  // The side that is not in HBM. A host transfer has none, and its one region is contiguous.
  const int side = operation.IsHostTransfer() ? 0 : 1 - operation.hbm_tile;
  const Tile& tile = operation.tiles[side];
  const int64_t bytes = operation.places[side].elements * SizeOf(tile.dtype);

  Cost cost{};
  cost.cycles =
      queue_bytes_.Ceil(bytes * (ConflictsInBanks(tile) ? target_.dma_stride_penalty : 1));
  if (const int64_t limit = target_.dma_store_bytes_per_cycle;
      limit > 0 && operation.unit == Unit::kDmaOut) {
    cost.cycles = std::max(cost.cycles, CeilDiv(bytes, limit));
  }
  return cost;
}

int64_t Rates::BurstBytes(const Footprint& footprint) const {
  if (footprint.span.empty()) return 0;
  // A gap shorter than a burst saves nothing, so such axes are as good as contiguous.
  const Footprint merged = footprint.WithoutGapsUnder(burst_.value());
  // Only its alignment matters. A row whose index is unknown may begin below zero.
  const int64_t offset = footprint.span.begin;
  const int64_t begin = offset >= 0 ? offset : burst_.value() - burst_.Remainder(-offset);
  int64_t bursts = burst_.Ceil(begin + footprint.span.size()) - burst_.Floor(begin);
  if (merged.rank > 0) {
    BurstCounter counter(burst_, merged.axes, merged.run);
    bursts = std::min(bursts, counter.Count(merged.rank, begin));
  }
  return bursts * burst_.value();
}

}  // namespace npu::timing
