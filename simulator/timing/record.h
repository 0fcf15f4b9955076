// What a core tells the timing model about each instruction that takes more than a scalar cycle.
#ifndef SIMULATOR_TIMING_RECORD_H_
#define SIMULATOR_TIMING_RECORD_H_

#include <array>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <utility>

#include "simulator/memory/dram_load.h"
#include "simulator/memory/footprint.h"
#include "simulator/timing/rates.h"

namespace npu::timing {

// The bounding intervals of an instruction's tiles in SRAM. The scoreboard compares a great many,
// so they lie in the lanes of a vector: first the one that is written, then those that are read.
struct SramIntervals {
  using Lanes = int32_t __attribute__((vector_size(16)));
  static constexpr int kWritten = 0;
  static constexpr int32_t kMin = std::numeric_limits<int32_t>::min();

  static SramIntervals None() { return {Lanes{} + ~kMin, Lanes{} + kMin}; }

  void Set(int lane, Span span) {
    if (span.empty()) return;
    first[lane] = static_cast<int32_t>(span.begin + kMin);
    last[lane] = static_cast<int32_t>(span.end - 1 + kMin);
  }

  // All ones in each lane that overlaps what `other` writes.
  Lanes WrittenBy(const SramIntervals& other) const {
    return (first <= other.last[kWritten]) & (last >= other.first[kWritten]);
  }

  Lanes first;  // Counted from kMin, so that all of the largest SRAM fits.
  Lanes last;
};

// The cores that make one load together. A plain load has a count of 0.
struct Group {
  int16_t sender;
  int16_t first;
  int16_t count;
  int16_t stride;
};

// What an instruction touches, as far as the scoreboard can tell.
struct Touch {
  // kNone also stands for reading a buffer that nothing may write.
  enum class Access : uint8_t { kNone, kReads, kWrites };

  static Touch Nothing() {
    return {SramIntervals::None(), Access::kNone, false, false, Space::kHbm, 0, {}};
  }

  SramIntervals sram;
  Access access;
  bool is_host_transfer;
  bool accumulates_product;
  Space space;  // That of the buffer.
  uint32_t buffer;
  Group group;
};

struct Record {
  enum class Kind : uint8_t {
    kTile,
    kScalar,  // One that is traced, or that marks time in a long stretch of scalar code.
    kScalarAccess,
    kBarrier,
    kArrive,
    kAwait,
    kImpliedAwait,  // Not an instruction: it names the `arrive` that was left outstanding.
    kLink,          // Its operands have been posted to the network.
    kPreload,       // The touch, the footprint and the cost's bytes are those of its dst.
    kSettle,
    kEnd,  // Not an instruction: it follows the core's last.
  };

  Kind kind;
  Unit unit;
  uint32_t instruction;
  Cycle scalar_cycles;  // Of the instructions since the last record, which have none.
  Cost cost;
  Touch touch;
  Footprint footprint;     // In the buffer.
  uint32_t source_buffer;  // Of a preload.
  int64_t amount;          // The bytes that a preload reads, or the preloads that a settle leaves.
};

// Records on their way from a core to the timing model. The two take turns, and need no lock.
class RecordQueue {
 public:
  static constexpr uint64_t kCapacity = 256;

  bool empty() const { return head_ == tail_; }
  bool full() const { return tail_ - head_ == kCapacity; }

  // The record to fill in before calling Push.
  Record& next() { return records_[tail_ % kCapacity]; }
  void Push() { ++tail_; }

  Record& front() { return records_[head_ % kCapacity]; }
  void Pop() {
    // Starting over keeps short phases within a few cache lines.
    if (++head_ == tail_) head_ = tail_ = 0;
  }

  // Where DRAM has structure, each transfer has one of these, and each preload one for each end.
  // They own memory, so they go beside the records, in the order of their unit's queue.
  void PushAccess(Unit unit, DramAccess access) {
    accesses_[static_cast<int>(unit)].push_back(std::move(access));
  }
  DramAccess PopAccess(Unit unit) {
    std::list<DramAccess>& accesses = accesses_[static_cast<int>(unit)];
    if (accesses.empty()) return {};
    DramAccess access = std::move(accesses.front());
    accesses.pop_front();
    return access;
  }

 private:
  std::array<std::list<DramAccess>, kUnitCount> accesses_;
  std::unique_ptr<Record[]> records_{new Record[kCapacity]};  // Not cleared.
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_RECORD_H_
