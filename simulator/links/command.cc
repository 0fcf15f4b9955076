#include "simulator/links/command.h"

#include "simulator/error.h"
#include "simulator/links/topology.h"
#include "simulator/machine/launch_state.h"

namespace npu::links {
namespace {

constexpr int64_t kCounterCount = 1 << 16;
constexpr int64_t kMostSignals = 1 << 20;

int64_t Below(int64_t limit, int64_t value, const char* name) {
  if (value < 0 || value >= limit) {
    Fail(ErrorCode::kOutOfRange, "the ", name, " must be from 0 to ", limit - 1, ", not ", value);
  }
  return value;
}

}  // namespace

Command Command::Of(const Operation& operation, uint32_t instruction, const LaunchState& launch) {
  const Target& target = launch.program.target;
  Command command;
  const Opcode opcode = command.opcode = operation.opcode;
  command.instruction = instruction;
  const bool travels = opcode == Opcode::kPut || opcode == Opcode::kSignal;

  const int64_t* next = operation.scalars;
  if (opcode != Opcode::kPut) command.counter = Below(kCounterCount, *next++, "counter");
  if (travels) command.chip = Below(target.chips, *next++, "chip");
  if (!travels) command.count = Below(kMostSignals, *next++, "count");
  if (opcode != Opcode::kWait) command.link = Below(kLinksPerChip, *next, "link");
  if (travels && command.chip != launch.chip && !Topology(target).HasLink(command.link)) {
    Fail(ErrorCode::kOutOfRange, "link ", command.link, " leads nowhere when ", target.chips,
         " chips form one ring");
  }
  if (opcode == Opcode::kPut) {
    if (operation.places[0].is_packed) {
      Fail(ErrorCode::kInvalidArgument, "links carry whole bytes, so put 4-bit elements as u8");
    }
    Payload& payload = command.payload;
    payload.bytes = operation.places[1].elements * SizeOf(operation.tiles[1].dtype);
    payload.read_bytes = launch.rates.BurstBytes(operation.FootprintOf(1));
    payload.written_bytes = launch.rates.BurstBytes(operation.FootprintOf(0));
    payload.src_buffer = operation.places[1].buffer;
    payload.dst = operation.places[0];
    if (!launch.timing_only) {
      payload.tiles.reset(new Tiles{operation.tiles[0], operation.tiles[1], operation.places[1]});
    }
  }
  return command;
}

}  // namespace npu::links
