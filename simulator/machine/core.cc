#include "simulator/machine/core.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "simulator/links/network.h"
#include "simulator/operations/execute.h"
#include "simulator/operations/indexed_rows.h"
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
      Meet(instruction.opcode);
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

void Core::Meet(Opcode opcode) {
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

void Core::PostToNetwork(const Instruction& instruction) {
  ResolveOperands(instruction);
  links::Command command = links::Command::Of(operation_, pc_, launch_.program.target,
                                              launch_.network->topology(), launch_.chip);
  if (operation_.opcode == Opcode::kPut) command.payload = DescribePut();
  launch_.network->Post(launch_.chip, id_, std::move(command));
  Emit(Record::Kind::kLink, pc_++);
  if (operation_.opcode == Opcode::kWait) state_ = State::kAtWait;
}

void Core::Preload(const Instruction& instruction) {
  const bool exact = ResolveOperands(instruction);
  const Program& program = launch_.program;
  const uint32_t dst = operation_.places[0].buffer, src = operation_.places[1].buffer;
  const RaceDetector::Access write{{id_, pc_, dst, true}, operation_.FootprintOf(0), nullptr};
  const RaceDetector::Access read{{id_, pc_, src, false}, operation_.FootprintOf(1), nullptr};
  Record& record = records_.next();
  record.touch = Touch{SramIntervals::None(),
                       Touch::Access::kWrites,
                       false,
                       false,
                       program.buffers[dst].space,
                       dst,
                       {}};
  record.footprint = write.footprint;
  record.cost.buffer_bytes = launch_.rates.BurstBytes(write.footprint);
  record.source_buffer = src;
  record.amount = launch_.rates.BurstBytes(read.footprint);
  CountTraffic(program.buffers[src].space, record.amount);
  CountTraffic(record.touch.space, record.cost.buffer_bytes);
  // It is not charged for what a stride of 0 repeats, so nothing else would bound the host's work.
  if (operation_.places[0].elements > record.cost.buffer_bytes) {
    Fail(ErrorCode::kInvalidArgument, "a preload may write each byte only once");
  }

  preloads_.Settle(program.target.scalar_scoreboard_entries - 1);
  for (const RaceDetector::Access& access : {read, write}) {
    preloads_.Check(program, access.by, access.footprint);
    if (launch_.races) launch_.races->Log(access.by, access.footprint);
  }
  preloads_.Add(read, write);
  if (launch_.checker) launch_.checker->Check(id_, operation_, space_);
  if (launch_.timing_only) {
    if (launch_.known) launch_.known->Apply(id_, operation_, exact, write.footprint.span);
  } else if (!operation_.IsEmpty()) {
    Execute(operation_, launch_.workers);
  }
  Emit(Record::Kind::kPreload, pc_++);
}

void Core::Settle(const Instruction& instruction) {
  const int64_t left = instruction[0].value.Read(registers_);
  if (left < 0) Fail(ErrorCode::kInvalidArgument, "a settle cannot leave ", left, " preloads");
  preloads_.Settle(left);
  records_.next().amount = left;
  Emit(Record::Kind::kSettle, pc_++);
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
  touch = Touch{SramIntervals::None(), Touch::Access::kNone, false, false, Space::kHbm, 0, {}};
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

void Core::DescribeTransfer(Record& record) {
  const int tile = operation_.hbm_tile;
  const Accessor by{id_, pc_, operation_.places[tile].buffer, tile == 0 && operation_.Writes()};
  const BufferSpec& buffer = launch_.program.buffers[by.buffer];
  const bool is_writable = IsWritable(buffer);
  const bool logs = is_writable && launch_.races;

  int64_t bytes;
  if (operation_.IsIndexed()) {
    bytes = WalkRows(by, logs, record.footprint);
  } else {
    record.footprint = operation_.FootprintOf(tile);
    bytes = launch_.rates.BurstBytes(record.footprint);
    if (logs) launch_.races->Log(by, record.footprint);
  }
  if (!preloads_.empty()) preloads_.Check(launch_.program, by, record.footprint);
  if (operation_.is_multicast) record.touch.group = DescribeGroup();
  const bool crosses = operation_.IsHostTransfer() && HasHostLink(launch_.program.target);
  const Space space = crosses ? Space::kHost : buffer.space;
  if (record.touch.group.count == 0 || record.touch.group.sender == id_) CountTraffic(space, bytes);
  record.cost.buffer_bytes = bytes;
  record.touch.space = space;
  record.touch.buffer = by.buffer;
  record.touch.is_host_transfer = operation_.IsHostTransfer();
  if (is_writable) record.touch.access = by.writes ? Touch::Access::kWrites : Touch::Access::kReads;
}

// A group of one core makes a plain load.
timing::Group Core::DescribeGroup() const {
  const auto [sender, first, count, stride] = operation_.scalars;
  const int64_t cores = launch_.program.target.cores;
  const auto is_within = [&](int64_t value, int64_t least) {
    return least <= value && value <= cores;
  };
  const auto has = [&, first = first, count = count, stride = stride](int64_t core) {
    return core >= first && (core - first) % stride == 0 && (core - first) / stride < count;
  };
  if (!is_within(first, 0) || !is_within(count, 1) || !is_within(stride, 1) ||
      first + (count - 1) * stride >= cores) {
    Fail(ErrorCode::kOutOfRange, "the chip has no group of ", count, " cores from core ", first,
         ", ", stride, " apart");
  }
  for (const int64_t core : {int64_t{id_}, sender}) {
    if (!has(core)) {
      Fail(ErrorCode::kInvalidArgument, "core ", core, " is not among the ", count, " from core ",
           first, ", ", stride, " apart");
    }
  }
  if (count == 1) return {};
  const auto narrow = [](int64_t value) { return static_cast<int16_t>(value); };
  return {narrow(sender), narrow(first), narrow(count), narrow(stride)};
}

void Core::CountTraffic(Space space, int64_t bytes) {
  meter_.Count(bytes);
  if (space == Space::kHbm) meter_.OccupyHbm(launch_.rates.OfHbm(bytes));
  if (space == Space::kCores) activity_.sram_bytes += bytes;
}

links::Payload Core::DescribePut() {
  const Place& src = operation_.places[1];
  links::Payload payload;
  payload.bytes = src.elements * SizeOf(operation_.tiles[1].dtype);
  // The core's other links may be busy at the same time.
  meter_.Occupy(Unit::kLink,
                launch_.rates.OfPut(payload.bytes) / links::LinksOf(launch_.program.target));

  const Footprint read = operation_.FootprintOf(1);
  payload.read_bytes = launch_.rates.BurstBytes(read);
  payload.written_bytes = launch_.rates.BurstBytes(operation_.FootprintOf(0));
  payload.src_buffer = src.buffer;
  payload.dst = operation_.places[0];
  // Every chip may put to the same one.
  meter_.Count((payload.bytes + payload.read_bytes + payload.written_bytes) *
               launch_.program.target.chips);

  preloads_.Check(launch_.program, {id_, pc_, src.buffer, /*writes=*/false}, read);
  if (launch_.races && IsWritable(launch_.program.buffers[src.buffer])) {
    launch_.races->Log({id_, pc_, src.buffer, /*writes=*/false}, read);
  }
  if (!launch_.timing_only) {
    payload.tiles.reset(new links::Tiles{operation_.tiles[0], operation_.tiles[1], src});
  }
  return payload;
}

// Returns the bytes that the rows of a gather or scatter cost, and sets `reach` to their hull.
int64_t Core::WalkRows(const Accessor& by, bool logs, Footprint& reach) {
  const IndexedRows rows(operation_, space_);
  const std::optional<Tile> index =
      launch_.timing_only ? launch_.known->Fetch(id_, operation_, 2) : operation_.tiles[2];
  if (!index) {
    launch_.guesses->Note(Assumption::Kind::kIndices, pc_);
    reach = Footprint::Contiguous(rows.SpanIfConsecutive());
    return rows.count() * launch_.rates.BurstBytes(rows.first_row());
  }

  RaceDetector::AccessSet* const access_set = logs ? &launch_.races->AccessSetOf(by) : nullptr;
  const timing::Rates rates = launch_.rates;  // A copy stays in registers.
  int64_t bytes = 0;
  Span hull = {kMaxBufferBytes, 0};
  const auto extend = [&](Span row) {
    hull = {std::min(hull.begin, row.begin), std::max(hull.end, row.end)};
  };
  if (rows.are_contiguous()) {
    rows.ForEachSpan(*index, [&](Span row) {
      bytes += rates.BurstBytes(row);
      extend(row);
      if (access_set != nullptr) access_set->Add(row);
    });
  } else {
    rows.ForEach(*index, [&](const Footprint& row) {
      bytes += rates.BurstBytes(row);
      extend(row.span);
      if (access_set != nullptr) access_set->Add(row);
    });
  }
  reach = Footprint::Contiguous(bytes == 0 ? Span{} : hull);
  return bytes;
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
