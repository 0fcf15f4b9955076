#include "simulator/timing/fabric.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu::timing {
namespace {

bool AreSame(const Footprint& a, const Footprint& b) {
  return (a.span.empty() && b.span.empty()) || a == b;
}

}  // namespace

Fabric::Fabric(const Program& program, Ledger& ledger)
    : program_(program),
      memories_{{{Bandwidth(HbmParts(program.target)), program.target.hbm_latency_cycles,
                  Stall::kHbmLatency, Stall::kHbmBandwidth},
                 {Bandwidth(program.target.l2_bytes_per_cycle * kPartsPerByte),
                  program.target.l2_latency_cycles, Stall::kL2Latency, Stall::kL2Bandwidth},
                 {Bandwidth(HostParts(program.target)), program.target.host_latency_cycles,
                  Stall::kHostLatency, Stall::kHostBandwidth}}},
      mesh_(program, ledger),
      is_waiting_(program.target.cores) {
  if (!HasDram(program.target)) return;
  dram_.emplace(program.target);
  entered_.resize(program.target.cores);
  dram_busy_.resize(program.kernels.size());
}

Cycle Fabric::LatencyOf(Space space) const {
  return space == Space::kCores ? 0 : memories_[IndexOf(space)].latency;
}

Cycle Fabric::CyclesAlone(Space space, int64_t bytes) const {
  return space == Space::kCores ? 0 : memories_[IndexOf(space)].bandwidth.CyclesAlone(bytes);
}

Cycle Fabric::CyclesToAccept(uint32_t buffer, const Footprint& footprint, int64_t bytes) {
  const int64_t page = program_.buffers[buffer].page;
  if (page == 0) return 1;
  const std::vector<int64_t>& owners = mesh_.Owners(page, footprint, bytes);
  return CeilDiv(*std::max_element(owners.begin(), owners.end()), QueueRate(program_.target));
}

void Fabric::AddFlow(Port port, Space space, Cycle start, int64_t bytes, Cycle min_cycles) {
  memories_[IndexOf(space)].bandwidth.Submit(port, start, bytes, min_cycles);
  next_event_ = std::min(next_event_, start);
}

void Fabric::SubmitPut(int ticket, uint32_t instruction, Access access, Cycle start,
                       Cycle min_cycles) {
  const Port port{ticket, Unit::kLink};
  if (!access.dram.load) return AddFlow(port, access.space, start, access.bytes, min_cycles);
  const int64_t place = -1 - (2 * access.dram.shift + access.dram.load->writes);
  const int number = NewJob(instruction);
  Job& job = jobs_[number];
  job.ports.push_back(port);
  job.accesses.push_back(std::move(access));
  job.is_plain = true;
  job.min_cycles = min_cycles;
  events_.push({start, Event::Kind::kStart, place, Unit::kLink, number});
  next_event_ = std::min(next_event_, start);
}

// A request goes out as soon as it is ready, so its latency passes behind the transfers before it.
Fabric::FirstByte Fabric::Submit(int core, Unit unit, const Entry& entry, DramAccess dram,
                                 Cycle free_at) {
  const Touch& touch = entry.touch;
  const Cycle after_memory = entry.ready + LatencyOf(touch.space);
  if (touch.space != Space::kCores && touch.group.count == 0 && !dram.load) {
    const Cycle start = std::max(after_memory, free_at);
    AddFlow({core, unit}, touch.space, start, entry.buffer_bytes, entry.cycles);
    return {after_memory, after_memory};
  }

  const auto [sender, first, count, stride] = touch.group;
  const std::tuple key(first, count, stride);
  auto found = pending_.find(key);
  const int number = found == pending_.end() ? JobOfTransfer(core, unit, entry, std::move(dram))
                                             : found->second.job;
  Job& job = jobs_[number];
  const FirstByte first_byte{after_memory, after_memory + job.path.latency};
  job.ports.push_back({core, unit});
  job.requested = std::max(job.requested, first_byte.after_network);
  job.start = std::max({job.start, first_byte.after_network, free_at});
  job.min_cycles = std::max(job.min_cycles, entry.cycles);
  if (count != 0) {
    found =
        pending_.try_emplace(key, PendingMulticast{number, sender, touch.buffer, entry.footprint})
            .first;
    PendingMulticast& multicast = found->second;
    if (multicast.sender != sender || multicast.buffer != touch.buffer ||
        !AreSame(multicast.footprint, entry.footprint)) {
      multicast.disagrees = core;
    }
    is_waiting_[core] = true;
    if (static_cast<int>(job.ports.size()) < count || multicast.disagrees >= 0) return first_byte;
    pending_.erase(found);
    std::sort(job.ports.begin(), job.ports.end(),
              [](Port a, Port b) { return a.number < b.number; });
    for (const Port port : job.ports) is_waiting_[port.number] = false;
  }
  Schedule(number, Event::Kind::kStart, job.start);
  return first_byte;
}

int Fabric::JobOfTransfer(int core, Unit unit, const Entry& entry, DramAccess dram) {
  const Touch& touch = entry.touch;
  const int number = NewJob(entry.instruction);
  Job& job = jobs_[number];
  const bool is_multicast = touch.group.count != 0;
  if (touch.space == Space::kCores) {
    const int64_t page = program_.buffers[touch.buffer].page;
    mesh_.AddExchange(mesh_.Owners(page, entry.footprint, entry.buffer_bytes),
                      is_multicast ? touch.group.sender : core, unit == Unit::kDmaOut, job.path);
  } else {
    job.accesses.push_back({touch.space, entry.buffer_bytes, std::move(dram)});
    job.is_plain = !is_multicast;
  }
  if (is_multicast) mesh_.AddMulticast(touch.group, entry.buffer_bytes, job.path);
  return number;
}

