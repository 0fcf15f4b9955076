#include "simulator/timing/chip_timer.h"

#include <algorithm>
#include <tuple>

#include "simulator/links/network.h"

namespace npu::timing {

ChipTimer::ChipTimer(const Executable& executable, const LaunchOptions& options,
                     Statistics& statistics, int chip, links::Network* network)
    : target_(executable.program().target),
      statistics_(statistics),
      network_(network),
      ledger_(executable, options, statistics),
      fabric_(executable.program(), ledger_) {
  cores_.reserve(target_.cores);
  for (int core = 0; core < target_.cores; ++core) {
    cores_.emplace_back(chip, core, target_, fabric_, ledger_, network);
  }
}

bool ChipTimer::Advance() {
  // Records yet to come may start a transfer before the fabric's next event.
  while (!AdvanceCores()) {
    if (fabric_.next_event() == kNever) return false;
    Step();
  }
  return true;
}

bool ChipTimer::AdvanceCores() {
  bool needs_records = false;
  do {
    for (CoreTimer& core : cores_) {
      if (!core.CanAdvance()) continue;
      core.Advance();
      needs_records |= core.state() == CoreTimer::State::kNeedsRecords;
    }
  } while (ReleaseBarrier());
  return needs_records;
}

void ChipTimer::Step() {
  fabric_.Step([this](const Fabric::Done& done) {
    switch (done.port.unit) {
      case Unit::kLink:
        return network_->FinishAccess(done.port.number, done.end);
      case Unit::kScalar:
        return cores_[done.port.number].Wake();
      case Unit::kDmaPreload:
        return cores_[done.port.number].FinishPreload(done);
      default:
        return cores_[done.port.number].FinishTransfer(done);
    }
  });
}

bool ChipTimer::HasEnded() const {
  bool any_ended = false;
  for (const CoreTimer& core : cores_) {
    if (core.state() == CoreTimer::State::kEnded) {
      any_ended = true;
    } else if (core.state() != CoreTimer::State::kNeedsRelease) {
      return false;
    }
  }
  return any_ended;
}

void ChipTimer::Access(const links::Command& put, bool writes, Cycle start, Cycle min_cycles,
                       int ticket) {
  const links::Payload& payload = put.payload;
  const int64_t bytes = writes ? payload.written_bytes : payload.read_bytes;
  const uint32_t buffer = writes ? payload.dst.buffer : payload.src_buffer;
  const Space space = ledger_.program().buffers[buffer].space;
  fabric_.SubmitPut(ticket, put.instruction,
                    {space, bytes, writes ? payload.written_in_dram : payload.read_in_dram}, start,
                    min_cycles);
  ledger_.CountTraffic(put.instruction, buffer, writes, bytes, Span{});
}

const CoreTimer& ChipTimer::LatestCore() const {
  return *std::max_element(cores_.begin(), cores_.end(),
                           [](const auto& a, const auto& b) { return a.time() < b.time(); });
}

bool ChipTimer::ReleaseBarrier() {
  const CoreTimer* latest = nullptr;
  Cycle last_arrival = -1;
  for (const CoreTimer& core : cores_) {
    const Cycle arrival = core.ArrivalTime();
    if (arrival == kNever) return false;
    if (arrival > last_arrival) {
      last_arrival = arrival;
      latest = &core;
    }
  }
  for (CoreTimer& core : cores_) {
    core.Release(last_arrival + target_.barrier_cycles, &core == latest);
  }
  ++barriers_released_;
  return true;
}

void ChipTimer::Finish(Cycle min_end) {
  const CoreTimer& latest = LatestCore();
  const Cycle end = std::max(latest.time(), min_end);
  statistics_.cores.reserve(cores_.size());
  for (CoreTimer& core : cores_) statistics_.cores.push_back(core.Finish(end, &core == &latest));

  ledger_.Finish();
  fabric_.Report(statistics_);
  statistics_.launch_cycles = target_.launch_cycles;
  for (const Site& site : statistics_.sites) statistics_.total += site.work;
  statistics_.total.cycles = end;
  std::stable_sort(statistics_.trace.begin(), statistics_.trace.end(),
                   [](const TraceEvent& a, const TraceEvent& b) {
                     return std::tie(a.start, a.core, a.issued) <
                            std::tie(b.start, b.core, b.issued);
                   });
}

}  // namespace npu::timing
