#include "simulator/timing/dram_walk.h"

#include <algorithm>
#include <utility>

namespace npu::timing {
namespace {

// Runs, and rows of runs. So many go round the banks of any real memory many times.
constexpr int64_t kMaxSteps = 1 << 14;
// Enough for the count of requests in a queue to settle.
constexpr int kRounds = 8;

// Returns when it starts.
DramTime Take(DramLoad::Use& use, DramTime from, DramTime time) {
  const DramTime start = std::max(use.end, from);
  use.busy += time;
  use.end = start + time;
  return start;
}

// How long each resource takes over a full queue of visits that have so many bursts.
DramLoad::ByResource QueueTimes(const DramPart& part, double bursts, bool writes) {
  // The first visit at each bank has some bursts in that bank's queue, and the rest wait behind.
  // The more visits there are, the more of them meet at a bank.
  const double banks = part.banks.value() / part.channels.value();
  double behind = part.queue;
  for (int round = 0; round < kRounds; ++round) {
    const double visits = behind / bursts;
    behind = part.queue + part.bank_queue * std::min(visits / (1 + visits / (2 * banks)), banks);
  }
  const double at_channel = behind + part.bank_queue;
  const auto time_of = [&](double queued, DramTime visit) {
    return std::max(queued / bursts * visit - part.open_row, visit);
  };
  return {time_of(at_channel, bursts * part.burst), time_of(at_channel, part.activate),
          time_of(part.queue + part.bank_queue, part.Visit(bursts, writes))};
}

}  // namespace

DramWalk::DramWalk(const DramPart& part, bool writes)
    : part_(part), channels_(part.channels.value()), banks_(part.banks.value()) {
  load_.writes = writes;
}

bool DramWalk::Add(const Footprint& footprint, int64_t offset) {
  if (footprint.span.empty()) return true;
  const Footprint whole = footprint.WithoutGapsUnder(part_.burst_bytes.value());
  return AddRuns(whole.axes, whole.rank, whole.span.begin + offset, whole.run);
}

bool DramWalk::AddRuns(const Footprint::Axis* axes, int rank, int64_t begin, int64_t run) {
  if (rank == 0) return AddRun(begin, begin + run);
  const auto [count, stride] = axes[rank - 1];
  for (int64_t i = 0; i < count; ++i) {
    if (!AddRuns(axes, rank - 1, begin + i * stride, run)) return false;
  }
  return true;
}

bool DramWalk::AddRun(int64_t begin, int64_t end) {
  const int64_t last = part_.burst_bytes.Ceil(end);
  for (int64_t burst = part_.burst_bytes.Floor(begin); burst < last;) {
    if (++steps_ > kMaxSteps) return false;
    const int64_t row = part_.row_bursts.Floor(burst);
    if (row != row_ && bursts_in_row_ != 0) AddVisit(row_, std::exchange(bursts_in_row_, 0));
    row_ = row;
    const int64_t next = std::min((row + 1) * part_.row_bursts.value(), last);
    bursts_in_row_ += next - std::exchange(burst, next);
  }
  return true;
}

void DramWalk::AddVisit(int64_t row, int64_t bursts) {
  const DramTime data = bursts * part_.burst, whole = part_.Visit(bursts, load_.writes);
  Channel& channel = channels_[part_.channels.Remainder(row)];
  const bool is_first = channel.place == kNone;
  if (is_first) {
    channel.place = static_cast<int>(load_.channels.size());
    load_.channels.push_back({row, {}, {}, 0});
  }
  Bank& bank = banks_[part_.banks.Remainder(row)];
  if (bank.place == kNone) {
    bank.place = static_cast<int>(load_.banks.size());
    load_.banks.push_back({row, row, {}, whole - data});
  }
  DramLoad::Channel& of_channel = load_.channels[channel.place];
  DramLoad::Bank& of_bank = load_.banks[bank.place];

  WaitUntilAtMost(channel, part_.queue - 1);
  const DramTime now = load_.entered;
  const DramTime on_bus = Take(of_channel.bus, now, data);
  DramTime start = on_bus;
  if (const Visit* const open = FindOpen(bank, row)) {
    const auto [first, before] = open->served;
    Take(of_bank.use, now,
         part_.Visit(before + bursts, load_.writes) - part_.Visit(before, load_.writes));
    start = std::max(start, first + before * part_.burst);
  } else {
    const DramTime visit = part_.Visit(bursts, load_.writes, WaitForTurns(channel, row, bursts));
    start = std::max(
        {start, Take(of_channel.activates, now, part_.activate), Take(of_bank.use, now, visit)});
    // HBM's latency includes opening a row, but the request holds its place meanwhile.
    start += part_.open_row;
    of_bank.use.end = std::max(of_bank.use.end, on_bus + whole);
    of_bank.last_row = row;
  }
  visits_.push_back({row, {start, bursts}, bank.last_visit});
  channel.last_visit = bank.last_visit = static_cast<int>(visits_.size()) - 1;
  bursts_ += bursts;
  Enqueue(channel, bank);
  WaitUntilAtMost(channel, part_.queue);
  const DramTime spare = load_.entered - of_channel.bus.busy;
  of_channel.needed = is_first ? spare : std::min(of_channel.needed, spare);
}

// A request needs no activate if its row was the last at its bank, or others still wait for it.
const DramWalk::Visit* DramWalk::FindOpen(const Bank& bank, int64_t row) const {
  int64_t passed = 0;
  for (int each = bank.last_visit; each != kNone; each = visits_[each].previous) {
    const Visit& visit = visits_[each];
    if (passed > 0 && (passed >= part_.bank_queue || visit.served.first < load_.entered)) break;
    if (visit.row == row) return &visit;
    passed += visit.served.bursts;
  }
  return nullptr;
}

// Banks of one rank take turns on the bus, burst by burst. So two whose rows are opened one after
// the other keep each other open, and then both close at once.
DramTime DramWalk::WaitForTurns(const Channel& channel, int64_t row, int64_t bursts) const {
  if (channel.last_visit == kNone) return 0;
  const Visit& other = visits_[channel.last_visit];
  if (part_.banks.Remainder(other.row) == part_.banks.Remainder(row)) return 0;
  if (part_.RankOf(other.row) != part_.RankOf(row)) return 0;
  const auto [first, others] = other.served;
  const DramTime left = first + others * part_.burst - (load_.entered + part_.open_row);
  return std::max(std::min(left, std::min(bursts, others) * part_.burst - part_.activate), 0.0);
}

// Each request of the bank's last visit stays in the channel's queue until the bank's has room,
// which is when the request that is `bank_queue` ahead of it is served.
void DramWalk::Enqueue(Channel& channel, const Bank& bank) {
  int64_t skipped = part_.bank_queue, left = visits_[bank.last_visit].served.bursts;
  for (int each = bank.last_visit; each != kNone && left > 0; each = visits_[each].previous) {
    const auto [first, bursts] = visits_[each].served;
    if (first + bursts * part_.burst <= load_.entered) return;
    if (const int64_t count = std::min(bursts - skipped, left); count > 0) {
      channel.queue.push({first + (bursts - skipped - count) * part_.burst, count});
      channel.queued += count;
      left -= count;
    }
    skipped = std::max<int64_t>(skipped - bursts, 0);
  }
}

void DramWalk::WaitUntilAtMost(Channel& channel, int64_t queued) {
  while (channel.queued > queued) {
    const auto [first, bursts] = channel.queue.top();
    const int64_t leaving = std::min(bursts, channel.queued - queued);
    channel.queue.pop();
    if (leaving < bursts) channel.queue.push({first + leaving * part_.burst, bursts - leaving});
    channel.queued -= leaving;
    load_.entered = std::max(load_.entered, first + (leaving - 1) * part_.burst);
  }
}

DramLoad DramWalk::Finish(int64_t bytes) {
  if (bursts_in_row_ != 0) AddVisit(row_, bursts_in_row_);
  if (visits_.empty()) return std::move(load_);

  const double scale = static_cast<double>(part_.burst_bytes.Floor(bytes)) / bursts_;
  const DramTime delay = (scale - 1) * load_.entered;
  DramTime busiest = 0;
  const auto extend = [&](DramLoad::Use& use) {
    use.busy *= scale;
    use.end = std::max(use.end + delay, use.busy);
    busiest = std::max(busiest, use.busy);
  };
  for (DramLoad::Channel& channel : load_.channels) {
    extend(channel.bus);
    extend(channel.activates);
  }
  for (DramLoad::Bank& bank : load_.banks) extend(bank.use);
  load_.entered += delay;
  load_.blocked = std::max(load_.entered - busiest, 0.0);

  const double bursts = static_cast<double>(bursts_) / visits_.size();
  const DramTime data = bursts * part_.burst;
  load_.queued = QueueTimes(part_, bursts, load_.writes);
  load_.moved = {0, std::max(part_.activate - data, 0.0), part_.Visit(bursts, load_.writes) - data};
  return std::move(load_);
}

}  // namespace npu::timing
