#include "plugin/compiled_program.h"

#include <functional>
#include <utility>

#include "driver/simulator.h"
#include "plugin/abi.h"
#include "plugin/memory.h"
#include "plugin/protobuf.h"
#include "plugin/python/interrupt.h"
#include "visa/native/binary_reader.h"

namespace npu::plugin {
namespace {

// A serialised executable is the magic, a byte for the version, and then an envelope as a protocol
// buffer. Its contents are another, and its checksum is their CRC-32.
constexpr std::string_view kMagic = "NPUEXEC";
constexpr int kVersion = 1;
enum EnvelopeField { kChecksum = 1, kContents = 2 };
enum ContentsField { kBinary = 1, kStablehlo = 2, kTarget = 3, kCompileOptions = 4 };

std::string Seal(std::string_view contents) {
  std::string bytes = Concat(kMagic, static_cast<char>(kVersion));
  AppendField(bytes, kChecksum, Crc32(contents));
  AppendField(bytes, kContents, contents);
  return bytes;
}

Message Unseal(std::string_view bytes) {
  if (bytes.size() <= kMagic.size() || bytes.substr(0, kMagic.size()) != kMagic) {
    Fail(ErrorCode::kInvalidArgument, "not a serialised NPU executable");
  }
  if (const int version = static_cast<uint8_t>(bytes[kMagic.size()]); version != kVersion) {
    Fail(ErrorCode::kInvalidArgument, "the serialised executable has format version ", version,
         ", and this libnpu reads version ", kVersion,
         "; upgrade it, or compile the program again");
  }
  try {
    const Message envelope(bytes.substr(kMagic.size() + 1));
    const std::string_view contents = envelope[kContents].bytes;
    if (contents.empty() || envelope[kChecksum].integer != Crc32(contents)) {
      Fail(ErrorCode::kInvalidArgument, "its checksum is wrong");
    }
    return Message(contents);
  } catch (const Error& error) {
    Fail(error.code(), "damaged executable: ", error.what());
  }
}

CompiledProgram::OutputLists ListsOf(const std::vector<ArrayType>& outputs,
                                     const std::vector<Space>& spaces) {
  CompiledProgram::OutputLists lists;
  for (const ArrayType& type : outputs) {
    lists.element_types.push_back(type.pjrt_type());
    lists.dims.insert(lists.dims.end(), type.dims.begin(), type.dims.end());
    lists.ranks.push_back(type.dims.size());
  }
  for (const Space space : spaces) {
    lists.memory_kinds.push_back(MemoryKindOf(space).data());
    lists.memory_kind_sizes.push_back(MemoryKindOf(space).size());
  }
  return lists;
}

}  // namespace

CompiledProgram::CompiledProgram(Compilation compilation, std::string target,
                                 std::string compile_options)
    : program_(std::make_shared<const Program>(LoadProgram(std::move(compilation.binary)))),
      stablehlo_(std::move(compilation.stablehlo)),
      failure_(std::move(compilation.failure)),
      target_(std::move(target)),
      serialized_options_(std::move(compile_options)),
      options_(serialized_options_),
      fingerprint_(Concat(std::hex, std::hash<std::string_view>()(program().image))) {
  for (const BufferSpec& buffer : program().buffers) {
    const ArrayType type{buffer.dtype, buffer.shape, buffer.layout};
    if (buffer.role == Role::kInput) inputs_.push_back({type, buffer.donated});
    if (buffer.role != Role::kOutput) continue;
    outputs_.push_back(type);
    output_spaces_.push_back(buffer.space);
  }
  for (const ArrayType& type : outputs_) output_layouts_.Add(type);
  output_lists_ = ListsOf(outputs_, output_spaces_);
}

std::string CompiledProgram::Serialize() const {
  std::string message;
  AppendField(message, kBinary, program().image);
  AppendField(message, kStablehlo, stablehlo_);
  AppendField(message, kTarget, target_);
  AppendField(message, kCompileOptions, serialized_options_);
  return Seal(message);
}

std::shared_ptr<const CompiledProgram> CompiledProgram::Deserialize(
    std::string_view bytes, const std::string& target, std::string_view compile_options) {
  const Message message = Unseal(bytes);
  if (compile_options.empty()) compile_options = message[kCompileOptions].bytes;
  auto compiled = std::make_shared<const CompiledProgram>(
      Compilation{std::string(message[kBinary].bytes), std::string(message[kStablehlo].bytes)},
      target, std::string(compile_options));
  if (message[kTarget].bytes != target) {
    Fail(ErrorCode::kInvalidArgument, "the executable was compiled for another target ('",
         compiled->program().target.name,
         "') or count of chips than this device's; compile it again");
  }
  return compiled;
}

const std::vector<PJRT_NamedValue>& CompiledProgram::Costs() const {
  const std::lock_guard lock(costs_mutex_);
  if (!costs_.empty()) return costs_;
  // As in XLA's analysis, a loop that depends on data counts once.
  LaunchOptions options;
  options.trip_counts["*"] = 1;
  options.branches["*"] = false;
  const InterruptScope interrupt;
  options.poll = [&] { interrupt.Check(program().name); };
  const Work work = driver::Estimate(program_, {}, options).total;
  costs_ = {
      NamedFloat("flops", 2.0 * work.macs + work.vector_elements),
      NamedFloat("bytes accessed", work.hbm_read_bytes + work.hbm_written_bytes),
      NamedFloat("optimal_seconds", work.cycles / (1e6 * program().target.clock_mhz)),
      NamedInteger("cycles", work.cycles),
      NamedInteger("macs", work.macs),
  };
  return costs_;
}

}  // namespace npu::plugin
