// Where the timing model writes what it finds: the work of each site, and the trace.
#ifndef SIMULATOR_TIMING_LEDGER_H_
#define SIMULATOR_TIMING_LEDGER_H_

#include <cstdint>

#include "simulator/executable.h"
#include "simulator/launch_options.h"
#include "simulator/statistics.h"

namespace npu::timing {

class Ledger {
 public:
  Ledger(const Executable& executable, const LaunchOptions& options, Statistics& statistics)
      : executable_(executable),
        trace_events_(options.trace_events),
        trace_scalars_(options.trace_scalars),
        statistics_(statistics) {
    statistics.sites = executable.sites();
  }

  size_t site_count() const { return statistics_.sites.size(); }
  uint32_t SiteOf(uint32_t instruction) const { return executable_.SiteOf(instruction); }
  Work& WorkOf(uint32_t site) { return statistics_.sites[site].work; }

  void Trace(const TraceEvent& event) {
    if (trace_events_ <= 0) return;
    if (static_cast<int64_t>(statistics_.trace.size()) < trace_events_) {
      statistics_.trace.push_back(event);
    } else {
      ++statistics_.dropped_events;
    }
  }

  void TraceScalar(const TraceEvent& event) {
    if (trace_scalars_) Trace(event);
  }

 private:
  const Executable& executable_;
  const int64_t trace_events_;
  const bool trace_scalars_;
  Statistics& statistics_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_LEDGER_H_
