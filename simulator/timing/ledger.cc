#include "simulator/timing/ledger.h"

#include <algorithm>
#include <tuple>

namespace npu::timing {
namespace {

// Cores run the same code, so a few stand for all.
constexpr int64_t kMaxTimelineCores = 4;

}  // namespace

Ledger::Ledger(const Executable& executable, const LaunchOptions& options, Statistics& statistics)
    : executable_(executable),
      program_(executable.program()),
      trace_events_(options.trace_events),
      trace_scalars_(options.trace_scalars),
      statistics_(statistics),
      busy_(program_.kernels.size() * program_.target.cores),
      traffic_(program_.buffers.size()),
      timelines_(options.timeline ? std::min(program_.target.cores, kMaxTimelineCores) : 0),
      transfer_numbers_(program_.instructions.size()) {
  statistics.sites = executable.sites();
}

void Ledger::Finish() {
  statistics_.kernel_busy.resize(program_.kernels.size());
  statistics_.kernel_spread.resize(program_.kernels.size());
  for (size_t i = 0; i < busy_.size(); ++i) {
    ByEngine<Cycle>& busiest = statistics_.kernel_busy[i / program_.target.cores];
    KernelSpread& spread = statistics_.kernel_spread[i / program_.target.cores];
    bool takes_part = false;
    for (int unit = 0; unit < kEngineCount; ++unit) {
      busiest[unit] = std::max(busiest[unit], busy_[i][unit]);
      spread.busy[unit] += busy_[i][unit];
      takes_part |= unit != static_cast<int>(Unit::kScalar) && busy_[i][unit] > 0;
    }
    if (takes_part) ++spread.cores;
  }
  SumTrafficByKernel();
  statistics_.hbm_least_bytes = LeastTraffic();
  for (ByEngine<Timeline>& core : timelines_) {
    auto& intervals = statistics_.timeline.emplace_back();
    for (int unit = 0; unit < kEngineCount; ++unit) intervals[unit] = core[unit].Take();
  }
}

void Ledger::SumTrafficByKernel() {
  std::sort(transfers_.begin(), transfers_.end(), [](const Transfers& a, const Transfers& b) {
    return std::tie(a.kernel, a.buffer, a.hull.begin) < std::tie(b.kernel, b.buffer, b.hull.begin);
  });
  std::vector<KernelTraffic>& sums = statistics_.kernel_traffic;
  int64_t reached = 0;  // Hulls may overlap, and each byte counts once.
  for (const Transfers& each : transfers_) {
    if (sums.empty() || sums.back().kernel != each.kernel || sums.back().buffer != each.buffer) {
      sums.push_back({each.kernel, each.buffer});
      reached = 0;
    }
    (each.writes ? sums.back().written : sums.back().read) += each.bytes;
    if (!each.writes && each.hull.end > reached) {
      sums.back().reach += each.hull.end - std::max(each.hull.begin, reached);
      reached = each.hull.end;
    }
  }
}

// A buffer counts for no more than was moved, since a gather or an update needs only part of one.
int64_t Ledger::LeastTraffic() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < traffic_.size(); ++i) {
    const BufferSpec& buffer = program_.buffers[i];
    if (buffer.role == Role::kOutput) {
      const size_t place = buffer.alias == BufferSpec::kNoAlias ? i : buffer.alias;
      bytes += std::min(buffer.bytes, traffic_[place].written);
    } else if (buffer.role != Role::kScratch) {
      bytes += std::min(buffer.bytes, traffic_[i].read);
    }
  }
  return bytes;
}

}  // namespace npu::timing
