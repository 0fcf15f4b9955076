// What ends a launch that would go on for ever, or take more than the host has.
#ifndef SIMULATOR_MACHINE_LIMITS_H_
#define SIMULATOR_MACHINE_LIMITS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "driver/launch_options.h"
#include "driver/statistics.h"
#include "simulator/executable.h"

namespace npu {

// Throws kResourceExhausted if the state of so many cores, each with its tables of the program,
// cannot fit in the host's memory.
void CheckHostHasRoom(const Executable& executable, int64_t chips);

class Limits {
 public:
  // No launch lasts longer, whatever its options. That keeps every time within 64 bits.
  static constexpr Cycle kMaxCycles = Cycle{1} << 48;

  Limits(const Program& program, const LaunchOptions& options)
      : program_(program), options_(options), cycles_(std::min(options.max_cycles, kMaxCycles)) {}

  // Throws kDeadlineExceeded if the launch may not last this long.
  void CheckTime(Cycle time) const {
    if (time > cycles_) FailTooLong();
  }
  // Throws if the caller wants the launch to stop. Only for the launching thread.
  void Poll() const;

 private:
  [[noreturn]] void FailTooLong() const;

  const Program& program_;
  const LaunchOptions& options_;
  const Cycle cycles_;
};

// Holds one core to the limits, although it runs ahead of the timing model. A launch lasts at least
// as long as any engine is busy, so an instruction that cannot end in time need never be computed.
class Meter {
 public:
  Meter(const Limits& limits, const Target& target)
      : limits_(limits), countable_(kMaxCounted / target.cores) {}

  void Occupy(Unit unit, Cycle cycles) {
    limits_.CheckTime(busy_[static_cast<int>(unit)] += cycles);
  }
  void OccupyHbm(Cycle cycles) { limits_.CheckTime(hbm_busy_ += cycles); }

  // Call it with what the statistics will add up: bytes, elements or MACs. Throws kOutOfRange
  // before their totals could overflow.
  void Count(int64_t amount) {
    if (amount > countable_) FailUncountable();
    countable_ -= amount;
  }

 private:
  static constexpr int64_t kMaxCounted = int64_t{1} << 62;

  [[noreturn]] static void FailUncountable();

  const Limits& limits_;
  std::array<Cycle, kUnitCount> busy_ = {};
  Cycle hbm_busy_ = 0;
  int64_t countable_;
};

}  // namespace npu

#endif  // SIMULATOR_MACHINE_LIMITS_H_
