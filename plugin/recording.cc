#include "plugin/recording.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <type_traits>
#include <utility>

#include "plugin/spool.h"

namespace npu::plugin {
namespace {

struct Registry {
  std::mutex mutex;  // Guards the recordings' contents too.
  std::vector<Recording*> active;
};

// Never destroyed, since a framework's threads may still launch while the process exits.
Registry& registry = *new Registry;

template <typename T>
bool SameBytes(const std::vector<T>& a, const std::vector<T>& b) {
  static_assert(std::has_unique_object_representations_v<T>);
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

bool SameCost(const Statistics& a, const Statistics& b) {
  const auto same_transfer = [](const HostTransfer& x, const HostTransfer& y) {
    return x.instruction == y.instruction && x.count == y.count && x.bytes == y.bytes;
  };
  return a.program == b.program && a.sram_peak_bytes == b.sram_peak_bytes &&
         a.hbm_peak_bytes == b.hbm_peak_bytes && a.hbm_least_bytes == b.hbm_least_bytes &&
         SameBytes(a.links, b.links) && SameBytes(a.noc_links, b.noc_links) &&
         SameBytes(a.sites, b.sites) && SameBytes(a.cores, b.cores) &&
         std::equal(a.host_transfers.begin(), a.host_transfers.end(), b.host_transfers.begin(),
                    b.host_transfers.end(), same_transfer);
}

}  // namespace

Recording::Recording(int64_t trace_events) : trace_room_(std::max<int64_t>(trace_events, 0)) {
  const std::lock_guard lock(registry.mutex);
  registry.active.push_back(this);
}

void Recording::Stop() {
  const std::lock_guard lock(registry.mutex);
  auto& active = registry.active;
  active.erase(std::remove(active.begin(), active.end(), this), active.end());
}

std::vector<Recording::Entry> Recording::entries() const {
  const std::lock_guard lock(registry.mutex);
  return entries_;
}

Recording::Transfers Recording::transfers() const {
  const std::lock_guard lock(registry.mutex);
  return transfers_;
}

void Recording::Prepare(LaunchOptions& options) {
  const std::lock_guard lock(registry.mutex);
  for (const Recording* each : registry.active) {
    options.trace_events = std::max(options.trace_events, each->trace_room_);
    options.timeline = options.wants_statistics = true;
  }
}

void Recording::AddToAll(const Statistics& statistics) {
  const std::lock_guard lock(registry.mutex);
  for (Recording* recording : registry.active) recording->Add(statistics);
}

void Recording::AddToAll(Transfer transfer) {
  const std::lock_guard lock(registry.mutex);
  for (Recording* recording : registry.active) {
    TransferTotal& total = recording->transfers_.totals[static_cast<int>(transfer.route)];
    total = {total.count + 1, total.bytes + transfer.bytes, total.cycles + transfer.cycles};
    transfer.start = std::exchange(recording->cycles_, recording->cycles_ + transfer.cycles);
    if (transfer.cycles == 0 || recording->trace_room_ == 0) continue;
    --recording->trace_room_;
    recording->transfers_.traced.push_back(transfer);
  }
}

void Recording::Add(const Statistics& statistics) {
  const Cycle start = cycles_;
  cycles_ += statistics.total.cycles;
  if (trace_room_ == 0 || statistics.trace.empty()) {
    const auto [first, last] = untraced_by_cycles_.equal_range(statistics.total.cycles);
    for (auto candidate = first; candidate != last; ++candidate) {
      if (Entry& entry = entries_[candidate->second]; SameCost(entry.statistics, statistics)) {
        ++entry.count;
        return;
      }
    }
    untraced_by_cycles_.emplace(statistics.total.cycles, entries_.size());
  }
  entries_.push_back({statistics, 1, start});
  Statistics& copy = entries_.back().statistics;
  // Another recording may have had more room, and so asked for a longer trace.
  const auto keep = [&](auto& events) {
    const int64_t kept = std::min<int64_t>(trace_room_, events.size());
    trace_room_ -= kept;
    copy.dropped_events += events.size() - kept;
    events.resize(kept);
    events.shrink_to_fit();
  };
  keep(copy.trace);
  keep(copy.link_trace);
  keep(copy.noc_trace);
  if (!programs_.insert(copy.program.get()).second) copy.timeline.clear();
}

std::vector<std::shared_ptr<driver::Buffer>> LaunchAndRecord(
    const driver::LoadedProgram& program, std::vector<driver::ChipLaunch>& chips) {
  LaunchOptions& options = chips.front().options;
  Recording::Prepare(options);
  Spool(program.program(), chips);
  driver::LaunchResult result = program.Launch(chips);
  if (options.wants_statistics) Recording::AddToAll(result.statistics);
  return std::move(result.outputs);
}

}  // namespace npu::plugin
