// The part of a core that tells the timing model, the links and the checks what a transfer touches.
#include <algorithm>
#include <utility>

#include "simulator/links/network.h"
#include "simulator/machine/core.h"
#include "simulator/operations/execute.h"
#include "simulator/operations/indexed_rows.h"
#include "visa/native/error.h"

namespace npu {

using timing::Record;
using timing::Touch;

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
  record.touch = Touch::Nothing();
  record.touch.access = Touch::Access::kWrites;
  record.touch.space = program.buffers[dst].space;
  record.touch.buffer = dst;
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
  if (launch_.dram) {
    records_.PushAccess(Unit::kDmaPreload, DramAccessOf(1, record.amount));
    records_.PushAccess(Unit::kDmaPreload, DramAccessOf(0, record.cost.buffer_bytes));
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
  if (launch_.dram) {
    const int64_t in_dram = crosses ? 0 : bytes;
    records_.PushAccess(record.unit, operation_.IsIndexed() ? DramAccessOfRows(in_dram)
                                                            : DramAccessOf(tile, in_dram));
  }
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
  const auto is_within = [&](int64_t value, int64_t min) { return min <= value && value <= cores; };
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
  payload.read_in_dram = DramAccessOf(1, payload.read_bytes);
  payload.written_in_dram = DramAccessOf(0, payload.written_bytes);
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
  const std::optional<Tile> index = KnownIndex();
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

std::optional<Tile> Core::KnownIndex() const {
  return launch_.timing_only ? launch_.known->Fetch(id_, operation_, 2) : operation_.tiles[2];
}

bool Core::IsInDram(uint32_t buffer) const {
  return launch_.dram && launch_.program.buffers[buffer].space == Space::kHbm;
}

DramAccess Core::DramAccessOf(int tile, int64_t bytes) const {
  const uint32_t buffer = operation_.places[tile].buffer;
  if (bytes == 0 || !IsInDram(buffer)) return {};
  return launch_.dram->OfRegion(buffer, operation_.FootprintOf(tile), bytes,
                                tile == 0 && operation_.Writes());
}

DramAccess Core::DramAccessOfRows(int64_t bytes) {
  const uint32_t buffer = operation_.places[operation_.hbm_tile].buffer;
  if (bytes == 0 || !IsInDram(buffer)) return {};
  const bool writes = operation_.opcode == Opcode::kScatter;
  const IndexedRows rows(operation_, space_);
  const std::optional<Tile> index = KnownIndex();
  if (!index) {
    const uint64_t draw = draws_++ * launch_.program.target.cores + id_;
    return launch_.dram->OfRandomRows(buffer, rows.first_row(), rows.count(), bytes, writes, draw);
  }
  timing::DramWalk walk = launch_.dram->NewWalk(writes);
  rows.ForEach(*index, [&](const Footprint& row) { walk.Add(row, 0); });
  return launch_.dram->OfWalk(buffer, walk, bytes);
}

}  // namespace npu
