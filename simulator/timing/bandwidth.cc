#include "simulator/timing/bandwidth.h"

#include <algorithm>

namespace npu::timing {

void Bandwidth::Submit(Port port, Cycle start, int64_t bytes, Cycle min_cycles) {
  const int64_t parts = bytes * kPartsPerByte;
  // Only a transfer of no bytes takes no cycles.
  const int64_t max_rate = parts == 0 ? 1 : std::min(CeilDiv(parts, min_cycles), parts_per_cycle_);
  auto place = flows_.end();
  while (place != flows_.begin() && place[-1].max_rate > max_rate) --place;
  flows_.insert(place, {port, start, parts, max_rate, 0});
  next_event_ = std::min(next_event_, start);
}

void Bandwidth::MoveData() {
  const Cycle elapsed = next_event_ - now_;
  now_ = next_event_;
  finished_.clear();
  auto kept = flows_.begin();
  for (Flow& flow : flows_) {
    flow.remaining -= flow.rate * elapsed;
    if (flow.start <= now_ && flow.remaining <= 0) {
      finished_.push_back(flow.port);
    } else {
      *kept++ = flow;
    }
  }
  flows_.erase(kept, flows_.end());
}

void Bandwidth::Share() {
  int64_t sharers = 0;
  for (const Flow& flow : flows_) sharers += flow.start <= now_;

  int64_t unclaimed = parts_per_cycle_;
  int64_t share = 0;  // Set at the first flow that could use more, as all later ones could.
  next_event_ = kNever;
  for (Flow& flow : flows_) {
    if (flow.start > now_) {
      next_event_ = std::min(next_event_, flow.start);
      continue;
    }
    if (share == 0 && flow.max_rate * sharers <= unclaimed) {
      flow.rate = flow.max_rate;
      unclaimed -= flow.rate;
      --sharers;
    } else {
      if (share == 0) share = std::max<int64_t>(unclaimed / sharers, 1);
      flow.rate = share;
    }
    next_event_ = std::min(next_event_, now_ + CeilDiv(flow.remaining, flow.rate));
  }
}

}  // namespace npu::timing
