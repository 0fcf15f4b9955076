#include "plugin/copy_programs.h"

#include <algorithm>
#include <deque>
#include <initializer_list>
#include <limits>
#include <utility>
#include <vector>

#include "visa/native/encoder.h"
#include "visa/native/topology.h"

namespace npu::plugin {
namespace {

// A core keeps this many pieces in flight, which hides HBM's latency.
constexpr int64_t kSlots = 8;

Scalar Register(uint16_t number) { return {0, number}; }

Operand Value(Scalar value) { return {Form::kScalar, {}, 0, 0, value, {}}; }
Operand Value(int64_t value) { return Value(Scalar{value}); }
Operand Label(int64_t instruction) { return {Form::kLabel, {}, 0, 0, {instruction}, {}}; }

Operand SramBytes(Scalar offset, Scalar count) {
  return {Form::kSram, DType::kU8, 1, 0, offset, {count, {1}}};
}

Operand HbmBytes(uint32_t buffer, Scalar offset, Scalar count) {
  return {Form::kHbm, DType::kU8, 1, buffer, offset, {count, {1}}};
}

// A program of one kernel.
class Writer {
 public:
  Writer(const Target& target, std::string note, int64_t sram_bytes) {
    program_.name = "copy";
    program_.target = target;
    program_.sources = {{}, {"copy", "", "", 0}};
    program_.kernels.push_back({"copy", std::move(note), 0, 0, sram_bytes});
  }

  BufferSpec& AddBuffer(std::string name, Role role, int64_t bytes) {
    BufferSpec& buffer = program_.buffers.emplace_back();
    buffer.name = std::move(name);
    buffer.role = role;
    buffer.dtype = DType::kU8;
    buffer.shape = {bytes};
    return buffer;
  }

  int64_t position() const { return program_.instructions.size(); }

  void Emit(Opcode opcode, std::initializer_list<Operand> operands) {
    Instruction& instruction = program_.instructions.emplace_back(Instruction{opcode, 0, 1});
    auto slot = instruction.operands.begin();
    for (const Operand& operand : operands) *slot++ = &operands_.emplace_back(operand);
  }

  // Emits what `body` does, to be skipped if `branch` on `a` and `b` is taken.
  template <typename Body>
  void Unless(Opcode branch, Scalar a, int64_t b, Body body) {
    Emit(branch, {Value(a), Value(b), Label(0)});
    Operand& end = operands_.back();
    body();
    end = Label(position());
  }

  std::string Finish() const { return Encode(program_); }

 private:
  Program program_;
  std::deque<Operand> operands_;  // Instructions point at them.
};

int NearestLink(const Target& target, int from, int to) {
  const links::Topology topology(target);
  std::pair nearest(std::numeric_limits<int>::max(), 0);
  for (int link = 0; link < links::LinksOf(target); ++link) {
    if (!topology.HasLink(link)) continue;
    std::vector<int> route;
    nearest = std::min(nearest, {topology.Route(from, link, to, route), link});
  }
  return nearest.second;
}

}  // namespace

std::string LocalCopyProgram(Target target, int64_t bytes, Space from, Space to) {
  target.chips = 1;
  // Whole bursts where SRAM allows, and no more than gives every slot of every core a piece.
  const int64_t burst = target.hbm_burst_bytes;
  const int64_t slots = std::clamp<int64_t>(target.sram_bytes / burst, 1, kSlots);
  const int64_t room = std::max<int64_t>(target.sram_bytes / slots / burst, 1);
  const int64_t bursts = std::min(bytes / (target.cores * slots * burst) + 1, room);
  const int64_t piece = std::min(bursts * burst, target.sram_bytes);

  Writer writer(target, "The cores take turns to move pieces through SRAM.", slots * piece);
  writer.AddBuffer("source", Role::kInput, bytes).space = from;
  writer.AddBuffer("copy", Role::kOutput, bytes).space = to;
  const Scalar offset = Register(0), count = Register(1), slot = Register(2);
  writer.Emit(Opcode::kCoreid, {Value(offset)});
  writer.Emit(Opcode::kMul, {Value(offset), Value(offset), Value(piece)});
  writer.Unless(Opcode::kBge, offset, bytes, [&] {
    const Operand top = Label(writer.position());
    writer.Emit(Opcode::kSub, {Value(count), Value(bytes), Value(offset)});
    writer.Emit(Opcode::kMin, {Value(count), Value(count), Value(piece)});
    writer.Emit(Opcode::kLoad, {SramBytes(slot, count), HbmBytes(0, offset, count)});
    writer.Emit(Opcode::kStore, {HbmBytes(1, offset, count), SramBytes(slot, count)});
    writer.Emit(Opcode::kAdd, {Value(slot), Value(slot), Value(piece)});
    writer.Emit(Opcode::kRem, {Value(slot), Value(slot), Value(slots * piece)});
    writer.Emit(Opcode::kAdd, {Value(offset), Value(offset), Value(target.cores * piece)});
    writer.Emit(Opcode::kBlt, {Value(offset), Value(bytes), top});
  });
  return writer.Finish();
}

std::string RemoteCopyProgram(const Target& target, int64_t bytes, int from, int to) {
  Writer writer(target, "One chip puts the array on another, by the shortest route.", 0);
  writer.AddBuffer("array", Role::kInput, bytes).donated = true;
  const Scalar core = Register(0), chip = Register(1);
  const Operand array = HbmBytes(0, {0}, {bytes}), link = Value(NearestLink(target, from, to));
  writer.Emit(Opcode::kCoreid, {Value(core)});
  writer.Emit(Opcode::kChipid, {Value(chip)});
  writer.Unless(Opcode::kBne, core, 0, [&] {
    writer.Unless(Opcode::kBne, chip, from, [&] {
      writer.Emit(Opcode::kPut, {array, array, Value(to), link});
      writer.Emit(Opcode::kSignal, {Value(0), Value(to), link});
    });
    writer.Unless(Opcode::kBne, chip, to,
                  [&] { writer.Emit(Opcode::kWait, {Value(0), Value(1)}); });
  });
  return writer.Finish();
}

}  // namespace npu::plugin
