#include "simulator/machine/core.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "simulator/operations/execute.h"
#include "simulator/operations/scalar_unit.h"
#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu {
namespace {

using timing::Record;
using timing::SramIntervals;
using timing::Touch;

// Scalar code emits a record at least this often, so that even an endless loop fills the queue and
// returns to a launch that can be cancelled.
constexpr Cycle kMaxUnrecordedCycles = 1 << 12;

}  // namespace

Core::Core(int id, LaunchState& launch, timing::RecordQueue& records)
    : id_(id),
      launch_(launch),
      records_(records),
      traces_scalars_(launch.options.trace_scalars),
      sram_(launch.timing_only ? HostBlock() : HostBlock(launch.program.target.sram_bytes)),
      space_{launch.program, {sram_.data(), launch.own_sram_bytes}, launch.buffers},
      meter_(launch.limits, launch.program.target),
      warmup_left_(launch.program.target.matrix_warmup_cycles),
      net_jumps_(id == 0 ? launch.program.instructions.size() + 1 : 0) {}

void Core::Run(int64_t max_effort, bool must_progress) noexcept {
  max_effort_ = max_effort;
  must_progress_ = must_progress;
  const Instruction* const code = launch_.program.instructions.data();
  const auto end = static_cast<uint32_t>(launch_.program.instructions.size());
  try {
    while (CanRun()) {
      if (pc_ < end) {
        if (!Step(code[latest_ = pc_])) return;
      } else if (outstanding_) {
        Await(Record::Kind::kImpliedAwait, latest_ = *outstanding_);
      } else {
        Emit(Record::Kind::kEnd, latest_);
        state_ = State::kHalted;
      }
    }
  } catch (...) {
    trap_ = std::current_exception();
    state_ = State::kTrapped;
  }
}

bool Core::Abandon() {
  if (state_ == State::kHalted) return true;
  if (records_.full()) return false;
  Emit(Record::Kind::kEnd, latest_);
  state_ = State::kHalted;
  return true;
}

std::vector<int64_t> Core::KernelRuns() const {
  std::vector<int64_t> runs;
  int64_t count = 1;  // Of the instruction before `next`. The launch falls into the first.
  size_t next = 0;
  for (const Kernel& kernel : launch_.program.kernels) {
    while (next <= kernel.begin) count += net_jumps_[next++];
    runs.push_back(count);
  }
  return runs;
}

void Core::ThrowTrap() const {
  const std::string where =
      Concat(" (core ", id_, ", ", DescribeInstruction(launch_.program, latest_), ")");
  try {
    std::rethrow_exception(trap_);
  } catch (const Error& error) {
    Fail(error.code(), error.what(), where);
  } catch (const std::bad_alloc&) {
    Fail(ErrorCode::kResourceExhausted, "the host is out of memory", where);
  }
}

