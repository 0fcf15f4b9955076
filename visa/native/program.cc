// Decodes the format that npu_visa/binary.py writes and docs/isa.md lays out. Every index is
// checked as it is read; rules.cc then checks what the parts mean together.
#include "visa/native/program.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <set>
#include <utility>

#include "visa/native/binary_reader.h"
#include "visa/native/error.h"
#include "visa/native/packing.h"
#include "visa/native/rules.h"
#include "visa/native/target_keys.h"

namespace npu {
namespace {

// The checksum was right, so a later release is a likelier cause than damage.
template <typename... Parts>
[[noreturn]] void FailUnknown(const Parts&... what) {
  Fail(ErrorCode::kInvalidArgument, "the binary has the ", what...,
       ", which this release does not know; upgrade libnpu");
}

Target ReadTarget(BinaryReader& reader) {
  std::string name = reader.String();
  TargetKeys keys;
  for (uint32_t left = reader.Count("key count"); left > 0; --left) {
    const std::string key = reader.String();
    keys[key] = std::min<uint64_t>(reader.Unsigned(), std::numeric_limits<int64_t>::max());
  }
  if (const std::optional<std::string> key = FirstUnknown(keys)) {
    FailUnknown("target key '", *key, "'");
  }
  try {
    return TargetOf(std::move(name), keys);
  } catch (const Error& error) {
    FailDamaged(error.what());
  }
}

DType ReadDType(BinaryReader& reader) {
  const uint64_t code = reader.Below(std::numeric_limits<uint64_t>::max(), "type");
  if (code >= kDTypeCount) FailUnknown("type ", code);
  return static_cast<DType>(code);
}

BufferSpec ReadBuffer(BinaryReader& reader, uint32_t buffer_count) {
  BufferSpec buffer;
  buffer.name = reader.String();
  buffer.role = static_cast<Role>(reader.Below(kRoleCount, "role"));
  buffer.dtype = ReadDType(reader);
  buffer.donated = reader.Below(2, "flag");
  buffer.alias = static_cast<int>(reader.Below(buffer_count + 1, "alias")) - 1;
  buffer.shape.resize(reader.Below(kMaxBufferRank + 1, "rank"));
  // The limit ignores extents of 0, so that the strides of an empty buffer fit as well.
  int64_t bytes = SizeOf(buffer.dtype);
  for (int64_t& extent : buffer.shape) {
    extent = reader.Below(kMaxBufferBytes / bytes + 1, "extent");
    bytes *= std::max<int64_t>(extent, 1);
  }
  buffer.bytes = std::count(buffer.shape.begin(), buffer.shape.end(), 0) ? 0 : bytes;
  buffer.bytes = BytesInHbm(buffer.dtype, buffer.bytes);
  if (reader.version() >= 2) {
    buffer.layout.resize(reader.Below(kMaxBufferRank + 1, "rank"));
    for (int64_t& axis : buffer.layout) axis = reader.Below(buffer.shape.size(), "axis");
    buffer.space = static_cast<Space>(reader.Below(kSpaceCount, "memory"));
    buffer.page = reader.Below(kMaxPageBytes + 1, "page");
  }
  if (buffer.role == Role::kConstant) {
    reader.Align(kConstantAlignment);
    buffer.data = reader.Take(buffer.bytes);
  }
  return buffer;
}

Source ReadSource(BinaryReader& reader) {
  // A braced list is evaluated in order.
  return Source{reader.String(), reader.String(), reader.String(), reader.Signed()};
}

bool IsEmpty(const Source& source) {
  return source.op.empty() && source.scope.empty() && source.file.empty() && source.line == 0;
}

uint16_t ReadRegister(BinaryReader& reader) {
  const uint64_t code = reader.Below(kRegisterCount + 1, "register");
  return code == 0 ? kZeroRegister : code - 1;
}

Scalar ReadScalar(BinaryReader& reader) {
  Scalar scalar;
  scalar.reg = ReadRegister(reader);
  if (scalar.IsImmediate()) scalar.immediate = reader.Signed();
  return scalar;
}

void ReadAxes(BinaryReader& reader, int scalars_per_axis, Operand& operand) {
  operand.rank = reader.Below(kMaxRank + 1, "rank");
  operand.axes.resize(operand.rank * scalars_per_axis);
  for (Scalar& scalar : operand.axes) scalar = ReadScalar(reader);
}

Operand ReadOperand(BinaryReader& reader, size_t buffer_count) {
  Operand operand;
  operand.form = static_cast<Form>(reader.Below(std::size(kFormNames), "form"));
  switch (operand.form) {
    case Form::kScalar:
      operand.value = ReadScalar(reader);
      if (!operand.value.IsImmediate()) operand.form = Form::kRegister;
      return operand;
    case Form::kScalars:
      ReadAxes(reader, 1, operand);
      return operand;
    case Form::kLabel:
      operand.value.immediate = reader.Below(std::numeric_limits<uint32_t>::max(), "label");
      return operand;
    case Form::kSplat:
      operand.dtype = ReadDType(reader);
      operand.value = ReadScalar(reader);
      return operand;
    case Form::kHbm:
      operand.buffer = reader.Below(buffer_count, "buffer");
      [[fallthrough]];
    case Form::kSram:
      operand.dtype = ReadDType(reader);
      operand.value.reg = ReadRegister(reader);
      operand.value.immediate = reader.Signed();
      ReadAxes(reader, 2, operand);
      return operand;
    default:
      FailDamaged("no operand has the form ", static_cast<int>(operand.form));
  }
}

Instruction ReadInstruction(BinaryReader& reader, const Program& program) {
  const uint8_t opcode = reader.Byte();
  if (!IsOpcode(opcode)) FailUnknown("opcode ", int{opcode});
  Instruction instruction;
  instruction.opcode = static_cast<Opcode>(opcode);
  instruction.kernel = program.kernels.size();
  instruction.source = reader.Below(program.sources.size(), "source");
  for (int i = 0; i < InfoOf(instruction.opcode).operand_count; ++i) {
    instruction.operands[i] = &program.operands[reader.Below(program.operands.size(), "operand")];
  }
  return instruction;
}

void AppendKernel(BinaryReader& reader, Program& program) {
  Kernel kernel;
  kernel.name = reader.String();
  kernel.note = reader.String();
  kernel.sram_bytes = reader.Below(program.target.sram_bytes + 1, "SRAM size");
  kernel.begin = program.instructions.size();
  const uint32_t count = reader.Count("instruction count");
  if (count > std::numeric_limits<int32_t>::max() - kernel.begin) FailDamaged("it is too long");
  kernel.end = kernel.begin + count;
  while (program.instructions.size() < kernel.end) {
    program.instructions.push_back(ReadInstruction(reader, program));
  }
  program.kernels.push_back(std::move(kernel));
}

}  // namespace

int64_t OwnSramBytes(const Program& program) {
  int64_t bytes = program.target.sram_bytes;
  for (const BufferSpec& buffer : program.buffers) {
    if (bytes >= 0) bytes -= buffer.BytesInEach(program.target.cores);
  }
  return bytes;
}

std::string_view ShareOf(std::string_view bytes, const BufferSpec& input, const Program& program,
                         int64_t chip) {
  const size_t each = bytes.size() / program.target.chips;
  const bool is_stacked =
      static_cast<int64_t>(each) == input.bytes && bytes.size() % program.target.chips == 0;
  return is_stacked ? bytes.substr(chip * each, each) : bytes;
}

Program LoadProgram(std::string bytes) {
  auto owned = std::make_unique<const std::string>(std::move(bytes));
  Program program = BorrowProgram(*owned);
  program.owned_image = std::move(owned);
  return program;
}

Program BorrowProgram(std::string_view bytes) {
  Program program;
  program.image = bytes;
  BinaryReader reader(bytes);
  program.name = reader.String();
  program.target = ReadTarget(reader);

  // Lists grow as their items arrive, so that a wrong count cannot ask for memory.
  const uint32_t buffer_count = reader.Count("buffer count");
  std::set<std::string> places = {"sram"};
  while (program.buffers.size() < buffer_count) {
    program.buffers.push_back(ReadBuffer(reader, buffer_count));
    if (!places.insert(program.buffers.back().name).second) FailDamaged("a buffer's name is taken");
  }
  if (reader.version() >= 2) {
    // What the program ignores is for reports, which read it from the image.
    for (uint32_t left = reader.Count("sentence count"); left > 0; --left) reader.String();
    // So are the MACs that its ops need.
    for (uint32_t left = reader.Count("need count"); left > 0; --left) {
      ReadSource(reader);
      reader.Unsigned();
    }
  }
  for (uint32_t left = reader.Count("source count"); left > 0; --left) {
    program.sources.push_back(ReadSource(reader));
  }
  if (program.sources.empty() || !IsEmpty(program.sources[0])) {
    FailDamaged("its first source is not empty");
  }
  for (uint32_t left = reader.Count("operand count"); left > 0; --left) {
    program.operands.push_back(ReadOperand(reader, buffer_count));
  }
  for (uint32_t left = reader.Count("kernel count"); left > 0; --left) {
    AppendKernel(reader, program);
  }
  if (reader.remaining() != 0) FailDamaged("bytes follow its last kernel");

  CheckStaticRules(program);
  return program;
}

}  // namespace npu
