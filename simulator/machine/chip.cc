#include "simulator/machine/chip.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu {
namespace {

// In the units of HostEffort. Less than the first is not worth waking a thread for, and the second
// bounds how long a launch takes to notice that it is cancelled.
constexpr int64_t kInlineEffort = 100'000;
constexpr int64_t kRoundEffort = 1'000'000'000;
// Once one core has much to do, the others run here only to show whether they have next to nothing.
constexpr int64_t kTrivialEffort = 5'000;

}  // namespace

Chip::Chip(const Executable& executable, std::vector<Memory> buffers, const LaunchOptions& options,
           bool timing_only, int number, links::Network* network)
    : launch_{executable.program(), options, std::move(buffers), timing_only, number, network},
      timer_(executable, options, statistics_, number, network) {
  const Program& program = launch_.program;
  const int cores = static_cast<int>(program.target.cores);
  statistics_.program = executable.shared_program();
  statistics_.timing_only = timing_only;

  if (timing_only) {
    launch_.guesses.emplace(program, options);
    if (executable.has_data_dependent_timing()) {
      launch_.known = std::make_unique<estimate::KnownValues>(cores, launch_.buffers);
    }
  } else {
    ThreadPool& pool = options.pool != nullptr ? *options.pool : ThreadPool::Shared();
    if (pool.threads() > 1) launch_.workers = &pool;
    if (pool.threads() > 1 && cores * program.target.chips > 1 && !options.check) pool_ = &pool;
    if (cores > 1) launch_.races.emplace(program);
    if (options.check) launch_.checker.emplace(program);
  }

  cores_.reserve(cores);
  for (int id = 0; id < cores; ++id) cores_.emplace_back(id, launch_, timer_.RecordsOf(id));
}

bool Chip::RunRound() {
  busy_.clear();
  StartRound(busy_);
  RunOnPool(busy_);
  CheckForTraps();
  if (!timer_.Advance()) CheckMulticasts();
  CheckTime();
  ServeHost();
  PassBarrier();
  if (!timer_.HasEnded()) return true;
  CheckEnd();
  return false;
}

void Chip::StartRound(std::vector<Core*>& busy) {
  const engines::FloatMode mode;
  for (Core& core : cores_) {
    if (!core.CanRun()) continue;
    launch_.limits.Poll();
    core.StartRound();
    if (pool_ == nullptr) {
      core.Run(kRoundEffort, /*must_progress=*/true);
    } else {
      core.Run(busy.empty() ? kInlineEffort : kTrivialEffort, /*must_progress=*/false);
      if (core.CanRun()) busy.push_back(&core);
    }
  }
}

void Chip::RunOnPool(const std::vector<Core*>& busy) const {
  if (busy.empty()) return;
  // Hundreds of cores make a long round, so the launching thread polls before each that it takes.
  const std::thread::id launcher = std::this_thread::get_id();
  std::exception_ptr interruption;
  std::atomic<bool> stops = false;
  pool_->RunCores(static_cast<int>(busy.size()), [&](int index) {
    if (stops) return;
    try {
      if (std::this_thread::get_id() == launcher) launch_.limits.Poll();
    } catch (...) {
      interruption = std::current_exception();
      stops = true;
      return;
    }
    const engines::FloatMode mode;
    busy[index]->Run(kRoundEffort, /*must_progress=*/true);
  });
  if (interruption) std::rethrow_exception(interruption);
}

void Chip::EndRound() {
  CheckForTraps();
  CheckTime();
  ServeHost();
}

bool Chip::CatchUp() {
  if (has_halted_) return false;
  if (timer_.AdvanceCores()) {
    for (size_t id = 0; id < cores_.size(); ++id) {
      const bool has_waited = timer_.RecordsOf(id).empty();
      if (cores_[id].state() == Core::State::kAtWait && has_waited) cores_[id].Resume();
    }
    PassBarrier();
    return true;
  }
  has_halted_ = timer_.HasEnded();
  if (has_halted_) CheckEnd();
  return false;
}

void Chip::CheckSent(const links::Command& put) {
  if (!launch_.checker) return;
  const links::Tiles& tiles = *put.payload.tiles;
  try {
    launch_.checker->CheckSent(tiles.src_place, Footprint::Of(tiles.src, tiles.src_place.span));
  } catch (const Error& error) {
    Fail(error.code(), error.what(), " (", DescribeInstruction(launch_.program, put.instruction),
         ")");
  }
}

