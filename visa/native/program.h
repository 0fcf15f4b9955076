// A binary, checked and decoded once into the form that cores interpret.
#ifndef VISA_NATIVE_PROGRAM_H_
#define VISA_NATIVE_PROGRAM_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "visa/native/generated/isa.h"
#include "visa/native/generated/target.h"

namespace npu {

// One more register than a program can name. It stays zero, so that reading a register, an
// immediate or their sum is the same addition, with no branch.
inline constexpr int kZeroRegister = kRegisterCount;
using Registers = std::array<int64_t, kRegisterCount + 1>;

struct Scalar {
  int64_t immediate = 0;
  uint16_t reg = kZeroRegister;

  bool IsImmediate() const { return reg == kZeroRegister; }

  // The sum wraps.
  int64_t Read(const Registers& registers) const {
    return static_cast<int64_t>(static_cast<uint64_t>(registers[reg]) +
                                static_cast<uint64_t>(immediate));
  }
};

// What an operand holds depends on its form, which is one of these:
//
//   kRegister, kScalar   `value` is a register, or an immediate
//   kLabel               `value.immediate` indexes the instructions, or is their count
//   kScalars             `list()` has `rank` entries
//   kSplat               `value` is the bits of one element of `dtype`
//   kSram, kHbm          `value` is a byte offset; `extents()` and `strides()` have `rank` entries
struct Operand {
  Form form{};
  DType dtype{};
  int rank = 0;
  uint32_t buffer = 0;  // For kHbm: indexes the buffers.
  Scalar value;
  std::vector<Scalar> axes;

  const Scalar* list() const { return axes.data(); }
  const Scalar* extents() const { return axes.data(); }
  const Scalar* strides() const { return axes.data() + rank; }
};

struct Instruction {
  Opcode opcode{};
  uint32_t kernel = 0;  // Indexes the kernels.
  uint32_t source = 0;  // Indexes the sources.
  // In the order of the instruction's row. Instructions share equal operands.
  std::array<const Operand*, kMaxOperands> operands{};

  const Operand& operator[](int position) const { return *operands[position]; }
};

// The engine of a core that an instruction occupies. One for the links takes only a scalar cycle.
constexpr Unit IssuerOf(Opcode opcode) {
  return UnitOf(opcode) == Unit::kLink ? Unit::kScalar : UnitOf(opcode);
}

// A dense array that DMA reaches. Inputs and outputs are arguments and results, in order.
struct BufferSpec {
  static constexpr int kNoAlias = -1;

  // What it takes from the top of every core's SRAM.
  int64_t BytesInEach(int64_t cores) const {
    return page == 0 ? 0 : (bytes + page * cores - 1) / (page * cores) * page;
  }

  std::string name;
  Role role{};
  DType dtype{};
  std::vector<int64_t> shape;
  std::vector<int64_t> layout;  // The axes from major to minor, or none if it is row-major.
  int64_t bytes = 0;
  std::string_view data;  // A constant's contents, within the program's image.
  bool donated = false;   // An input that the caller gives up, and that may be written.
  // For an output, the index among the buffers of the donated input whose memory it is. The two
  // have equal sizes, and instructions name only the input.
  int alias = kNoAlias;
  Space space = Space::kHbm;
  int64_t page = 0;  // If it lies in the cores, page p is core p's, counted round and round.
};

// The instructions from `begin` up to `end`. Kernels follow each other with no gaps.
struct Kernel {
  std::string name;
  std::string note;
  uint32_t begin = 0;
  uint32_t end = 0;
  int64_t sram_bytes = 0;  // What its tiles take, or 0 if it addresses SRAM by hand.
};

// Where instructions came from: the user's op, its named scope and its line.
struct Source {
  std::string op;
  std::string scope;
  std::string file;
  int64_t line = 0;
};

// Moves but does not copy, because instructions and constants point into it.
struct Program {
  std::string name;
  Target target;
  std::vector<BufferSpec> buffers;
  std::vector<Kernel> kernels;
  std::vector<Source> sources;  // The first is empty, for instructions that have none.
  std::vector<Operand> operands;
  std::vector<Instruction> instructions;
  std::string_view image;  // The binary itself.
  std::unique_ptr<const std::string> owned_image;
};

// What is left of a core's SRAM, below the buffers that lie in the cores.
int64_t OwnSramBytes(const Program& program);

// One chip's part of `bytes` if they hold the input for every chip in turn, and otherwise all.
std::string_view ShareOf(std::string_view bytes, const BufferSpec& input, const Program& program,
                         int64_t chip);

// Decodes a binary, or throws an `Error` if it is damaged, newer than this code, or breaks a
// static rule: forms, types, ranks, labels, and which buffers may be written. In the result a
// matmul's `batch_axes` is an immediate that fits the ranks. What depends on the values of
// extents, strides and offsets is left to run time, even where they are immediates.
Program LoadProgram(std::string bytes);
// Likewise, for bytes that outlive the program.
Program BorrowProgram(std::string_view bytes);

}  // namespace npu

#endif  // VISA_NATIVE_PROGRAM_H_
