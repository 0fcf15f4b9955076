// What one tile instruction costs its engine, from the target's rates alone.
#ifndef SIMULATOR_TIMING_RATES_H_
#define SIMULATOR_TIMING_RATES_H_

#include <algorithm>
#include <cstdint>

#include "driver/statistics.h"
#include "simulator/memory/footprint.h"
#include "simulator/operations/operation.h"
#include "visa/native/generated/target.h"
#include "visa/native/target_rates.h"

namespace npu::timing {

struct Cost {
  Cycle cycles;   // The engine is occupied this long. A transfer may wait longer for memory.
  Cycle latency;  // From then until the result is ready.
  int64_t buffer_bytes;
  int64_t macs;
  int64_t padded_macs;
  int64_t vector_elements;
};

// Divides counts, which are not negative. Most rates are powers of two, and need only a shift.
class Divisor {
 public:
  explicit Divisor(int64_t value)
      : value_(value), shift_((value & (value - 1)) == 0 ? __builtin_ctzll(value) : -1) {}

  int64_t value() const { return value_; }
  int64_t Floor(int64_t count) const { return shift_ >= 0 ? count >> shift_ : count / value_; }
  int64_t Ceil(int64_t count) const { return Floor(count + value_ - 1); }
  int64_t Remainder(int64_t count) const { return count - Floor(count) * value_; }

 private:
  int64_t value_;
  int shift_;
};

class Rates {
 public:
  explicit Rates(const Target& target);

  // Leaves a transfer's `buffer_bytes` to be counted, which takes the host longer.
  Cost Of(const Operation& operation) const {
    if (operation.IsTransfer()) return OfTransfer(operation);
    return operation.unit == Unit::kMatrix ? OfMatrix(operation) : OfVector(operation);
  }

  // No more than the cycles for which these bytes take up all of HBM's bandwidth.
  Cycle OfHbm(int64_t bytes) const { return hbm_.Floor(bytes); }
  // Likewise for a put, whether it crosses a link or stays on its chip.
  Cycle OfPut(int64_t bytes) const {
    return bytes / std::max(queue_bytes_.value(), CeilDiv(LinkParts(target_), kPartsPerByte));
  }

  // The size of the aligned bursts that the footprint touches. Buffers start on a burst.
  int64_t BurstBytes(const Footprint& footprint) const;
  // The same for an interval that is not empty, and lies within its buffer.
  int64_t BurstBytes(Span span) const {
    return (burst_.Ceil(span.end) - burst_.Floor(span.begin)) * burst_.value();
  }

 private:
  Cost OfMatrix(const Operation& operation) const;
  Cost OfVector(const Operation& operation) const;
  Cost OfTransfer(const Operation& operation) const;

  const Target& target_;
  Divisor columns_, arrays_, lanes_, queue_bytes_, hbm_, burst_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_RATES_H_
