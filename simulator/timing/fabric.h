// All that lies between the cores and the buffers: HBM, L2, the network, and the link to the host.
#ifndef SIMULATOR_TIMING_FABRIC_H_
#define SIMULATOR_TIMING_FABRIC_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <string>
#include <tuple>
#include <vector>

#include "simulator/timing/bandwidth.h"
#include "simulator/timing/dram.h"
#include "simulator/timing/mesh.h"
#include "simulator/timing/scoreboard.h"

namespace npu::timing {

// A plain transfer uses one memory, and is a flow that shares its bandwidth. Any other is a job,
// which has several legs and ends with the last of them. DRAM must see transfers in the order that
// they start, so where it has structure a plain one is a job too, until then.
class Fabric {
 public:
  using Port = Bandwidth::Port;

  // A transfer, a preload or a put's access that has ended. For the scalar unit, an alarm.
  struct Done {
    Port port;
    Cycle start;  // When its data began to move, if that was later than its core expected.
    Cycle end;
    Stall cause;  // What may have slowed it.
  };

  // When a transfer's data could start to move, if nothing else held it up.
  struct FirstByte {
    Cycle after_memory;
    Cycle after_network;
  };

  // What a transfer does in one memory.
  struct Access {
    Space space;
    int64_t bytes;
    DramAccess dram;
  };

  struct Preload {
    uint32_t instruction;
    Space source;
    Space destination;
    int64_t read_bytes;
    int64_t written_bytes;
    Cycle min_cycles;
    Cycle issued;
    DramAccess read_in_dram;
    DramAccess written_in_dram;
  };

  Fabric(const Program& program, Ledger& ledger);

  // Takes the transfer at the head of a queue, which is free from `free_at`. Nothing that is
  // submitted may start before the last event.
  FirstByte Submit(int core, Unit unit, const Entry& entry, DramAccess dram, Cycle free_at);
  void Submit(int core, const Preload& preload, Cycle free_at);
  void SubmitPut(int ticket, uint32_t instruction, Access access, Cycle start, Cycle min_cycles);
  // Has the core woken at this cycle.
  void SetAlarm(int core, Cycle time);

  // What a transfer waits for until its first byte.
  Stall WaitFor(Space space) const { return memories_[IndexOf(space)].on_latency; }
  // How long the bytes take with their memory to themselves.
  Cycle CyclesAlone(Space space, int64_t bytes) const;
  // How long the cores take to accept the bytes that a preload writes.
  Cycle CyclesToAccept(uint32_t buffer, const Footprint& footprint, int64_t bytes);

  // Nothing that is here ends before this, unless it is a multicast that lacks a member.
  Cycle next_event() const { return next_event_; }
  Cycle last_event() const { return now_; }
  bool IsWaitingForGroup(int core) const { return is_waiting_[core]; }
  // Says why, if some multicast has not begun.
  std::optional<std::string> DescribeWaiting() const;

  // Moves to the next event, and calls finish(Done) for all that ends there.
  template <typename Finish>
  void Step(Finish finish) {
    now_ = next_event_;
    for (Memory& memory : memories_) {
      if (memory.bandwidth.next_event() != now_) continue;
      memory.bandwidth.Step([&, cause = memory.on_bandwidth](Port port, Cycle) {
        port.is_job ? EndLeg(port.number, cause) : finish(Done{port, 0, now_, cause});
      });
    }
    TakeEvents();
    for (const Done& done : done_) finish(done);
    done_.clear();
    FindNextEvent();
  }

  void Report(Statistics& statistics) const;

 private:
  struct Memory {
    Bandwidth bandwidth;
    Cycle latency;
    Stall on_latency;
    Stall on_bandwidth;
  };

  struct Job {
    std::vector<Port> ports;
    uint32_t instruction = 0;
    Mesh::Path path;
    std::vector<Access> accesses;
    bool is_plain = false;
    Cycle min_cycles = 0;
    Cycle requested = 0;  // When it could start, but for the transfers before it in its queue.
    Cycle start = 0;
    int legs = 0;
  };

  // A multicast that some of its members have come to.
  struct PendingMulticast {
    int job;
    int16_t sender;
    uint32_t buffer;
    Footprint footprint;
    int disagrees = -1;  // A core whose load is not the same.
  };

  struct Event {
    enum class Kind : uint8_t { kEndLeg, kAlarm, kStart };

    // At one time they go by core, and puts by their rows, so the order in which the host ran the
    // cores does not matter.
    bool operator>(const Event& other) const {
      return std::tie(time, kind, place, unit) >
             std::tie(other.time, other.kind, other.place, other.unit);
    }

    Cycle time;
    Kind kind;
    int64_t place;  // Its core, if it has one.
    Unit unit;
    int job;
  };

  Cycle LatencyOf(Space space) const;
  static int IndexOf(Space space) {
    return space == Space::kL2 ? 1 : space == Space::kHost ? 2 : 0;
  }
  int NewJob(uint32_t instruction);
  int JobOfTransfer(int core, Unit unit, const Entry& entry, DramAccess dram);
  void AddFlow(Port port, Space space, Cycle start, int64_t bytes, Cycle min_cycles);
  void StartFlows(const Job& job, Port port, Cycle min_cycles);
  void Schedule(int job, Event::Kind kind, Cycle time);
  void TakeEvents();
  void Start(int job);
  void EndLeg(int job, Stall cause);
  void FindNextEvent();

  const Program& program_;
  std::array<Memory, 3> memories_;
  Mesh mesh_;
  std::optional<Dram> dram_;
  std::vector<std::array<DramTime, kUnitCount>> entered_;  // By core. See Dram::Serve.
  std::vector<DramTime> dram_busy_;                        // By kernel.
  Cycle now_ = 0;
  Cycle next_event_ = kNever;
  std::deque<Job> jobs_;
  std::vector<int> free_jobs_;
  std::map<std::tuple<int, int, int>, PendingMulticast> pending_;  // By first, count and stride.
  std::vector<bool> is_waiting_;                                   // By core.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<Done> done_;
};

}  // namespace npu::timing

#endif  // SIMULATOR_TIMING_FABRIC_H_
