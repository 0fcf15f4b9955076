#include "plugin/executable.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "plugin/abi.h"
#include "plugin/error.h"

struct PJRT_SerializedExecutable {
  std::string bytes;
};

namespace npu::plugin {
namespace {

constexpr std::string_view kProgramFormat = "mlir";

int64_t BytesOf(const Program& program, Role role, Space space = Space::kHbm) {
  int64_t bytes = 0;
  for (const BufferSpec& buffer : program.buffers) {
    if (buffer.role == role && buffer.space == space) bytes += buffer.bytes;
  }
  return bytes;
}

void Destroy(PJRT_Executable_Destroy_Args& args) { delete args.executable; }

void Name(PJRT_Executable_Name_Args& args) {
  Expose(args.executable->compiled->program().name, args.executable_name,
         args.executable_name_size);
}

void Fingerprint(PJRT_Executable_Fingerprint_Args& args) {
  Expose(args.executable->compiled->fingerprint(), args.executable_fingerprint,
         args.executable_fingerprint_size);
}

void NumReplicas(PJRT_Executable_NumReplicas_Args& args) {
  args.num_replicas = args.executable->compiled->options().replicas;
}

void NumPartitions(PJRT_Executable_NumPartitions_Args& args) {
  args.num_partitions = args.executable->compiled->options().partitions;
}

void NumOutputs(PJRT_Executable_NumOutputs_Args& args) {
  args.num_outputs = args.executable->compiled->outputs().size();
}

void OutputElementTypes(PJRT_Executable_OutputElementTypes_Args& args) {
  const auto& types = args.executable->compiled->output_lists().element_types;
  // The header leaves out the const, but callers only read.
  args.output_types = const_cast<PJRT_Buffer_Type*>(types.data());
  args.num_output_types = types.size();
}

void OutputDimensions(PJRT_Executable_OutputDimensions_Args& args) {
  const auto& lists = args.executable->compiled->output_lists();
  args.dims = lists.dims.data();
  Expose(lists.ranks, args.dim_sizes, args.num_outputs);
}

void OutputMemoryKinds(PJRT_Executable_OutputMemoryKinds_Args& args) {
  const auto& lists = args.executable->compiled->output_lists();
  args.memory_kind_sizes = lists.memory_kind_sizes.data();
  Expose(lists.memory_kinds, args.memory_kinds, args.num_outputs);
}

void SizeOfGeneratedCode(PJRT_Executable_SizeOfGeneratedCodeInBytes_Args& args) {
  args.size_in_bytes = args.executable->compiled->program().image.size();
}

void GetCostAnalysis(PJRT_Executable_GetCostAnalysis_Args& args) {
  Expose(args.executable->compiled->Costs(), args.properties, args.num_properties);
}

void GetCompiledMemoryStats(PJRT_Executable_GetCompiledMemoryStats_Args& args) {
  const Program& program = args.executable->compiled->program();
  ClearFrom(args, args.generated_code_size_in_bytes);
  args.generated_code_size_in_bytes = program.image.size();  // Constants included.
  args.argument_size_in_bytes = BytesOf(program, Role::kInput);
  args.output_size_in_bytes = BytesOf(program, Role::kOutput);
  args.temp_size_in_bytes = BytesOf(program, Role::kScratch);
  for (const BufferSpec& buffer : program.buffers) {
    if (buffer.alias == BufferSpec::kNoAlias) continue;
    if (buffer.space == Space::kHbm) args.alias_size_in_bytes += buffer.bytes;
    if (buffer.space == Space::kHost) args.host_alias_size_in_bytes += buffer.bytes;
  }
  args.host_argument_size_in_bytes = BytesOf(program, Role::kInput, Space::kHost);
  args.host_output_size_in_bytes = BytesOf(program, Role::kOutput, Space::kHost);
  args.host_temp_size_in_bytes = BytesOf(program, Role::kScratch, Space::kHost);
  if (Has(args, args.peak_memory_in_bytes)) {
    args.peak_memory_in_bytes = args.argument_size_in_bytes + args.output_size_in_bytes -
                                args.alias_size_in_bytes + args.temp_size_in_bytes +
                                BytesOf(program, Role::kConstant);
  }
}

// Called once for the size, and again for the bytes. Frameworks read shapes and shardings from it.
void OptimizedProgram(PJRT_Executable_OptimizedProgram_Args& args) {
  const std::string& stablehlo = args.executable->compiled->stablehlo();
  PJRT_Program& program = *args.program;
  Expose(kProgramFormat, program.format, program.format_size);
  if (program.code != nullptr) {
    if (program.code_size < stablehlo.size()) {
      Fail(ErrorCode::kInvalidArgument, "the program does not fit ", program.code_size, " bytes");
    }
    std::copy(stablehlo.begin(), stablehlo.end(), program.code);
  }
  program.code_size = stablehlo.size();
}

void Serialize(PJRT_Executable_Serialize_Args& args) {
  args.serialized_executable =
      new PJRT_SerializedExecutable{args.executable->compiled->Serialize()};
  args.serialized_executable_deleter = [](PJRT_SerializedExecutable* owned) { delete owned; };
  Expose(args.serialized_executable->bytes, args.serialized_bytes, args.serialized_bytes_size);
}

}  // namespace

void BindExecutable(PJRT_Api& api) {
  api.PJRT_Executable_Destroy = Entry<Destroy>;
  api.PJRT_Executable_Name = Entry<Name>;
  api.PJRT_Executable_Fingerprint = Entry<Fingerprint>;
  api.PJRT_Executable_NumReplicas = Entry<NumReplicas>;
  api.PJRT_Executable_NumPartitions = Entry<NumPartitions>;
  api.PJRT_Executable_NumOutputs = Entry<NumOutputs>;
  api.PJRT_Executable_OutputElementTypes = Entry<OutputElementTypes>;
  api.PJRT_Executable_OutputDimensions = Entry<OutputDimensions>;
  api.PJRT_Executable_OutputMemoryKinds = Entry<OutputMemoryKinds>;
  api.PJRT_Executable_SizeOfGeneratedCodeInBytes = Entry<SizeOfGeneratedCode>;
  api.PJRT_Executable_GetCostAnalysis = Entry<GetCostAnalysis>;
  api.PJRT_Executable_GetCompiledMemoryStats = Entry<GetCompiledMemoryStats>;
  api.PJRT_Executable_OptimizedProgram = Entry<OptimizedProgram>;
  api.PJRT_Executable_Serialize = Entry<Serialize>;
}

}  // namespace npu::plugin