void Chip::Land(const links::Payload& payload) {
  const Place& place = payload.dst;
  if (place.elements == 0) return;
  if (launch_.known) launch_.known->Forget(place);
  if (launch_.timing_only) return;
  Tile dst = payload.tiles->dst;
  dst.data = launch_.buffers[place.buffer].data + place.offset;
  launch_.limits.Poll();
  // Unlike Copy, this allows for a put to its own chip that overwrites its source.
  engines::Map(Opcode::kVmov, dst, &payload.tiles->src, launch_.workers);
  if (launch_.checker) launch_.checker->Receive(place, Footprint::Of(dst, place.span));
}

void Chip::CheckForTraps() const {
  for (const Core& core : cores_) {
    if (core.state() == Core::State::kTrapped) core.ThrowTrap();
  }
}

void Chip::ServeHost() {
  for (Core& core : cores_) {
    if (core.state() != Core::State::kAtHostTransfer) continue;
    TransferWithHost(core);
    core.Resume();
  }
}

void Chip::TransferWithHost(const Core& core) {
  const Operation& operation = core.host_transfer();
  const int64_t channel = operation.scalars[0];
  const int64_t bytes = operation.places[0].span.size();
  HostTransfer& total = host_transfers_[{core.stopped_at(), channel}];
  total = {static_cast<int>(core.stopped_at()), channel, total.count + 1, total.bytes + bytes};
  if (launch_.timing_only) return;

  const LaunchOptions& options = launch_.options;
  if (operation.opcode == Opcode::kSend && options.send) {
    options.send(channel, operation.tiles[0].data, bytes);
  } else if (operation.opcode == Opcode::kRecv && options.recv) {
    options.recv(channel, operation.tiles[0].data, bytes);
  } else {
    Fail(ErrorCode::kFailedPrecondition, "the launch has no host callback for channel ", channel,
         " (", DescribeInstruction(launch_.program, core.stopped_at()), ")");
  }
}

void Chip::PassBarrier() {
  if (launch_.races) launch_.races->CheckEndedPhases();
  for (Core& core : cores_) {
    const bool is_released = core.arrivals() == timer_.barriers_released();
    if (core.state() == Core::State::kAtBarrier && is_released) core.Resume();
  }
}

void Chip::CheckMulticasts() const {
  if (const std::optional<std::string> cause = timer_.DescribeWaiting()) {
    Fail(ErrorCode::kFailedPrecondition, "deadlock: ", *cause);
  }
}

void Chip::CheckEnd() {
  if (launch_.races) launch_.races->CheckLastPhase();
  const auto first_in = [this](Core::State state) {
    return std::find_if(cores_.begin(), cores_.end(),
                        [=](const Core& core) { return core.state() == state; });
  };
  const auto waiting = first_in(Core::State::kAtBarrier);
  if (waiting == cores_.end()) return;
  Fail(ErrorCode::kFailedPrecondition, "deadlock: core ",
       first_in(Core::State::kHalted) - cores_.begin(), " has halted, while core ",
       waiting - cores_.begin(), " waits at ",
       DescribeInstruction(launch_.program, waiting->stopped_at()));
}

Statistics Chip::Abandon() {
  for (bool all_ended = false, is_stuck = false; !all_ended && !is_stuck;) {
    all_ended = true;
    for (Core& core : cores_) all_ended &= core.Abandon();
    is_stuck = !timer_.Advance() && timer_.DescribeWaiting();
  }
  return std::move(statistics_);
}

Statistics Chip::Finish(Cycle min_end) {
  if (launch_.checker) launch_.checker->CheckOutputs();
  timer_.Finish(min_end);
  for (const Core& core : cores_) {
    statistics_.sram_peak_bytes = std::max(statistics_.sram_peak_bytes, core.sram_peak_bytes());
    statistics_.activity += core.activity();
  }
  statistics_.sram_peak_bytes += launch_.program.target.sram_bytes - launch_.own_sram_bytes;
  statistics_.kernel_runs = cores_[0].KernelRuns();
  for (const BufferSpec& buffer : launch_.program.buffers) {
    if (buffer.space == Space::kCores) continue;
    int64_t& peak = buffer.space == Space::kL2     ? statistics_.l2_peak_bytes
                    : buffer.space == Space::kHost ? statistics_.host_peak_bytes
                                                   : statistics_.hbm_peak_bytes;
    if (buffer.alias == BufferSpec::kNoAlias && __builtin_add_overflow(peak, buffer.bytes, &peak)) {
      Fail(ErrorCode::kResourceExhausted, "the program's buffers are larger than any HBM");
    }
  }
  for (const auto& [key, total] : host_transfers_) statistics_.host_transfers.push_back(total);
  if (launch_.guesses) statistics_.assumptions = launch_.guesses->assumptions();
  return std::move(statistics_);
}

}  // namespace npu
