// A core, as a state machine that can be stopped after any instruction and resumed on any thread.
//
// It runs its program in order and at once, which is what the program means. When each instruction
// would really happen is for the timing model to work out, from the records that the core emits.
#ifndef SIMULATOR_MACHINE_CORE_H_
#define SIMULATOR_MACHINE_CORE_H_

#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "simulator/checks/preloads.h"
#include "simulator/estimate/unknown_registers.h"
#include "simulator/links/command.h"
#include "simulator/machine/launch_state.h"
#include "simulator/machine/limits.h"
#include "simulator/memory/host_memory.h"
#include "simulator/operations/operation.h"
#include "simulator/timing/record.h"

namespace npu {

class alignas(64) Core {
 public:
  enum class State { kRunnable, kAtBarrier, kAtHostTransfer, kAtWait, kHalted, kTrapped };

  Core(int id, LaunchState& launch, timing::RecordQueue& records);

  State state() const { return state_; }
  bool CanRun() const { return state_ == State::kRunnable && !records_.full(); }

  // Runs for as long as it can, or until more would take its HostEffort since StartRound past
  // `max_effort`. With `must_progress`, the round's first instruction runs however large it is.
  // The caller holds a FloatMode.
  void Run(int64_t max_effort, bool must_progress) noexcept;
  void StartRound() { effort_ = 0; }
  // Goes on from a barrier, a host transfer or a wait.
  void Resume() { state_ = State::kRunnable; }
  // Ends its records where it stands. Returns false if they have no room for that yet.
  bool Abandon();

  // The barrier or host transfer at which it stopped.
  uint32_t stopped_at() const { return latest_; }
  // How many barriers it has reached.
  int64_t arrivals() const { return arrivals_; }
  const Operation& host_transfer() const { return operation_; }
  // Throws what it trapped on, saying where.
  [[noreturn]] void ThrowTrap() const;

  int64_t sram_peak_bytes() const { return sram_peak_bytes_; }
  const Activity& activity() const { return activity_; }
  // How often it came to the start of each kernel. Only core 0 counts.
  std::vector<int64_t> KernelRuns() const;

 private:
  // These return false if the core must stop, to run the same instruction later.
  bool Step(const Instruction& instruction);
  bool Issue(const Instruction& instruction);

  void Assign(const Instruction& instruction, int64_t value);
  void Branch(const Instruction& instruction, bool taken);
  void Synchronize(Opcode opcode);
  void Arrive();
  void Await(timing::Record::Kind kind, uint32_t instruction);
  void PostToNetwork(const Instruction& instruction);
  void Preload(const Instruction& instruction);
  void Settle(const Instruction& instruction);
  void EndSegment();
  void AccessSram(const Instruction& instruction);
  void EndScalar(uint32_t next);

  // Returns whether every register that the instruction reads is known.
  bool ResolveOperands(const Instruction& instruction);
  void DescribeSram(timing::Touch& touch);
  void DescribeTransfer(timing::Record& record);
  timing::Group DescribeGroup() const;
  links::Payload DescribePut();
  void CountTraffic(Space space, int64_t bytes);
  int64_t WalkRows(const Accessor& by, bool logs, Footprint& reach);
  bool IsInDram(uint32_t buffer) const;
  DramAccess DramAccessOf(int tile, int64_t bytes) const;
  DramAccess DramAccessOfRows(int64_t bytes);
  std::optional<Tile> KnownIndex() const;
  void Emit(timing::Record::Kind kind, uint32_t instruction);

  const int id_;
  LaunchState& launch_;
  timing::RecordQueue& records_;
  const bool traces_scalars_;
  HostBlock sram_;
  const AddressSpace space_;

  State state_ = State::kRunnable;
  uint32_t pc_ = 0;
  uint32_t latest_ = 0;  // The instruction that it last began.
  int64_t arrivals_ = 0;
  std::optional<uint32_t> outstanding_;  // The `arrive` that it has yet to await.
  UnsettledPreloads preloads_;
  Registers registers_ = {};
  estimate::UnknownRegisters unknown_;
  Operation operation_ = {};  // The latest. It is kept here so as not to be cleared each time.

  Meter meter_;
  Cycle warmup_left_;  // The work that its arrays have yet to do at half their rate.
  Cycle unrecorded_cycles_ = 0;
  int64_t effort_ = 0;
  int64_t max_effort_ = 0;
  bool must_progress_ = false;
  int64_t sram_peak_bytes_ = 0;
  Activity activity_;
  uint64_t draws_ = 0;  // Of rows whose indices are unknown.
  // By instruction: the jumps to it, less those from the one before it.
  std::vector<int64_t> net_jumps_;
  std::exception_ptr trap_;
};

}  // namespace npu

#endif  // SIMULATOR_MACHINE_CORE_H_
