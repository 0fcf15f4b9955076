#include "visa/native/encoder.h"

#include <algorithm>
#include <cstring>

#include "visa/native/binary_reader.h"
#include "visa/native/target_keys.h"

namespace npu {
namespace {

class Encoder {
 public:
  explicit Encoder(const Program& program) : bytes_(kBinaryMagic) {
    bytes_.resize(kEnvelopeBytes);
    bytes_[kVersionAt] = kFormatVersion;
    String(program.name);
    Write(program.target);
    List(program.buffers);
    Unsigned(0);  // The sentences of what is ignored.
    Unsigned(0);  // The MACs that ops need.
    List(program.sources);
    WriteCode(program);
  }

  std::string Take() { return std::move(bytes_); }

 private:
  template <typename Number>
  void Unsigned(Number number) {
    auto value = static_cast<uint64_t>(number);
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  void Signed(int64_t value) { Unsigned(static_cast<uint64_t>(value) << 1 ^ (value >> 63)); }

  void String(const std::string& text) {
    Unsigned(text.size());
    bytes_ += text;
  }

  template <typename Item>
  void List(const std::vector<Item>& items) {
    Unsigned(items.size());
    for (const Item& item : items) Write(item);
  }

  void Write(int64_t extent) { Unsigned(extent); }

  void Write(const Target& target) {
    String(target.name);
    const TargetKeys keys = KeysOf(target);
    Unsigned(keys.size());
    for (const auto& [key, value] : keys) {
      String(key);
      Unsigned(value);
    }
  }

  void Write(const BufferSpec& buffer) {
    String(buffer.name);
    Unsigned(buffer.role);
    Unsigned(buffer.dtype);
    Unsigned(buffer.donated);
    Unsigned(buffer.alias + 1);
    List(buffer.shape);
    List(buffer.layout);
    Unsigned(buffer.space);
    Unsigned(buffer.page);
    if (buffer.role != Role::kConstant) return;
    while (bytes_.size() % kConstantAlignment != 0) bytes_ += '\0';
    bytes_ += buffer.data;
  }

  void Write(const Source& source) {
    for (const std::string& text : {source.op, source.scope, source.file}) String(text);
    Signed(source.line);
  }

  void Register(const Scalar& scalar) { Unsigned(scalar.IsImmediate() ? 0 : scalar.reg + 1); }

  void Write(const Scalar& scalar) {
    Register(scalar);
    if (scalar.IsImmediate()) Signed(scalar.immediate);
  }

  void Write(const Operand* operand) {
    const Form form = operand->form == Form::kRegister ? Form::kScalar : operand->form;
    Unsigned(form);
    if (form == Form::kLabel) return Unsigned(operand->value.immediate);
    if (form == Form::kScalars) return List(operand->axes);
    if (form == Form::kHbm) Unsigned(operand->buffer);
    if (form != Form::kScalar) Unsigned(operand->dtype);
    if (form == Form::kScalar || form == Form::kSplat) return Write(operand->value);
    Register(operand->value);
    Signed(operand->value.immediate);
    Unsigned(operand->rank);
    for (const Scalar& scalar : operand->axes) Write(scalar);
  }

  // Each use of an operand gets an entry of its own.
  void WriteCode(const Program& program) {
    std::vector<const Operand*> operands;
    for (const Instruction& each : program.instructions) {
      std::copy_n(each.operands.begin(), InfoOf(each.opcode).operand_count,
                  std::back_inserter(operands));
    }
    List(operands);

    Unsigned(program.kernels.size());
    size_t next_operand = 0;
    auto next = program.instructions.begin();
    for (size_t kernel = 0; kernel < program.kernels.size(); ++kernel) {
      String(program.kernels[kernel].name);
      String(program.kernels[kernel].note);
      Unsigned(std::min(program.kernels[kernel].sram_bytes, program.target.sram_bytes));
      const auto end = std::find_if(next, program.instructions.end(),
                                    [=](const Instruction& each) { return each.kernel != kernel; });
      for (Unsigned(end - next); next != end; ++next) {
        bytes_ += static_cast<char>(next->opcode);
        Unsigned(next->source);
        for (int i = 0; i < InfoOf(next->opcode).operand_count; ++i) Unsigned(next_operand++);
      }
    }
  }

  std::string bytes_;
};

}  // namespace

std::string Encode(const Program& program) {
  std::string binary = Encoder(program).Take();
  Seal(binary);
  return binary;
}

void Seal(std::string& binary) {
  if (binary.size() < kEnvelopeBytes) return;
  const uint32_t checksum = Crc32(std::string_view(binary).substr(kEnvelopeBytes));
  const uint64_t size = binary.size();
  std::memcpy(&binary[kChecksumAt], &checksum, sizeof checksum);
  std::memcpy(&binary[kSizeAt], &size, sizeof size);
}

}  // namespace npu
