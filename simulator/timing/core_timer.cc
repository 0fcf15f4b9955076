#include "simulator/timing/core_timer.h"

#include <algorithm>
#include <utility>

#include "simulator/links/network.h"

namespace npu::timing {
namespace {

constexpr Cycle kAtOnce = -1;

bool IsDma(Unit unit) { return unit == Unit::kDmaIn || unit == Unit::kDmaOut; }

static_assert(static_cast<int>(Stall::kOnDmaIn) == QueueOf(Unit::kDmaIn) &&
              static_cast<int>(Stall::kOnVector) == QueueOf(Unit::kVector));

}  // namespace

CoreTimer::CoreTimer(int chip, int core, const Target& target, Fabric& fabric, Ledger& ledger,
                     links::Network* network)
    : chip_(chip),
      core_(core),
      target_(target),
      fabric_(fabric),
      ledger_(ledger),
      network_(network),
      scoreboard_(target.scalar_scoreboard_entries),
      wake_(kAtOnce),
      charges_(ledger.site_count(), target.launch_cycles) {
  scalar().IdleUntil(target.launch_cycles);
}

void CoreTimer::Advance() {
  wake_ = kNever;
  state_ = State::kNeedsFabric;
  while (!records_.empty()) {
    Record& record = records_.front();
    ledger_.CountBusy(core_, Unit::kScalar, record.instruction, record.scalar_cycles);
    scalar().BusyUntil(now() + std::exchange(record.scalar_cycles, 0));
    if (!Consume(record)) return;
    records_.Pop();
    if (state_ == State::kEnded) return;
  }
  state_ = State::kNeedsRecords;
  wake_ = kAtOnce;
}

bool CoreTimer::Consume(const Record& record) {
  switch (record.kind) {
    case Record::Kind::kTile:
      return Issue(record);
    case Record::Kind::kBarrier:
      if (!arrival_) Arrive(record);
      return Await(record);
    case Record::Kind::kArrive:
      Arrive(record);
      ledger_.Trace(
          {core_, static_cast<int>(record.instruction), now() - 1, now() - 1, now(), now()});
      return true;
    case Record::Kind::kAwait:
    case Record::Kind::kImpliedAwait:
      return Await(record);
    case Record::Kind::kEnd:
      return End(record);
    case Record::Kind::kScalarAccess:
      if (!AwaitHazards(record)) return false;
      break;
    case Record::Kind::kLink:
      if (!IssueToNetwork(record)) return false;
      break;
    case Record::Kind::kPreload:
      if (!IssuePreload(record)) return false;
      break;
    case Record::Kind::kSettle:
      if (!Settle(record.amount)) return false;
      break;
    case Record::Kind::kScalar:
      break;
  }
  const Cycle start = now();
  scalar().BusyUntil(start + 1);
  ledger_.CountBusy(core_, Unit::kScalar, record.instruction, 1);
  ledger_.TraceScalar({core_, static_cast<int>(record.instruction), start, start, now(), now()});
  return true;
}

bool CoreTimer::Issue(const Record& record) {
  if (scoreboard_.full()) {
    if (!RetireEarliest()) return false;
    scalar().StallUntil(charges_.until(), Stall::kScoreboardFull);
  }
  scalar().BusyUntil(now() + 1);
  scoreboard_.Add(record, now());
  Schedule(QueueOf(record.unit));

  const Cost& cost = record.cost;
  Work& work = ledger_.WorkOf(ledger_.SiteOf(record.instruction));
  ++work.instructions;
  work.macs += cost.macs;
  work.padded_macs += cost.padded_macs;
  work.vector_elements += cost.vector_elements;
  const bool writes = record.touch.access == Touch::Access::kWrites;
  const Span span = record.touch.access == Touch::Access::kReads ? record.footprint.span : Span{};
  if (const Group group = record.touch.group; group.count == 0 || group.sender == core_) {
    ledger_.CountTraffic(record.instruction, record.touch.buffer, writes, cost.buffer_bytes, span);
  }
  ledger_.CountBusy(core_, Unit::kScalar, record.instruction, 1);
  ledger_.CountBusy(core_, record.unit, record.instruction, cost.cycles);
  return true;
}

bool CoreTimer::AwaitHazards(const Record& record) {
  Waits waits = {};
  scoreboard_.FindHazards(record, now(), waits);
  Cycle ready = now();
  Stall cause = Stall::kPipeline;
  if (!FindReadyTime(QueueOf(Unit::kScalar), waits, ready, cause)) return false;
  scalar().StallUntil(ready, cause);
  return true;
}

// The scoreboard cannot see what other chips touch, so a link instruction waits for all of it.
bool CoreTimer::IssueToNetwork(const Record& record) {
  if (!Drain()) return false;
  const std::optional<Cycle> issued = network_->Issue(chip_, core_, time());
  if (!issued) return false;
  scalar().StallUntil(*issued, Stall::kLink);
  Charge(record.instruction, now() + 1);
  return true;
}

// It holds the scalar unit until the queue has room, and what overlaps either end is done.
bool CoreTimer::IssuePreload(const Record& record) {
  Record reading = record;
  reading.touch.access = Touch::Access::kReads;
  reading.touch.buffer = record.source_buffer;
  reading.footprint = Footprint::Contiguous({0, kMaxBufferBytes});
  if (!Settle(target_.scalar_scoreboard_entries - 1)) return false;
  if (!AwaitHazards(record) || !AwaitHazards(reading)) return false;

  const uint32_t instruction = record.instruction, buffer = record.touch.buffer;
  const int64_t written = record.cost.buffer_bytes;
  preloads_.push_back(
      {{instruction, ledger_.program().buffers[record.source_buffer].space, record.touch.space,
        record.amount, written, fabric_.CyclesToAccept(buffer, record.footprint, written),
        now() + 1, records_.PopAccess(Unit::kDmaPreload), records_.PopAccess(Unit::kDmaPreload)}});
  if (preloads_done_ + 1 == preloads_.size()) {
    const Cycle free_at = preloads_done_ == 0 ? 0 : preloads_[preloads_done_ - 1].done;
    fabric_.Submit(core_, preloads_.back().preload, free_at);
  }
  ++ledger_.WorkOf(ledger_.SiteOf(instruction)).instructions;
  ledger_.CountTraffic(instruction, record.source_buffer, /*writes=*/false, record.amount, {});
  ledger_.CountTraffic(instruction, buffer, /*writes=*/true, written, {});
  return true;
}

void CoreTimer::FinishPreload(const Fabric::Done& done) {
  const Fabric::Preload& preload = preloads_[preloads_done_].preload;
  preloads_[preloads_done_++].done = done.end;
  ledger_.Trace({core_, static_cast<int>(preload.instruction), preload.issued, done.start, done.end,
                 done.end});
  if (preloads_done_ < preloads_.size())
    fabric_.Submit(core_, preloads_[preloads_done_].preload, done.end);
  wake_ = kAtOnce;
}

// The wait is charged to the preload, whose bytes it is for.
bool CoreTimer::Settle(int64_t left) {
  while (static_cast<int64_t>(preloads_.size()) > left) {
    if (preloads_done_ == 0) return false;
    const QueuedPreload oldest = preloads_.front();
    preloads_.erase(preloads_.begin());
    --preloads_done_;
    if (oldest.done <= now()) continue;
    RetireUntil(oldest.done);
    scalar().StallUntil(oldest.done, Stall::kPreload);
    Charge(oldest.preload.instruction, now());
  }
  return true;
}

void CoreTimer::Wake() { wake_ = kAtOnce; }

bool CoreTimer::Drain() {
  while (!scoreboard_.empty()) {
    if (!RetireEarliest()) return false;
  }
  return true;
}

void CoreTimer::Arrive(const Record& record) {
  scalar().BusyUntil(now() + 1);
  arrival_ = Arrival{record.instruction, time(), {}, scoreboard_.size()};
  for (int index = 0; index < kQueueCount; ++index) {
    arrival_->ahead[index] = scoreboard_[index].issued;
  }
  if (scoreboard_.empty()) charges_.Close();
}

Cycle CoreTimer::ArrivalTime() const {
  if (!arrival_ || arrival_->release != kNever) return kNever;
  Cycle time = arrival_->time;
  Stall cause;
  return FindReadyTime(QueueOf(Unit::kScalar), arrival_->ahead, time, cause) ? time : kNever;
}

void CoreTimer::Release(Cycle time, bool critical) {
  arrival_->release = time;
  arrival_->is_critical = critical;
  if (state_ == State::kNeedsRelease) wake_ = kAtOnce;
}

bool CoreTimer::Await(const Record& record) {
  const Cycle release = arrival_->release;
  if (release == kNever) {
    state_ = State::kNeedsRelease;
    return false;
  }
  while (arrival_->unretired > 0) {
    if (!RetireEarliest()) return false;
  }
  // A `barrier` has had its cycle.
  const Cycle start = record.kind == Record::Kind::kBarrier ? now() - 1 : now();
  if (record.kind == Record::Kind::kAwait) scalar().BusyUntil(start + 1);
  scalar().StallUntil(release, Stall::kBarrier);
  if (now() > start) {
    ledger_.Trace({core_, static_cast<int>(record.instruction), start, start, now(), now()});
  }
  if (arrival_->is_critical) PostCharges(arrival_->instruction, release);
  charges_.Open(release);
  arrival_.reset();
  return true;
}

bool CoreTimer::End(const Record& record) {
  if (!Settle(0) || !Drain()) return false;
  last_instruction_ = record.instruction;
  state_ = State::kEnded;
  return true;
}

// Instructions leave the scoreboard only when their place is needed, and in the order in which they
// are done. Each is charged the cycles since the one before.
bool CoreTimer::RetireEarliest() {
  int earliest = 0;
  Cycle done = kNever;
  bool any_untimed = false;
  for (int index = 0; index < kQueueCount; ++index) {
    const Queue& queue = scoreboard_[index];
    if (queue.retired == queue.timed) {
      any_untimed |= queue.retired < queue.issued;
    } else if (queue[queue.retired].done < done) {
      done = queue[queue.retired].done;
      earliest = index;
    }
  }
  // The rest of its group may yet come to a multicast, so that it ends before any event now known.
  if (fabric_.IsWaitingForGroup(core_) && done > std::max(group_ready_, fabric_.last_event())) {
    if (done != kNever) fabric_.SetAlarm(core_, done);
    return false;
  }
  if (any_untimed && done >= fabric_.next_event()) {
    wake_ = done;
    return false;
  }
  const Queue& queue = scoreboard_[earliest];
  Charge(queue[queue.retired].instruction, done);
  if (arrival_ && queue.retired < arrival_->ahead[earliest]) {
    arrival_->time = std::max(arrival_->time, done);
    if (--arrival_->unretired == 0) charges_.Close();
  }
  scoreboard_.Retire(earliest);
  return true;
}

// The fabric has come to `time`, so all that is done by then is timed.
void CoreTimer::RetireUntil(Cycle time) {
  const auto has_one_done = [&](int index) {
    const Queue& queue = scoreboard_[index];
    return queue.retired < queue.timed && queue[queue.retired].done < time;
  };
  for (int index = 0; index < kQueueCount; ++index) {
    while (has_one_done(index) && RetireEarliest()) {
    }
  }
}

// Times as many of a queue's instructions as can be. Returns whether others may now follow.
bool CoreTimer::Schedule(int index) {
  const Unit unit = UnitOfQueue(index);
  Queue& queue = scoreboard_[index];
  const uint64_t timed = queue.timed;
  while (queue.ready < queue.issued) {
    Entry& entry = queue[queue.ready];
    entry.ready = std::max(entry.issued, last_ready_[index]);
    entry.cause = Stall::kPipeline;
    if (!FindReadyTime(index, entry.waits, entry.ready, entry.cause)) break;
    last_ready_[index] = entry.ready;
    const bool is_first = queue.ready++ == queue.timed;
    if (!IsDma(unit)) {
      Compute(unit, entry);
      ++queue.timed;
    } else if (is_first) {
      StartTransfer(unit);
    }
  }
  return queue.timed != timed;
}

// Raises `ready` to when the waits are over. Returns false if that is not known yet.
bool CoreTimer::FindReadyTime(int waiter, const Waits& waits, Cycle& ready, Stall& cause) const {
  for (int index = 0; index < kQueueCount; ++index) {
    const Queue& queue = scoreboard_[index];
    // What has retired was done before anything that is still untimed, and so is not the last.
    if (waits[index] <= queue.retired) continue;
    if (waits[index] > queue.timed) return false;
    if (const Cycle done = queue[waits[index] - 1].done; done > ready) {
      ready = done;
      cause = index == waiter ? Stall::kPipeline : static_cast<Stall>(index);
    }
  }
  return true;
}

void CoreTimer::Compute(Unit unit, Entry& entry) {
  Engine& engine = EngineOf(unit);
  engine.IdleUntil(entry.issued);
  engine.StallUntil(entry.ready, entry.cause);
  const Cycle start = engine.until;
  engine.BusyUntil(start + entry.cycles);
  entry.done = engine.until + entry.latency;
  ledger_.TraceTile(unit, {core_, static_cast<int>(entry.instruction), entry.issued, start,
                           engine.until, entry.done});
}

void CoreTimer::StartTransfer(Unit unit) {
  const Queue& queue = scoreboard_[QueueOf(unit)];
  const Entry& entry = queue[queue.timed];
  Engine& engine = EngineOf(unit);
  engine.IdleUntil(entry.issued);
  engine.StallUntil(entry.ready, entry.cause);
  engine.StallUntil(engine.until + target_.dma_setup_cycles, fabric_.WaitFor(entry.touch.space));
  const auto [after_memory, after_network] =
      fabric_.Submit(core_, unit, entry, records_.PopAccess(unit), engine.until);
  engine.StallUntil(after_memory, fabric_.WaitFor(entry.touch.space));
  engine.StallUntil(after_network, Stall::kNocLatency);
  if (entry.touch.group.count != 0) group_ready_ = engine.until;
}

void CoreTimer::FinishTransfer(const Fabric::Done& done) {
  const Unit unit = done.port.unit;
  Queue& queue = scoreboard_[QueueOf(unit)];
  Entry& entry = queue[queue.timed++];
  Engine& engine = EngineOf(unit);
  engine.StallUntil(done.start, Stall::kMulticast);
  const Cycle start = engine.until;
  const Cycle alone = fabric_.CyclesAlone(entry.touch.space, entry.buffer_bytes);
  engine.BusyUntil(start + std::max(entry.cycles, alone));
  engine.StallUntil(done.end, done.cause);
  entry.done = engine.until;
  ledger_.TraceTile(unit, {core_, static_cast<int>(entry.instruction), entry.issued, start,
                           entry.done, entry.done});

  if (queue.timed < queue.ready) StartTransfer(unit);
  for (bool again = true; again;) {
    again = false;
    for (int index = 0; index < kQueueCount; ++index) again |= Schedule(index);
  }
  wake_ = kAtOnce;
}

std::array<EngineCycles, kEngineCount> CoreTimer::Finish(Cycle time, bool critical) {
  charges_.Close();
  if (critical) PostCharges(last_instruction_, time);
  std::array<EngineCycles, kEngineCount> cycles;
  for (int unit = 0; unit < kEngineCount; ++unit) {
    engines_[unit].IdleUntil(time);
    cycles[unit] = engines_[unit].cycles;
  }
  return cycles;
}

// What is left until `end` is charged to `last_instruction`.
void CoreTimer::PostCharges(uint32_t last_instruction, Cycle end) {
  const Cycle rest = end - charges_.Post(ledger_);
  if (rest > 0) ledger_.WorkOf(ledger_.SiteOf(last_instruction)).cycles += rest;
}

}  // namespace npu::timing