inline bool Core::Step(const Instruction& instruction) {
  const auto read = [&](int position) { return instruction[position].value.Read(registers_); };
  switch (instruction.opcode) {
#define NPU_ARITHMETIC(Name)                             \
  case Opcode::k##Name:                                  \
    Assign(instruction, scalar::Name(read(1), read(2))); \
    break
#define NPU_BRANCH(Name)                                 \
  case Opcode::k##Name:                                  \
    Branch(instruction, scalar::Name(read(0), read(1))); \
    break
    NPU_ARITHMETIC(Add);
    NPU_ARITHMETIC(Sub);
    NPU_ARITHMETIC(Mul);
    NPU_ARITHMETIC(Div);
    NPU_ARITHMETIC(Rem);
    NPU_ARITHMETIC(Min);
    NPU_ARITHMETIC(Max);
    NPU_ARITHMETIC(And);
    NPU_ARITHMETIC(Or);
    NPU_ARITHMETIC(Xor);
    NPU_ARITHMETIC(Sext);
    NPU_ARITHMETIC(Slt);
    NPU_ARITHMETIC(Seq);
    NPU_BRANCH(Beq);
    NPU_BRANCH(Bne);
    NPU_BRANCH(Blt);
    NPU_BRANCH(Bge);
#undef NPU_ARITHMETIC
#undef NPU_BRANCH
    case Opcode::kMov:
      Assign(instruction, read(1));
      break;
    case Opcode::kSelect:
      Assign(instruction, read(read(1) != 0 ? 2 : 3));
      break;
    case Opcode::kCoreid:
      Assign(instruction, id_);
      break;
    case Opcode::kChipid:
      Assign(instruction, launch_.chip);
      break;
    case Opcode::kAssume: {
      const bool guesses = unknown_.Has(instruction[1].value);
      if (guesses) launch_.guesses->Note(Assumption::Kind::kValue, pc_);
      Assign(instruction, read(guesses ? 2 : 1));
      break;
    }
    case Opcode::kLd:
    case Opcode::kSt:
      AccessSram(instruction);
      break;
    case Opcode::kRequire:
      if (read(0) < 0 && !launch_.guesses) {
        Fail(ErrorCode::kFailedPrecondition, "deadlock: it waits on a semaphore that is ",
             -static_cast<uint64_t>(read(0)), " short, and that nothing will signal");
      }
      EndScalar(pc_ + 1);
      break;
    case Opcode::kJump:
      EndScalar(read(0));
      break;
    case Opcode::kHalt:
      EndScalar(launch_.program.instructions.size());
      break;
    case Opcode::kBarrier:
    case Opcode::kArrive:
    case Opcode::kAwait:
      Synchronize(instruction.opcode);
      break;
    case Opcode::kPreload:
      Preload(instruction);
      break;
    case Opcode::kSettle:
      Settle(instruction);
      break;
      // There is no default, so that a scalar instruction without a case fails the build.
#define NPU_CASE(Name) case Opcode::k##Name:
      NPU_LINK_OPCODES(NPU_CASE)
      PostToNetwork(instruction);
      break;
      NPU_DMA_IN_OPCODES(NPU_CASE)
      NPU_DMA_OUT_OPCODES(NPU_CASE)
      NPU_MATRIX_OPCODES(NPU_CASE)
      NPU_VECTOR_OPCODES(NPU_CASE)
#undef NPU_CASE
      return Issue(instruction);
  }
  return true;
}

inline void Core::Assign(const Instruction& instruction, int64_t value) {
  if (unknown_.any()) unknown_.Propagate(instruction, registers_);
  registers_[instruction[0].value.reg] = value;
  EndScalar(pc_ + 1);
}

inline void Core::Branch(const Instruction& instruction, bool taken) {
  if (unknown_.any() && unknown_.FeedsAnyOperand(instruction)) {
    taken = launch_.guesses->Decide(id_, pc_);
  }
  EndScalar(taken ? instruction[2].value.immediate : pc_ + 1);
}

inline void Core::EndScalar(uint32_t next) {
  if (traces_scalars_ || unrecorded_cycles_ == kMaxUnrecordedCycles) {
    Emit(Record::Kind::kScalar, pc_);
  } else {
    ++unrecorded_cycles_;
  }
  if (next != pc_ + 1 && !net_jumps_.empty()) {
    --net_jumps_[pc_ + 1];
    ++net_jumps_[next];
  }
  pc_ = next;
}

void Core::Synchronize(Opcode opcode) {
  if (opcode == Opcode::kAwait) {
    if (!outstanding_) return EndScalar(pc_ + 1);
    Await(Record::Kind::kAwait, pc_++);
  } else if (outstanding_) {
    Await(Record::Kind::kImpliedAwait, *outstanding_);  // The instruction runs again afterwards.
  } else if (opcode == Opcode::kArrive) {
    Arrive();
    Emit(Record::Kind::kArrive, pc_++);
  } else {
    Arrive();
    Await(Record::Kind::kBarrier, pc_++);
  }
}

void Core::Arrive() {
  ++arrivals_;
  outstanding_ = pc_;
  EndSegment();
}

void Core::EndSegment() {
  if (!launch_.races) return;
  launch_.races->EndSegment(id_);
  preloads_.LogAgain(*launch_.races);
}

void Core::Await(Record::Kind kind, uint32_t instruction) {
  Emit(kind, instruction);
  outstanding_.reset();
  EndSegment();
  state_ = State::kAtBarrier;
}

void Core::AccessSram(const Instruction& instruction) {
  const bool exact = ResolveOperands(instruction);
  const Tile& element = operation_.tiles[0];
  if (launch_.checker) launch_.checker->Check(id_, operation_, space_);

  if (instruction.opcode == Opcode::kLd) {
    std::optional<Tile> known = element;
    if (launch_.timing_only) {
      known = exact ? launch_.known->Fetch(id_, operation_, 0) : std::nullopt;
    }
    registers_[instruction[0].value.reg] = known ? ReadElement(known->dtype, known->data) : 0;
    unknown_.Set(instruction[0].value.reg, !known);
  } else if (!launch_.timing_only) {
    const uint64_t bits = ToElement(element.dtype, operation_.scalars[0]);
    std::memcpy(element.data, &bits, SizeOf(element.dtype));
  } else if (launch_.known) {
    launch_.known->Apply(id_, operation_, exact, operation_.places[0].span);
  }
  DescribeSram(records_.next().touch);
  Emit(Record::Kind::kScalarAccess, pc_++);
}

