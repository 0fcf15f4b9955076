#include "simulator/machine/cluster.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu {
namespace {

// The links get this fraction of the trace, and the chips share the rest.
constexpr int64_t kLinkTraceDivisor = 4;

template <typename Action>
auto OnChip(int chip, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    Fail(error.code(), "on chip ", chip, ": ", error.what());
  }
}

}  // namespace

Cluster::Cluster(const Executable& executable, links::Period period,
                 std::vector<std::vector<Memory>> buffers, std::vector<LaunchOptions> options,
                 bool timing_only, Pace pace)
    : program_(executable.program()),
      period_(period),
      pace_(pace),
      options_(std::move(options)),
      network_(program_.target, period, *this,
               (options_[0].trace_events + kLinkTraceDivisor - 1) / kLinkTraceDivisor),
      next_events_(options_.size()),
      is_queued_(options_.size()) {
  const int count = static_cast<int>(options_.size());
  for (int chip = 0; chip < count; ++chip) {
    int64_t& events = options_[chip].trace_events;
    events = (events - events / kLinkTraceDivisor + count - 1) / count;
    chips_.emplace_back(executable, std::move(buffers[chip]), options_[chip], timing_only,
                        period.ChipAt(chip), &network_);
    Enqueue(chip);
  }
}

Statistics Cluster::Run() {
  do {
    RunRounds();
    if (pace_ == Pace::kAhead && network_.is_idle()) {
      puts_have_begun_ = false;
      for (int chip = 0; chip < static_cast<int>(chips_.size()); ++chip) RunAhead(chip);
    }
  } while (TakeNextEvents());
  CheckForDeadlock();

  size_t last = 0;
  for (size_t chip = 0; chip < chips_.size(); ++chip) {
    if (chips_[chip].timer().time() > chips_[last].timer().time()) last = chip;
  }
  const Cycle end = std::max(chips_[last].timer().time(), network_.time());
  chips_.front().limits().CheckTime(end);
  std::vector<Statistics> all;
  for (Chip& chip : chips_) {
    all.push_back(OnChip(period_.ChipAt(all.size()), [&] { return chip.Finish(end); }));
  }
  return Merge(std::move(all), last);
}

Statistics Cluster::Abandon() {
  std::vector<Statistics> all;
  for (Chip& chip : chips_) all.push_back(chip.statistics());
  return Merge(std::move(all), 0);
}

void Cluster::Access(int chip, const links::Command& put, bool writes, Cycle start,
                     Cycle min_cycles, int ticket) {
  timing::ChipTimer& timer = chips_[chip].timer();
  if (start < timer.last_event()) throw Overtaken();
  puts_have_begun_ = true;
  timer.Access(put, writes, start, min_cycles, ticket);
  next_events_[chip] = timer.next_event();
}

void Cluster::Land(int sender, const links::Command& put) {
  OnChip(period_.ChipAt(sender), [&] { chips_[sender].CheckSent(put); });
  chips_[period_.IndexOf(put.chip)].Land(put.payload);
}

void Cluster::Wake(int chip, int core) {
  chips_[chip].timer().Wake(core);
  Enqueue(chip);
}

void Cluster::Enqueue(int chip) {
  if (!is_queued_[chip]) queued_.push_back(chip);
  is_queued_[chip] = true;
}

void Cluster::RunRounds() {
  while (!queued_.empty()) {
    running_.clear();
    for (const int chip : queued_) {
      is_queued_[chip] = false;
      if (OnChip(period_.ChipAt(chip), [&] { return chips_[chip].CatchUp(); }))
        running_.push_back(chip);
      next_events_[chip] = chips_[chip].timer().next_event();
    }
    queued_.clear();
    if (running_.empty()) return;

    busy_.clear();
    for (const int chip : running_) chips_[chip].StartRound(busy_);
    chips_.front().RunOnPool(busy_);
    for (const int chip : running_) {
      OnChip(period_.ChipAt(chip), [&] { chips_[chip].EndRound(); });
      Enqueue(chip);
    }
  }
}

void Cluster::RunAhead(int chip) {
  if (puts_have_begun_ || network_.StuckAt(period_.ChipAt(chip))) return;
  const uint64_t attempts = network_.attempts();
  while (next_events_[chip] != kNever && network_.attempts() == attempts) {
    chips_[chip].limits().CheckTime(next_events_[chip]);
    chips_[chip].timer().Step();
    Enqueue(chip);
    RunRounds();
  }
}

bool Cluster::TakeNextEvents() {
  const Cycle now =
      std::min(network_.next_event(), *std::min_element(next_events_.begin(), next_events_.end()));
  if (now == kNever) return false;
  chips_.front().limits().CheckTime(now);
  for (int chip = 0; chip < static_cast<int>(chips_.size()); ++chip) {
    if (next_events_[chip] != now) continue;
    chips_[chip].timer().Step();
    Enqueue(chip);
  }
  while (network_.next_event() == now) network_.Step();
  return true;
}

void Cluster::CheckForDeadlock() const {
  std::string states;
  bool any_stuck = false;
  for (int chip = 0; chip < static_cast<int>(chips_.size()); ++chip) {
    OnChip(period_.ChipAt(chip), [&] { chips_[chip].CheckMulticasts(); });
    const std::optional<uint32_t> instruction = network_.StuckAt(period_.ChipAt(chip));
    any_stuck |= instruction.has_value();
    states += Concat(
        "\n  chip ", period_.ChipAt(chip),
        instruction ? " waits at " + DescribeInstruction(program_, *instruction) : " has halted");
  }
  if (any_stuck) {
    Fail(ErrorCode::kFailedPrecondition, "deadlock: the chips that run '", program_.name,
         "' wait for signals that none will send; do all of them reach the same collectives?",
         states);
  }
}

Statistics Cluster::Merge(std::vector<Statistics> chips, size_t reported) {
  std::vector<TraceEvent> trace;
  std::vector<NocEvent> noc_trace;
  int64_t dropped = 0;
  for (size_t chip = 0; chip < chips.size(); ++chip) {
    for (TraceEvent event : chips[chip].trace) {
      event.core += static_cast<int>(period_.ChipAt(chip) * program_.target.cores);
      trace.push_back(event);
    }
    for (NocEvent event : chips[chip].noc_trace) {
      event.chip = period_.ChipAt(chip);
      noc_trace.push_back(event);
    }
    dropped += chips[chip].dropped_events;
  }
  std::stable_sort(trace.begin(), trace.end(),
                   [](const TraceEvent& a, const TraceEvent& b) { return a.start < b.start; });
  Statistics merged = std::move(chips[reported]);
  merged.trace = std::move(trace);
  merged.noc_trace = std::move(noc_trace);
  merged.dropped_events = dropped;
  network_.Report(merged);
  return merged;
}

}  // namespace npu