void Fabric::Submit(int core, const Preload& preload, Cycle free_at) {
  const int number = NewJob(preload.instruction);
  Job& job = jobs_[number];
  job.ports.push_back({core, Unit::kDmaPreload});
  job.accesses.push_back({preload.source, preload.read_bytes, preload.read_in_dram});
  if (preload.destination != Space::kCores) {
    job.accesses.push_back({preload.destination, preload.written_bytes, preload.written_in_dram});
  }
  job.min_cycles = preload.min_cycles;
  const Cycle outward = preload.destination == Space::kHost ? LatencyOf(Space::kHost) : 0;
  job.requested = preload.issued + LatencyOf(preload.source) + outward;
  const Cycle set_up = std::max(preload.issued, free_at) + program_.target.dma_setup_cycles;
  job.start = std::max(job.requested, set_up);
  Schedule(number, Event::Kind::kStart, job.start);
}

void Fabric::SetAlarm(int core, Cycle time) {
  events_.push({time, Event::Kind::kAlarm, core, Unit::kScalar, 0});
  next_event_ = std::min(next_event_, time);
}

int Fabric::NewJob(uint32_t instruction) {
  if (free_jobs_.empty()) {
    free_jobs_.push_back(static_cast<int>(jobs_.size()));
    jobs_.emplace_back();
  }
  const int number = free_jobs_.back();
  free_jobs_.pop_back();
  Job& job = jobs_[number];
  job.ports.clear();
  job.accesses.clear();
  job.path.loads.clear();
  job.path.latency = job.min_cycles = job.requested = job.start = 0;
  job.is_plain = false;
  job.instruction = instruction;
  return number;
}

void Fabric::Schedule(int job, Event::Kind kind, Cycle time) {
  const Port port = jobs_[job].ports.front();
  events_.push({time, kind, port.number, port.unit, job});
  next_event_ = std::min(next_event_, time);
}

void Fabric::TakeEvents() {
  // What has just ended may let others start at this same cycle. They all go in the next step.
  while (!events_.empty() && events_.top().time == now_) {
    const Event event = events_.top();
    if (event.kind == Event::Kind::kStart && !done_.empty()) return;
    events_.pop();
    if (event.kind == Event::Kind::kStart) {
      Start(event.job);
    } else if (event.kind == Event::Kind::kEndLeg) {
      EndLeg(event.job, Stall::kNocBandwidth);
    } else {
      done_.push_back({{static_cast<int>(event.place), Unit::kScalar}, 0, now_, Stall::kPipeline});
    }
  }
}

// Its memory is read no faster than its links can take the bytes.
void Fabric::Start(int number) {
  Job& job = jobs_[number];
  if (job.is_plain) {
    StartFlows(job, job.ports.front(), job.min_cycles);
    return free_jobs_.push_back(number);
  }
  const Cycle end = std::max(mesh_.Reserve(job.path, now_, job.instruction), now_ + job.min_cycles);
  job.legs = 1 + static_cast<int>(job.accesses.size());
  Schedule(number, Event::Kind::kEndLeg, end);
  StartFlows(job, {number, Unit::kScalar, /*is_job=*/true}, end - now_);
}

void Fabric::StartFlows(const Job& job, Port port, Cycle min_cycles) {
  const Port queue = job.ports.front();
  for (const auto& [space, bytes, dram] : job.accesses) {
    if (!dram.load) {
      AddFlow(port, space, now_, bytes, min_cycles);
      continue;
    }
    DramTime of_put = now_;
    DramTime& entered =
        queue.unit == Unit::kLink ? of_put : entered_[queue.number][static_cast<int>(queue.unit)];
    entered = std::clamp<DramTime>(entered, job.requested, now_);
    const Dram::Charge charge = dram_->Serve(dram, now_, entered);
    dram_busy_[program_.instructions[job.instruction].kernel] += charge.busy;
    AddFlow(port, space, now_, std::max(bytes, charge.bytes),
            std::max(min_cycles, charge.min_cycles));
  }
}

void Fabric::EndLeg(int number, Stall cause) {
  Job& job = jobs_[number];
  if (--job.legs > 0) return;
  for (const Port port : job.ports) done_.push_back({port, job.start, now_, cause});
  free_jobs_.push_back(number);
}

void Fabric::FindNextEvent() {
  next_event_ = events_.empty() ? kNever : events_.top().time;
  for (const Memory& memory : memories_)
    next_event_ = std::min(next_event_, memory.bandwidth.next_event());
}

void Fabric::Report(Statistics& statistics) const {
  mesh_.Report(statistics);
  for (size_t kernel = 0; kernel < dram_busy_.size(); ++kernel) {
    statistics.kernel_spread[kernel].dram_busy = std::llround(dram_busy_[kernel]);
  }
}

std::optional<std::string> Fabric::DescribeWaiting() const {
  if (pending_.empty()) return std::nullopt;
  const auto& [key, multicast] = *pending_.begin();
  const auto [first, count, stride] = key;
  const Job& job = jobs_[multicast.job];
  const std::string waiting = Concat("core ", job.ports.front().number, " waits at ",
                                     DescribeInstruction(program_, job.instruction));
  if (multicast.disagrees >= 0) {
    return Concat(waiting, ", where core ", multicast.disagrees,
                  " names another region or another sender");
  }
  int absent = first;
  const auto is_absent = [&](Port port) { return port.number == absent; };
  while (std::any_of(job.ports.begin(), job.ports.end(), is_absent)) absent += stride;
  return Concat(waiting, " for core ", absent, ", which never comes to that multicast");
}

}  // namespace npu::timing
