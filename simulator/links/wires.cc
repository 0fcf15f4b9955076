#include "simulator/links/wires.h"

#include <algorithm>
#include <utility>

#include "visa/native/target_rates.h"
#include "visa/native/topology.h"

namespace npu::links {

Wires::Wires(const Target& target, Period period, int queues, int64_t trace_events)
    : topology_(target),
      period_(period),
      all_wires_(static_cast<int>(target.chips) * kMaxLinks),
      bandwidth_(LinkParts(target)),
      trace_events_(trace_events),
      transfers_(queues),
      wires_(period.size() * kMaxLinks),
      work_(wires_.size()) {}

void Wires::Start(int queue, const std::vector<int>& route, int64_t bytes, uint32_t instruction,
                  Cycle now) {
  Transfer& transfer = transfers_[queue];
  transfer.crossings.clear();
  transfer.route.clear();
  transfer.instruction = instruction;
  transfer.remaining = bytes * kPartsPerByte;
  transfer.rate = 0;
  transfer.since = now;
  for (const int link : route) {
    const int wire = period_.IndexOfWire(link);
    std::vector<int>& users = wires_[wire].users;
    if (users.empty()) wires_[wire].counted_until = now;
    if (users.empty() || users.back() != queue) {
      users.push_back(queue);
      transfer.route.push_back(wire);
    }
    transfer.crossings.push_back(wire);
    ++wires_[wire].crossings;
    work_[wire].bytes += bytes;
  }
  Share(transfer.route, now);
}

Cycle Wires::next_event() const { return ends_.empty() ? kNever : ends_.top().first; }

int Wires::Step() {
  const auto [now, queue] = ends_.top();
  Transfer& transfer = transfers_[queue];
  transfer.end = -1;
  for (const int wire : transfer.crossings) --wires_[wire].crossings;
  for (const int wire : transfer.route) {
    std::vector<int>& users = wires_[wire].users;
    users.erase(std::find(users.begin(), users.end(), queue));
    // Transfers that share a link are each charged its cycles since the last one ended.
    const Cycle start = std::exchange(wires_[wire].counted_until, now);
    work_[wire].busy += now - start;
    if (trace_events_ <= 0 || start == now || !topology_.LeavesChip(wire)) continue;
    if (static_cast<int64_t>(trace_.size()) < trace_events_) {
      trace_.push_back({period_.ChipAt(wire / kMaxLinks), wire % kMaxLinks,
                        static_cast<int>(transfer.instruction), start, now});
    } else {
      ++dropped_events_;
    }
  }
  Share(transfer.route, now);
  return queue;
}

// Sets the rate of each transfer that meets the route.
void Wires::Share(const std::vector<int>& route, Cycle now) {
  for (const int changed : route) {
    for (const int queue : wires_[changed].users) {
      Transfer& transfer = transfers_[queue];
      int64_t sharers = 1;
      for (const int wire : transfer.route) {
        sharers = std::max(sharers, wires_[wire].crossings);
      }
      const int64_t rate = std::max<int64_t>(bandwidth_ / sharers, 1);
      if (rate == transfer.rate) continue;
      transfer.remaining -= transfer.rate * (now - std::exchange(transfer.since, now));
      transfer.rate = rate;
      transfer.end = now + (std::max<int64_t>(transfer.remaining, 0) + rate - 1) / rate;
      ends_.emplace(transfer.end, queue);
    }
  }
  while (!ends_.empty() && transfers_[ends_.top().second].end != ends_.top().first) ends_.pop();
}

void Wires::Report(Statistics& statistics) {
  for (int wire = 0; wire < all_wires_; ++wire) {
    const LinkWork& work = work_[period_.IndexOfWire(wire)];
    if (work.bytes == 0 || !topology_.LeavesChip(wire)) continue;
    statistics.links.push_back({wire / kMaxLinks, wire % kMaxLinks, work.bytes, work.busy});
  }
  statistics.link_trace = std::move(trace_);
  statistics.dropped_events += dropped_events_;
}

}  // namespace npu::links
