// Mutates binaries for libFuzzer.
//
// Changes to bytes test the loader, but seldom leave operands that agree. So most mutations decode
// the binary, change it as a program, and encode it again.
#include <algorithm>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "simulator/memory/packing.h"
#include "visa/native/encoder.h"
#include "visa/native/error.h"
#include "visa/native/program.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace npu::fuzz {
namespace {

using Shape = std::vector<int64_t>;

bool IsRegion(const Operand& operand) {
  return operand.form == Form::kSram || operand.form == Form::kHbm;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string Mutate(std::string binary, size_t max_size) {
    if (!OneIn(4)) {
      try {
        program_ = LoadProgram(binary);
        MutateProgram();
        if (std::string encoded = Encode(program_); encoded.size() <= max_size) return encoded;
      } catch (const Error&) {
        // It is already too damaged to have a structure.
      }
    }
    const size_t size = binary.size();
    binary.resize(max_size);
    binary.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(binary.data()), size, max_size));
    if (!OneIn(32)) Seal(binary);
    return binary;
  }

 private:
  int64_t Between(int64_t min, int64_t max) { return min + random_() % (max - min + 1); }
  bool OneIn(int count) { return random_() % count == 0; }

  template <typename List>
  auto& AnyOf(List& list) {
    return list[random_() % std::size(list)];
  }

  // Near zero, near a power of two, or at an end of the range.
  int64_t WildNumber() {
    if (OneIn(2)) return Between(-4, 40);
    const uint64_t number = (uint64_t{1} << Between(3, OneIn(2) ? 16 : 63)) + Between(-1, 1);
    return OneIn(4) ? 0 - number : number;
  }

  // Few are used, so that instructions often meet in them.
  Scalar AnyRegister() { return {0, static_cast<uint16_t>(Between(0, 5))}; }

  DType AnyType(Types types) {
    for (;;) {
      const auto dtype = static_cast<DType>(Between(0, kDTypeCount - 1));
      if (Accepts(types, dtype)) return dtype;
    }
  }

  Opcode AnyOpcode() {
    for (;;) {
      // Transfers, links and products have few opcodes, and much code.
      const uint8_t last = OneIn(2) ? 0xFF : static_cast<uint8_t>(Opcode::kMatmul);
      if (const auto byte = Between(0, last); IsOpcode(byte)) return static_cast<Opcode>(byte);
    }
  }

  Shape AnyShape(int64_t max_rank) {
    Shape shape(Between(0, max_rank));
    for (int64_t& extent : shape) extent = OneIn(40) ? 0 : Between(1, OneIn(3) ? 80 : 4);
    return shape;
  }

  void MutateProgram() {
    std::vector<Instruction>& code = program_.instructions;
    if (program_.kernels.empty()) program_.kernels.emplace_back();
    if (program_.buffers.empty() || OneIn(20)) return MutateBuffers();
    if (OneIn(10)) return MutateTarget();
    if (code.empty()) return code.push_back(NewInstruction(0));

    const auto place = code.begin() + Between(0, code.size() - 1);
    Instruction& other = AnyOf(code);
    switch (Between(0, 9)) {
      case 0:
        code.erase(place, OneIn(8) ? code.end() : place + 1);
        break;
      case 1:
        std::swap(place->opcode, other.opcode);
        std::swap(place->operands, other.operands);
        break;
      case 2:
      case 3:
        code.insert(place, NewInstruction(place->kernel));
        break;
      case 4:
        ChangeExtent(*place);
        break;
      case 5:
        ChangeType(*place);
        break;
      default:
        ChangeOperand(*place);
    }
    for (Instruction& instruction : code) KeepLabelInRange(instruction);
  }

  void MutateTarget() {
    Target& target = program_.target;
    if (OneIn(3)) {
      (OneIn(2) ? target.cores : target.chips) = Between(1, 4);
      return;
    }
#define NPU_CHANGE_KEY(field, key, min, max, required) \
  if (OneIn(16)) target.field = OneIn(4) ? max : std::clamp<int64_t>(WildNumber(), min, max);
    NPU_TARGET_KEYS(NPU_CHANGE_KEY)
#undef NPU_CHANGE_KEY
  }

  void MutateBuffers() {
    std::vector<BufferSpec>& buffers = program_.buffers;
    if (buffers.empty() || OneIn(2)) buffers.emplace_back().name = Concat("b", buffers.size());
    BufferSpec& buffer = OneIn(2) ? buffers.back() : AnyOf(buffers);
    if (buffer.role == Role::kConstant) return;
    constexpr Role kRoles[] = {Role::kInput, Role::kOutput, Role::kScratch};
    buffer.role = AnyOf(kRoles);
    buffer.donated = buffer.role == Role::kInput && OneIn(2);
    buffer.alias = OneIn(8) ? Between(0, buffers.size() - 1) : BufferSpec::kNoAlias;
    buffer.shape = {OneIn(4) ? WildNumber() : Between(0, 8192)};
    if (OneIn(4)) buffer.space = static_cast<Space>(Between(0, kSpaceCount - 1));
    buffer.page = buffer.space != Space::kCores ? 0 : OneIn(4) ? WildNumber() : 8 * Between(1, 8);
  }

  // Instructions share operands, so this gives one a copy to change.
  Operand& Own(Instruction& instruction, int position) {
    Operand& copy = operands_.emplace_back(instruction[position]);
    instruction.operands[position] = &copy;
    return copy;
  }

  void KeepLabelInRange(Instruction& instruction) {
    const int last = InfoOf(instruction.opcode).operand_count - 1;
    if (last < 0 || instruction[last].form != Form::kLabel) return;
    int64_t& label = Own(instruction, last).value.immediate;
    label = static_cast<uint64_t>(label) % (program_.instructions.size() + 1);
  }

  void ChangeExtent(Instruction& instruction) {
    const int axis = Between(0, 2);
    const Scalar extent = OneIn(8) ? AnyRegister() : Scalar{WildNumber()};
    for (int i = 0; i < InfoOf(instruction.opcode).operand_count; ++i) {
      Operand& operand = Own(instruction, i);
      if (IsRegion(operand) && axis < operand.rank) operand.axes[axis] = extent;
    }
  }

  void ChangeType(Instruction& instruction) {
    const OpcodeInfo& info = InfoOf(instruction.opcode);
    const DType dtype = AnyType(info.operands[0].types);
    for (int i = 0; i < info.operand_count; ++i) {
      if (info.operands[i].shares_type) Own(instruction, i).dtype = dtype;
    }
  }

  void ChangeOperand(Instruction& instruction) {
    const int count = InfoOf(instruction.opcode).operand_count;
    if (count == 0) return;
    Operand& operand = Own(instruction, Between(0, count - 1));
    if (IsRegion(operand) && OneIn(4)) return Place(operand);
    Scalar& scalar = operand.axes.empty() || OneIn(3) ? operand.value : AnyOf(operand.axes);
    if (OneIn(6)) {
      scalar = AnyRegister();
    } else if (OneIn(2)) {
      scalar = {WildNumber()};
    } else {
      scalar.immediate = static_cast<uint64_t>(scalar.immediate) + Between(-4, 4);
    }
  }

  // An overrun shows only at the ends of a memory, so regions often lie against one, or just past.
  void Place(Operand& region) {
    const bool is_sram = region.form == Form::kSram;
    const int64_t size = is_sram ? program_.target.sram_bytes
                                 : program_.buffers[region.buffer].bytes << IsPacked(region.dtype);
    // These wrap, as the extents and strides may be anything.
    uint64_t below = 0;
    uint64_t above = 1;
    for (int i = 0; i < region.rank; ++i) {
      const uint64_t stride = region.strides()[i].immediate;
      const uint64_t reach = (static_cast<uint64_t>(region.extents()[i].immediate) - 1) * stride;
      (static_cast<int64_t>(stride) < 0 ? below : above) += reach;
    }
    const int64_t element = SizeOf(region.dtype);
    const uint64_t offsets[] = {0 - below * element, size - above * element,
                                (Between(0, 64) - below) * element};
    region.value = {static_cast<int64_t>(AnyOf(offsets) + (OneIn(4) ? Between(-1, 1) : 0))};
  }

  Operand NewRegion(const OperandInfo& row, DType dtype, const Shape& shape) {
    Operand region;
    region.form = row.form == Form::kHbm ? Form::kHbm : Form::kSram;
    region.dtype = dtype;
    region.buffer = Between(0, program_.buffers.size() - 1);
    region.rank = shape.size();
    region.axes.resize(2 * shape.size());
    const bool is_transposed = OneIn(4);
    int64_t step = OneIn(8) ? 2 : 1;
    for (int i = 0; i < region.rank; ++i) {
      const int axis = is_transposed ? i : region.rank - 1 - i;
      region.axes[axis] = {shape[axis]};
      if (OneIn(5)) continue;
      region.axes[region.rank + axis] = {OneIn(8) ? -step : step};
      step = step * shape[axis] + (OneIn(4) ? Between(-1, 3) : 0);
    }
    Place(region);
    return region;
  }

  Operand NewOperand(const OperandInfo& row, DType dtype, const Shape& shape) {
    Operand operand;
    operand.form = row.form;
    operand.dtype = dtype;
    if (row.form == Form::kSource) operand.form = OneIn(4) ? Form::kSplat : Form::kSram;
    if (IsRegion(operand)) return NewRegion(row, dtype, shape);
    if (row.form == Form::kScalars) {
      operand.rank = shape.size();
      while (operand.axes.size() < shape.size()) operand.axes.push_back({Between(-3, 3)});
    } else if (row.form == Form::kLabel) {
      operand.value = {Between(0, program_.instructions.size())};
    } else if (row.form == Form::kRegister || OneIn(4)) {
      operand.value = AnyRegister();
    } else {
      operand.value = {OneIn(4) ? WildNumber() : Between(0, 1)};
    }
    return operand;
  }

  Instruction NewInstruction(uint32_t kernel) {
    Instruction instruction{AnyOpcode(), kernel};
    const OpcodeInfo& info = InfoOf(instruction.opcode);
    const bool has_one_element = info.unit == Unit::kScalar;
    const Shape shape = AnyShape(has_one_element ? 0 : OneIn(8) ? kMaxRank : 3);
    const DType shared =
        AnyType(info.operands[0].shares_type ? info.operands[0].types : Types::kAny);
    for (int i = 0; i < info.operand_count; ++i) {
      const OperandInfo& row = info.operands[i];
      const DType dtype = row.shares_type ? shared : AnyType(row.types);
      instruction.operands[i] = &operands_.emplace_back(NewOperand(row, dtype, shape));
    }
    if (instruction.opcode == Opcode::kMatmul) MakeProduct(instruction);
    return instruction;
  }

  // A matmul alone has operands of different shapes.
  void MakeProduct(Instruction& matmul) {
    const Shape batch = AnyShape(1), m = AnyShape(2), n = AnyShape(2), k = AnyShape(2);
    const auto set = [&](int position, DType dtype, const Shape& rows, const Shape& columns) {
      Shape shape = batch;
      shape.insert(shape.end(), rows.begin(), rows.end());
      shape.insert(shape.end(), columns.begin(), columns.end());
      Own(matmul, position) = NewRegion(InfoOf(matmul.opcode).operands[position], dtype, shape);
    };
    const DType factor = OneIn(2) ? DType::kF32 : matmul[1].dtype;
    set(0, AccumulatorOf(factor, factor).value_or(factor), m, n);
    set(1, factor, m, k);
    set(2, factor, k, n);
    Own(matmul, 3).value = {static_cast<int64_t>(batch.size())};
  }

  std::mt19937_64 random_;
  Program program_;
  std::deque<Operand> operands_;  // Those that are new or changed.
};

}  // namespace
}  // namespace npu::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  const std::string binary =
      npu::fuzz::Mutator(seed).Mutate({reinterpret_cast<char*>(data), size}, max_size);
  std::memcpy(data, binary.data(), binary.size());
  return binary.size();
}
