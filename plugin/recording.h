// Collects what launches cost, for `libnpu.profile()`. Launches never touch Python.
#ifndef PLUGIN_RECORDING_H_
#define PLUGIN_RECORDING_H_

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "driver/system.h"

namespace npu::plugin {

// A trace keeps this many instructions, the earliest: as JSON, about as much as a browser can open.
inline constexpr int64_t kMaxTraceEvents = 400'000;

// An array that is moved outside any launch.
struct Transfer {
  enum class Route : uint8_t { kFromHost, kToHost, kBetweenChips };

  Route route;
  int64_t bytes;
  Cycle cycles;
  int64_t clock_mhz;
  Cycle start = 0;
};
inline constexpr std::array kRouteNames = {"from_host", "to_host", "between_chips"};

// Takes in every launch and transfer of every client and thread, from its construction until
// `Stop`.
class Recording {
 public:
  // Launches that cost the same share an entry, so that a long loop of them takes no more memory.
  // One that was traced has an entry to itself. Only a program's first entry has a timeline.
  struct Entry {
    Statistics statistics;
    int64_t count = 0;
    Cycle start = 0;  // Of the first, if launches and transfers are laid end to end.
  };

  struct TransferTotal {
    int64_t count = 0;
    int64_t bytes = 0;
    Cycle cycles = 0;
  };

  struct Transfers {
    std::array<TransferTotal, kRouteNames.size()> totals;  // By route.
    std::vector<Transfer> traced;
  };

  // Traces launches until it has `trace_events` events.
  explicit Recording(int64_t trace_events);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { Stop(); }

  void Stop();
  std::vector<Entry> entries() const;
  Transfers transfers() const;

  // Asks of a launch what the recordings need.
  static void Prepare(LaunchOptions& options);
  static void AddToAll(const Statistics& statistics);
  static void AddToAll(Transfer transfer);

 private:
  void Add(const Statistics& statistics);

  int64_t trace_room_;
  Cycle cycles_ = 0;
  std::vector<Entry> entries_;
  Transfers transfers_;
  std::unordered_set<const Program*> programs_;
  std::unordered_multimap<Cycle, size_t> untraced_by_cycles_;  // Indexes `entries_`.
};

// Launches a program where recordings and the spool see it, and returns each chip's outputs in
// turn.
std::vector<std::shared_ptr<driver::Buffer>> LaunchAndRecord(
    const driver::LoadedProgram& program, std::vector<driver::ChipLaunch>& chips);

}  // namespace npu::plugin

#endif  // PLUGIN_RECORDING_H_