bool Core::Issue(const Instruction& instruction) {
  const bool exact = ResolveOperands(instruction);
  if (operation_.IsEmpty()) {
    EndScalar(pc_ + 1);
    return true;
  }
  if (!launch_.timing_only) {
    const int64_t effort = effort_ + HostEffort(operation_);
    if (effort > max_effort_ && !(must_progress_ && effort_ == 0)) return false;
    effort_ = effort;
  }

  // The meter comes before all that takes the host as long as the operation is large.
  Record& record = records_.next();
  record.unit = operation_.unit;
  record.cost = launch_.rates.Of(operation_);
  if (record.unit == Unit::kMatrix) {
    const Cycle cold = std::min(record.cost.cycles, warmup_left_);
    warmup_left_ -= cold;
    record.cost.cycles += cold;
  }
  meter_.Occupy(record.unit, record.cost.cycles);
  meter_.Count(std::max(record.cost.padded_macs, record.cost.vector_elements));
  if (launch_.checker) launch_.checker->Check(id_, operation_, space_);

  DescribeSram(record.touch);
  if (operation_.unit == Unit::kMatrix) {
    record.touch.accumulates_product = operation_.accumulates;
    const int width =
        std::max(SizeOf(operation_.tiles[1].dtype), SizeOf(operation_.tiles[2].dtype));
    activity_.matrix_macs[std::min(width / 2, 2)] += record.cost.macs;
  } else if (operation_.IsTransfer()) {
    DescribeTransfer(record);
  }

  if (!launch_.timing_only) {
    Execute(operation_, launch_.workers);
  } else if (launch_.known) {
    const bool writes_hbm = record.touch.access == Touch::Access::kWrites;
    launch_.known->Apply(id_, operation_, exact,
                         writes_hbm ? record.footprint.span : operation_.places[0].span);
  }
  Emit(Record::Kind::kTile, pc_++);
  if (operation_.IsHostTransfer()) state_ = State::kAtHostTransfer;
  return true;
}

bool Core::ResolveOperands(const Instruction& instruction) {
  if (!unknown_.any() || !unknown_.FeedsAnyOperand(instruction)) {
    Resolve(instruction, registers_, space_, operation_);
    return true;
  }
  if (unknown_.FeedsAnAddress(instruction)) launch_.guesses->Note(Assumption::Kind::kOffset, pc_);
  try {
    Resolve(instruction, registers_, space_, operation_);
  } catch (const Error&) {
    // Zero was not a value that the data could have had.
    Resolve(instruction, unknown_.WithUnknownsZeroed(registers_), space_, operation_);
  }
  return false;
}

void Core::DescribeSram(Touch& touch) {
  touch = Touch::Nothing();
  int next_read = SramIntervals::kWritten + 1;
  for (int i = 0; i < operation_.tile_count; ++i) {
    const Place& place = operation_.places[i];
    if (place.form != Form::kSram) continue;
    const bool is_written = i == 0 && operation_.Writes();
    touch.sram.Set(is_written ? SramIntervals::kWritten : next_read++, place.span);
    sram_peak_bytes_ = std::max(sram_peak_bytes_, place.span.end);
    // What is broadcast is read once.
    const int64_t bytes =
        std::min(place.span.size(), place.elements * SizeOf(operation_.tiles[i].dtype));
    meter_.Count(bytes);
    activity_.sram_bytes += bytes;
  }
}

void Core::Emit(Record::Kind kind, uint32_t instruction) {
  const bool is_instruction = kind != Record::Kind::kEnd && kind != Record::Kind::kImpliedAwait;
  if (is_instruction) meter_.Occupy(Unit::kScalar, unrecorded_cycles_ + 1);
  Record& record = records_.next();
  record.kind = kind;
  record.instruction = instruction;
  record.scalar_cycles = std::exchange(unrecorded_cycles_, 0);
  records_.Push();
}

}  // namespace npu
