#include "simulator/timing/chip_timer.h"

#include <algorithm>
#include <tuple>

namespace npu::timing {

ChipTimer::ChipTimer(const Executable& executable, const LaunchOptions& options,
                     Statistics& statistics)
    : target_(executable.program().target),
      statistics_(statistics),
      ledger_(executable, options, statistics),
      channel_(target_.hbm_bytes_per_cycle) {
  cores_.reserve(target_.cores);
  for (int core = 0; core < target_.cores; ++core) {
    cores_.emplace_back(core, target_, channel_, ledger_);
  }
}

void ChipTimer::Advance() {
  while (true) {
    bool needs_records = false;
    for (CoreTimer& core : cores_) {
      if (!core.CanAdvance()) continue;
      core.Advance();
      needs_records |= core.state() == CoreTimer::State::kNeedsRecords;
    }
    // Records yet to come may start a transfer before the channel's next event.
    if (needs_records || channel_.next_event() == kNever) return;
    channel_.Step([this](HbmChannel::Port port, Cycle time) {
      cores_[port.core].FinishTransfer(port.unit, time);
    });
  }
}

const CoreTimer& ChipTimer::LatestCore() const {
  return *std::max_element(cores_.begin(), cores_.end(),
                           [](const auto& a, const auto& b) { return a.time() < b.time(); });
}

void ChipTimer::PassBarrier() {
  const CoreTimer& latest = LatestCore();
  const Cycle release = latest.time() + target_.barrier_cycles;
  for (CoreTimer& core : cores_) core.PassBarrier(release, &core == &latest);
}

void ChipTimer::Finish() {
  const CoreTimer& latest = LatestCore();
  const Cycle end = latest.time();
  statistics_.cores.reserve(cores_.size());
  for (CoreTimer& core : cores_) statistics_.cores.push_back(core.Finish(end, &core == &latest));

  ledger_.Finish();
  statistics_.launch_cycles = target_.launch_cycles;
  for (const Site& site : statistics_.sites) statistics_.total += site.work;
  statistics_.total.cycles = end;
  std::stable_sort(statistics_.trace.begin(), statistics_.trace.end(),
                   [](const TraceEvent& a, const TraceEvent& b) {
                     return std::tie(a.start, a.core, a.issued) <
                            std::tie(b.start, b.core, b.issued);
                   });
}

}  // namespace npu::timing
