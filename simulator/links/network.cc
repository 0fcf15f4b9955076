#include "simulator/links/network.h"

#include <algorithm>
#include <utility>

#include "visa/native/target_rates.h"

namespace npu::links {

Network::Network(const Target& target, Period period, Endpoints& endpoints, int64_t trace_events)
    : target_(target),
      cores_(static_cast<int>(target.cores)),
      links_(LinksOf(target)),
      topology_(target),
      period_(period),
      endpoints_(endpoints),
      nodes_(period.size() * target.cores),
      queues_(nodes_.size() * links_),
      wires_(target, period, static_cast<int>(queues_.size()), trace_events) {}

void Network::Post(int chip, int core, Command command) {
  nodes_[NodeOf(chip, core)].posted.push_back(std::move(command));
}

std::optional<Cycle> Network::Issue(int chip, int core, Cycle time) {
  Node& node = nodes_[NodeOf(chip, core)];
  Command& command = node.posted.front();
  ++attempts_;
  time = std::max(time, now_);
  if (command.opcode == Opcode::kWait) {
    Counter& counter = node.CounterAt(command.counter);
    Expect(counter, std::exchange(command.count, 0));
    node.is_blocked = counter.landed < counter.expected;
    if (node.is_blocked) return std::nullopt;
  } else {
    const int index = NodeOf(chip, core) * links_ + command.link;
    std::deque<Entry>& entries = queues_[index].entries;
    node.is_blocked = static_cast<int64_t>(entries.size()) == target_.link_queue_entries;
    if (node.is_blocked) return std::nullopt;
    if (command.opcode == Opcode::kHold) {
      command.count = Expect(node.CounterAt(command.counter), command.count);
    }
    entries.push_back({std::move(command), index, time + 1, /*legs=*/1});
    ++outstanding_;
    Pump(index);
  }
  node.posted.pop_front();
  return time;
}

Cycle Network::next_event() const {
  return std::min(wires_.next_event(), events_.empty() ? kNever : events_.top().time);
}

void Network::Step() {
  now_ = next_event();
  if (wires_.next_event() == now_) return EndSendingLeg(wires_.Step());
  const Event event = events_.top();
  events_.pop();
  Entry& entry = *event.entry;
  if (!event.starts) return EndLeg(entry);
  wires_.Start(entry.queue, queues_[entry.queue].route, entry.command.payload.bytes,
               entry.command.instruction, now_);
}

void Network::FinishAccess(int ticket, Cycle time) {
  now_ = time;
  const auto [entry, writes] = tickets_[ticket];
  free_tickets_.push_back(ticket);
  writes ? EndLeg(*entry) : EndSendingLeg(entry->queue);
}

std::optional<uint32_t> Network::StuckAt(int chip) const {
  const int first = NodeOf(chip, 0);
  for (int node = first; node < first + cores_; ++node) {
    if (nodes_[node].is_blocked) return nodes_[node].posted.front().instruction;
  }
  for (int index = 0; index < cores_ * links_; ++index) {
    const Queue& queue = queues_[first * links_ + index];
    if (!queue.entries.empty()) return queue.entries.front().command.instruction;
  }
  return std::nullopt;
}

Cycle Network::LatencyOf(const Queue& queue) const {
  return queue.hops * target_.link_latency_cycles;
}

// Returns the total that is now expected.
int64_t Network::Expect(Counter& counter, int64_t count) {
  outstanding_ -= std::clamp<int64_t>(counter.landed - counter.expected, 0, count);
  return counter.expected += count;
}

// Moves the queue's first two marks as far as they can go.
void Network::Pump(int index) {
  Queue& queue = queues_[index];
  for (; queue.released < queue.entries.size(); ++queue.released) {
    Entry& entry = queue.entries[queue.released];
    if (entry.command.opcode == Opcode::kHold) {
      Counter& counter = nodes_[index / links_].counters[entry.command.counter];
      if (counter.landed < entry.command.count) {
        counter.held_links |= 1u << entry.command.link;
        break;
      }
    }
    entry.ready = queue.last_ready = std::max({entry.ready, queue.last_ready, now_});
  }
  for (; queue.busy == 0 && queue.left < queue.released; ++queue.left) {
    Entry& entry = queue.entries[queue.left];
    const Command& command = entry.command;
    // A hold has nowhere to go, and needs no event if it can leave along with what is ahead.
    if (command.opcode == Opcode::kHold && queue.left != 0 && entry.ready <= now_) {
      entry.legs = 0;
      continue;
    }
    const int origin = period_.ChipAt(IndexOf(index));
    const int destination = command.opcode == Opcode::kHold ? origin : command.chip;
    queue.hops = topology_.Route(origin, command.link, destination, queue.route);
    if (command.payload.bytes != 0) return BeginPut(entry);
    Schedule(std::max(entry.ready, queue.free_at) + LatencyOf(queue), entry);
  }
}

// Data is read, crosses the links and is written all at once, so the slowest of these sets its end.
void Network::BeginPut(Entry& entry) {
  Queue& queue = queues_[entry.queue];
  const Command& put = entry.command;
  const bool is_local = queue.route.empty();
  const int64_t rate = is_local ? QueueRate(target_) * kPartsPerByte : LinkParts(target_);
  const Cycle min_cycles = CeilDiv(put.payload.bytes * kPartsPerByte, rate);
  // As for any DMA, the request goes out early, and its latency passes behind earlier transfers.
  const Cycle start = std::max(entry.ready + target_.hbm_latency_cycles, queue.free_at);

  queue.busy = is_local ? 1 : 2;
  entry.legs = 2;
  if (!is_local) Schedule(start, entry, /*starts=*/true);
  endpoints_.Access(IndexOf(entry.queue), put, /*writes=*/false, start, min_cycles,
                    TicketFor(entry, /*writes=*/false));
  endpoints_.Access(period_.IndexOf(put.chip), put, /*writes=*/true, start + LatencyOf(queue),
                    min_cycles, TicketFor(entry, /*writes=*/true));
}

void Network::EndSendingLeg(int index) {
  Queue& queue = queues_[index];
  if (--queue.busy != 0) return;
  queue.free_at = now_;
  Schedule(now_ + LatencyOf(queue), queue.entries[queue.left++]);
  Pump(index);
}

void Network::EndLeg(Entry& entry) {
  --entry.legs;
  const int node = entry.queue / links_;
  Queue& queue = queues_[entry.queue];
  while (!queue.entries.empty() && queue.entries.front().legs == 0) {
    if (static_cast<int64_t>(queue.entries.size()) == target_.link_queue_entries) {
      WakeIfBlocked(node);
    }
    const Command command = std::move(queue.entries.front().command);
    queue.entries.pop_front();
    --queue.released;
    --queue.left;
    --outstanding_;
    if (command.opcode == Opcode::kPut) endpoints_.Land(node / cores_, command);
    if (command.opcode == Opcode::kSignal) {
      CountSignal(NodeOf(command.chip, node % cores_), command.counter);
    }
  }
}

void Network::CountSignal(int node, int counter) {
  Counter& counted = nodes_[node].CounterAt(counter);
  outstanding_ += ++counted.landed > counted.expected;
  const unsigned held_links = std::exchange(counted.held_links, 0);
  for (int link = 0; link < links_; ++link) {
    if (held_links >> link & 1) Pump(node * links_ + link);
  }
  if (counted.landed == counted.expected) WakeIfBlocked(node);
}

void Network::WakeIfBlocked(int node) {
  if (nodes_[node].is_blocked) endpoints_.Wake(node / cores_, node % cores_);
}

void Network::Schedule(Cycle time, Entry& entry, bool starts) {
  events_.push({time, scheduled_++, starts, &entry});
}

int Network::TicketFor(Entry& entry, bool writes) {
  if (free_tickets_.empty()) {
    free_tickets_.push_back(static_cast<int>(tickets_.size()));
    tickets_.emplace_back();
  }
  const int ticket = free_tickets_.back();
  free_tickets_.pop_back();
  tickets_[ticket] = {&entry, writes};
  return ticket;
}

}  // namespace npu::links
