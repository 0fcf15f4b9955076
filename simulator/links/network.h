// The link queues and counters of every core in a launch. docs/multichip.md describes the model.
//
// Unlike tile instructions, these take effect in simulated time: a put's bytes are copied when the
// model says that they land, and a core that waits goes on only then. So what a chip sees of the
// others cannot depend on how the host ran them.
#ifndef SIMULATOR_LINKS_NETWORK_H_
#define SIMULATOR_LINKS_NETWORK_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <vector>

#include "simulator/links/command.h"
#include "simulator/links/period.h"
#include "simulator/links/wires.h"
#include "visa/native/topology.h"

namespace npu::links {

// What the network asks of the chips, which go by their indices in the period.
class Endpoints {
 public:
  // Passes one end of a put through a chip's HBM, and then calls Network::FinishAccess(ticket).
  virtual void Access(int chip, const Command& put, bool writes, Cycle start, Cycle min_cycles,
                      int ticket) = 0;
  virtual void Land(int sender, const Command& put) = 0;
  // The core may be able to issue what it could not.
  virtual void Wake(int chip, int core) = 0;

 protected:
  ~Endpoints() = default;
};

class Network {
 public:
  Network(const Target& target, Period period, Endpoints& endpoints, int64_t trace_events);

  const Topology& topology() const { return topology_; }

  // Keeps a command until the timing model reaches it. Different cores may post at the same time.
  void Post(int chip, int core, Command command);
  // Issues the core's oldest such command, at `time` or later. Returns when, or nothing if the core
  // must try again once it is woken.
  std::optional<Cycle> Issue(int chip, int core, Cycle time);

  // Events here and in the chips' HBM must be taken in the order of their cycles.
  Cycle next_event() const;
  void Step();
  void FinishAccess(int ticket, Cycle time);
  // The cycle of the latest event.
  Cycle time() const { return now_; }

  // Whether every queue is empty, and every signal that has landed was expected.
  bool is_idle() const { return outstanding_ == 0; }
  // How often Issue has been called.
  uint64_t attempts() const { return attempts_; }

  // The instruction at which one of the chip's cores or queues is waiting, if any is.
  std::optional<uint32_t> StuckAt(int chip) const;
  void Report(Statistics& statistics) { wires_.Report(statistics); }

 private:
  struct Counter {
    int64_t landed = 0;
    int64_t expected = 0;
    unsigned held_links = 0;  // A bit for each queue that waits for it.
  };

  struct Entry {
    Command command;  // A hold's `count` is now the total that it waits for.
    int queue;
    Cycle ready;  // When it was issued, and later when the holds ahead of it ended.
    int legs;     // Those of its journey that are not over.
  };

  // Entries pass three marks in turn: they are released by the holds ahead, leave, and land.
  struct Queue {
    std::deque<Entry> entries;
    size_t released = 0;
    size_t left = 0;
    Cycle last_ready = 0;
    Cycle free_at = 0;
    // Of the put that is leaving: its route, and which of reading and crossing are not over.
    std::vector<int> route;
    int hops = 0;
    int busy = 0;
  };

  struct Node {
    Counter& CounterAt(size_t number) {
      if (number >= counters.size()) counters.resize(number + 1);
      return counters[number];
    }

    std::deque<Command> posted;
    std::vector<Counter> counters;
    bool is_blocked = false;
  };

  struct Event {
    bool operator>(const Event& other) const {
      return std::tie(time, order) > std::tie(other.time, other.order);
    }

    Cycle time;
    uint64_t order;
    bool starts;  // Whether the entry starts on its links, or else arrives.
    Entry* entry;
  };

  int IndexOf(int queue) const { return queue / links_ / cores_; }
  int NodeOf(int chip, int core) const { return period_.IndexOf(chip) * cores_ + core; }
  Cycle LatencyOf(const Queue& queue) const;

  int64_t Expect(Counter& counter, int64_t count);
  void Pump(int index);
  void BeginPut(Entry& entry);
  void EndSendingLeg(int index);
  void EndLeg(Entry& entry);
  void CountSignal(int node, int counter);
  void WakeIfBlocked(int node);
  void Schedule(Cycle time, Entry& entry, bool starts = false);
  int TicketFor(Entry& entry, bool writes);

  const Target& target_;
  const int cores_;
  const int links_;
  const Topology topology_;
  const Period period_;
  Endpoints& endpoints_;
  std::vector<Node> nodes_;    // By simulated chip, then by core.
  std::vector<Queue> queues_;  // By node, then by link.
  Wires wires_;

  Cycle now_ = 0;
  int64_t outstanding_ = 0;  // Entries, and signals that no core expects yet.
  uint64_t attempts_ = 0;
  uint64_t scheduled_ = 0;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<std::pair<Entry*, bool>> tickets_;  // Whose each access is, and whether it writes.
  std::vector<int> free_tickets_;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_NETWORK_H_
