// Where the timing model writes what it finds: the work of each site, and the trace.
#ifndef SIMULATOR_TIMING_LEDGER_H_
#define SIMULATOR_TIMING_LEDGER_H_

#include <array>
#include <cstdint>
#include <vector>

#include "driver/launch_options.h"
#include "driver/statistics.h"
#include "simulator/executable.h"
#include "simulator/memory/footprint.h"
#include "simulator/timing/timeline.h"

namespace npu::timing {

class Ledger {
 public:
  Ledger(const Executable& executable, const LaunchOptions& options, Statistics& statistics);

  const Program& program() const { return program_; }
  size_t site_count() const { return statistics_.sites.size(); }
  uint32_t SiteOf(uint32_t instruction) const { return executable_.SiteOf(instruction); }
  Work& WorkOf(uint32_t site) { return statistics_.sites[site].work; }

  void CountBusy(int core, Unit unit, uint32_t instruction, Cycle cycles) {
    if (cycles == 0) return;  // An empty program has no instruction to name.
    const size_t kernel = program_.instructions[instruction].kernel;
    busy_[kernel * program_.target.cores + core][static_cast<int>(unit)] += cycles;
  }

  // `span` holds the bytes. It matters only for a read of a writable buffer.
  void CountTraffic(uint32_t instruction, uint32_t buffer, bool writes, int64_t bytes, Span span) {
    if (bytes == 0) return;
    Work& work = WorkOf(SiteOf(instruction));
    const Space space = program_.buffers[buffer].space;
    if (space == Space::kL2) (writes ? work.l2_written_bytes : work.l2_read_bytes) += bytes;
    if (space == Space::kHost) work.host_bytes += bytes;
    if (space != Space::kHbm) return;
    (writes ? work.hbm_written_bytes : work.hbm_read_bytes) += bytes;
    (writes ? traffic_[buffer].written : traffic_[buffer].read) += bytes;
    Transfers& own = TransfersOf(instruction, buffer, writes);
    own.bytes += bytes;
    own.hull = Hull(own.hull, span);
  }

  void TraceTile(Unit unit, const TraceEvent& event) {
    if (static_cast<size_t>(event.core) < timelines_.size()) {
      timelines_[event.core][static_cast<int>(unit)].Add(
          {event.start, event.end, event.end - event.start,
           program_.instructions[event.instruction].kernel});
    }
    Trace(event);
  }

  void Trace(const TraceEvent& event) { AddIfRoom(statistics_.trace, event); }
  void TraceNoc(const NocEvent& event) { AddIfRoom(statistics_.noc_trace, event); }

  void TraceScalar(const TraceEvent& event) {
    if (trace_scalars_) Trace(event);
  }

  // Writes the figures that need the whole launch.
  void Finish();

 private:
  struct Traffic {
    int64_t read = 0;
    int64_t written = 0;
  };

  // All that one instruction read, or all that it wrote.
  struct Transfers {
    uint32_t kernel;
    uint32_t buffer;
    bool writes;
    int64_t bytes;
    Span hull;
  };

  template <typename Event>
  void AddIfRoom(std::vector<Event>& events, const Event& event) {
    if (trace_events_ <= 0) return;
    const auto held = statistics_.trace.size() + statistics_.noc_trace.size();
    if (static_cast<int64_t>(held) < trace_events_) {
      events.push_back(event);
    } else {
      ++statistics_.dropped_events;
    }
  }

  Transfers& TransfersOf(uint32_t instruction, uint32_t buffer, bool writes) {
    uint32_t& count = transfer_numbers_[instruction][writes ? 1 : 0];
    if (count == 0) {
      transfers_.push_back({program_.instructions[instruction].kernel, buffer, writes, 0, {}});
      count = transfers_.size();
    }
    return transfers_[count - 1];
  }

  int64_t LeastTraffic() const;
  void SumTrafficByKernel();

  const Executable& executable_;
  const Program& program_;
  const int64_t trace_events_;
  const bool trace_scalars_;
  Statistics& statistics_;
  std::vector<ByEngine<Cycle>> busy_;          // By kernel, then by core.
  std::vector<Traffic> traffic_;               // By buffer.
  std::vector<ByEngine<Timeline>> timelines_;  // By core.
  std::vector<Transfers> transfers_;
  // By instruction, for reads and for writes: its place in `transfers_` plus 1, or 0.
  std::vector<std::array<uint32_t, 2>> transfer_numbers_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_LEDGER_H_
