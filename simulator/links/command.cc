#include "simulator/links/command.h"

#include "visa/native/error.h"
#include "visa/native/topology.h"

namespace npu::links {
namespace {

constexpr int64_t kCounterCount = 1 << 16;
constexpr int64_t kMaxSignals = 1 << 20;

int64_t Below(int64_t limit, int64_t value, const char* name) {
  if (value < 0 || value >= limit) {
    Fail(ErrorCode::kOutOfRange, "the ", name, " must be from 0 to ", limit - 1, ", not ", value);
  }
  return value;
}

}  // namespace

Command Command::Of(const Operation& operation, uint32_t instruction, const Target& target,
                    const Topology& topology, int sender) {
  Command command;
  const Opcode opcode = command.opcode = operation.opcode;
  command.instruction = instruction;
  const bool travels = opcode == Opcode::kPut || opcode == Opcode::kSignal;

  const int64_t* next = operation.scalars;
  if (opcode != Opcode::kPut) command.counter = Below(kCounterCount, *next++, "counter");
  if (travels) command.chip = Below(target.chips, *next++, "chip");
  if (!travels) command.count = Below(kMaxSignals, *next++, "count");
  if (opcode != Opcode::kWait) command.link = Below(LinksOf(target), *next, "link");
  if (travels && command.chip != sender && !topology.HasLink(command.link)) {
    const auto [columns, rows, planes] = topology.sides();
    Fail(ErrorCode::kOutOfRange, "link ", command.link, " leads nowhere when ", target.chips,
         " chips form ",
         columns == target.chips ? "one ring"
                                 : Concat("a torus of ", columns, "x", rows, "x", planes));
  }
  if (opcode == Opcode::kPut && operation.places[0].is_packed) {
    Fail(ErrorCode::kInvalidArgument, "links carry whole bytes, so put 4-bit elements as u8");
  }
  return command;
}

}  // namespace npu::links
