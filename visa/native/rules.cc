#include "visa/native/rules.h"

#include <algorithm>
#include <set>
#include <vector>

#include "visa/native/error.h"
#include "visa/native/target_rates.h"

namespace npu {
namespace {

void CheckBuffers(const Program& program) {
  const std::vector<BufferSpec>& buffers = program.buffers;
  int64_t l2_left = program.target.l2_bytes;
  std::vector<bool> aliased(buffers.size());
  for (const BufferSpec& buffer : buffers) {
    const auto require = [&](bool holds, const char* cause) {
      if (holds) return;
      Fail(ErrorCode::kInvalidArgument, "invalid binary: buffer ", buffer.name, ": ", cause);
    };
    require(!buffer.donated || buffer.role == Role::kInput, "only an input can be donated");
    if (const std::vector<int64_t>& layout = buffer.layout; !layout.empty()) {
      require(buffer.role == Role::kInput || buffer.role == Role::kOutput,
              "only an input or an output can have a layout");
      const size_t distinct = std::set(layout.begin(), layout.end()).size();
      require(distinct == layout.size() && distinct == buffer.shape.size(),
              "a layout must name each axis once");
    }
    require((buffer.space == Space::kCores) == (buffer.page > 0),
            "it has a page if and only if it is in the cores");
    if (buffer.space == Space::kCores) {
      require(buffer.role == Role::kScratch, "only scratch can lie in the cores");
      require(HasNoc(program.target), "it needs a network, and the chip has none");
    } else if (buffer.space == Space::kL2) {
      require(buffer.role != Role::kConstant, "a constant lies in HBM");
      require(program.target.l2_bytes > 0, "it lies in L2, and the chip has none");
      if (buffer.alias == BufferSpec::kNoAlias) l2_left -= buffer.bytes;
      require(l2_left >= 0, "it overflows l2.bytes");
    } else if (buffer.space == Space::kHost) {
      require(buffer.role != Role::kConstant, "a constant lies in HBM");
    }
    if (buffer.alias == BufferSpec::kNoAlias) continue;
    const BufferSpec& donor = buffers[buffer.alias];
    require(buffer.role == Role::kOutput && donor.donated,
            "only an output can be an alias, and only of a donated input");
    require(donor.bytes == buffer.bytes, "an alias must have the size of its input");
    require(donor.space == buffer.space, "an alias must lie in the memory of its input");
    require(!aliased[buffer.alias], "its input has another alias");
    aliased[buffer.alias] = true;
  }
  if (OwnSramBytes(program) < 0) {
    Fail(ErrorCode::kInvalidArgument, "invalid binary: its buffers overflow sram.bytes");
  }
}

bool IsRegion(Form form) { return form == Form::kSram || form == Form::kHbm; }

bool Fits(Form wanted, Form given) {
  if (wanted == Form::kScalar) return given == Form::kScalar || given == Form::kRegister;
  if (wanted == Form::kSource) return given == Form::kSram || given == Form::kSplat;
  return given == wanted;
}

class InstructionChecker {
 public:
  InstructionChecker(const Program& program, size_t number)
      : program_(program),
        number_(number),
        instruction_(program.instructions[number]),
        info_(InfoOf(instruction_.opcode)) {}

  void Check() const {
    for (int i = 0; i < info_.operand_count; ++i) CheckOperand(info_.operands[i], instruction_[i]);
    CheckTypes();
    CheckTarget();
    switch (instruction_.opcode) {
      case Opcode::kLd:
        return CheckOneElement(instruction_[1]);
      case Opcode::kSt:
        return CheckOneElement(instruction_[0]);
      case Opcode::kMatmul:
        return CheckMatmul();
      default:
        return CheckRanks();
    }
  }

 private:
  template <typename... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    Fail(ErrorCode::kInvalidArgument, "invalid binary: kernel ",
         program_.kernels[instruction_.kernel].name, ", instruction ", number_, " (", info_.name,
         "): ", parts...);
  }

  void CheckOperand(const OperandInfo& row, const Operand& operand) const {
    if (!Fits(row.form, operand.form)) Refuse(row.name, " must be a ", NameOf(row.form));
    if (operand.form == Form::kLabel &&
        operand.value.immediate > static_cast<int64_t>(program_.instructions.size())) {
      Refuse("label ", operand.value.immediate, " is out of range");
    }
    if (operand.form != Form::kHbm) return;
    const BufferSpec& buffer = program_.buffers[operand.buffer];
    if (buffer.alias != BufferSpec::kNoAlias) Refuse(row.name, " names the alias ", buffer.name);
    if (buffer.space == Space::kCores && !MayLieInCores(row)) {
      Refuse(row.name, " cannot lie in the cores");
    }
    if (buffer.space == Space::kHost && info_.unit == Unit::kLink) {
      Refuse(row.name, " cannot lie in the host");
    }
    if (row.written && buffer.role == Role::kConstant) {
      Refuse(row.name, " writes the constant ", buffer.name);
    }
    if (row.written && buffer.role == Role::kInput && !buffer.donated) {
      Refuse(row.name, " writes the input ", buffer.name, ", which is not donated");
    }
  }

  bool MayLieInCores(const OperandInfo& row) const {
    if (info_.unit == Unit::kDmaPreload) return row.written;
    return std::any_of(info_.operands, info_.operands + info_.operand_count,
                       [](const OperandInfo& each) { return each.form == Form::kSram; });
  }

  void CheckTarget() const {
    const Target& target = program_.target;
    if (HasNoc(target)) return;
    if (info_.plain != instruction_.opcode) Refuse("it needs a network, and the chip has none");
    if (info_.unit == Unit::kDmaPreload && target.l2_bytes == 0 && !IsOnHost(0) && !IsOnHost(1)) {
      Refuse("it needs an L2 or a network, and the chip has neither");
    }
  }

  bool IsOnHost(int position) const {
    const Operand& operand = instruction_[position];
    return operand.form == Form::kHbm && program_.buffers[operand.buffer].space == Space::kHost;
  }

  void CheckTypes() const {
    const Operand* first_shared = nullptr;
    for (int i = 0; i < info_.operand_count; ++i) {
      const OperandInfo& row = info_.operands[i];
      const Operand& operand = instruction_[i];
      if (!IsRegion(operand.form) && operand.form != Form::kSplat) continue;
      if (!Accepts(row.types, operand.dtype)) {
        Refuse(row.name, " cannot be ", NameOf(operand.dtype));
      }
      if (!row.shares_type) continue;
      if (first_shared == nullptr) first_shared = &operand;
      if (operand.dtype != first_shared->dtype) {
        Refuse("it mixes ", NameOf(first_shared->dtype), " and ", NameOf(operand.dtype));
      }
    }
  }

  void CheckRanks() const {
    const Operand* first = nullptr;
    for (int i = 0; i < info_.operand_count; ++i) {
      const Operand& operand = instruction_[i];
      if (!IsRegion(operand.form) && operand.form != Form::kScalars) continue;
      if (first == nullptr) first = &operand;
      if (operand.rank != first->rank) Refuse("its operands need as many axes as each other");
    }
  }

  void CheckOneElement(const Operand& region) const {
    const auto is_one = [](Scalar extent) { return extent.IsImmediate() && extent.immediate == 1; };
    if (!std::all_of(region.extents(), region.extents() + region.rank, is_one)) {
      Refuse("it takes a region of one element");
    }
  }

  void CheckMatmul() const {
    const Operand& dst = instruction_[0];
    const Operand& lhs = instruction_[1];
    const Operand& rhs = instruction_[2];
    if (AccumulatorOf(lhs.dtype, rhs.dtype) != dst.dtype ||
        !SpeedOf(program_.target, lhs.dtype, rhs.dtype).exists()) {
      Refuse("the matrix engine does not multiply ", NameOf(lhs.dtype), " by ", NameOf(rhs.dtype),
             " into ", NameOf(dst.dtype));
    }
    const Scalar batch_axes = instruction_[3].value;
    if (!batch_axes.IsImmediate()) Refuse("batch_axes must be an integer");
    if (!RanksFit(dst.rank, lhs.rank, rhs.rank, batch_axes.immediate)) {
      Refuse("its ranks do not fit ", batch_axes.immediate, " batch axes");
    }
  }

  // The ranks are batch + m + n, batch + m + k and batch + k + n.
  static bool RanksFit(int dst, int lhs, int rhs, int64_t batch) {
    if (batch < 0 || batch > kMaxRank) return false;
    const int64_t twice_m = dst + lhs - rhs - batch;
    return twice_m >= 0 && twice_m % 2 == 0 && batch + twice_m / 2 <= std::min(dst, lhs);
  }

  const Program& program_;
  const size_t number_;
  const Instruction& instruction_;
  const OpcodeInfo& info_;
};

}  // namespace

void CheckStaticRules(const Program& program) {
  CheckBuffers(program);
  for (size_t number = 0; number < program.instructions.size(); ++number) {
    InstructionChecker(program, number).Check();
  }
}

}  // namespace npu
