// All that is known of a program once it is compiled.
#ifndef PLUGIN_COMPILED_PROGRAM_H_
#define PLUGIN_COMPILED_PROGRAM_H_

#include <pjrt_c_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "plugin/array_type.h"
#include "plugin/compile_options.h"
#include "plugin/compiler.h"
#include "plugin/layouts_extension.h"
#include "visa/native/program.h"

namespace npu::plugin {

// Immutable, and shared by the PJRT objects that stand for the program.
class CompiledProgram {
 public:
  struct Input {
    ArrayType type;
    bool donated = false;
  };

  // The results, in the parallel lists that the C API lends out.
  struct OutputLists {
    std::vector<PJRT_Buffer_Type> element_types;
    std::vector<int64_t> dims;
    std::vector<size_t> ranks;
    std::vector<const char*> memory_kinds;
    std::vector<size_t> memory_kind_sizes;
  };

  // `target` is the client's, and `compile_options` the framework's, still serialised.
  CompiledProgram(Compilation compilation, std::string target, std::string compile_options);

  std::string Serialize() const;
  // Throws kInvalidArgument if the bytes are damaged, newer, or for another target.
  // Compile options, unless they are empty, replace those that were saved.
  static std::shared_ptr<const CompiledProgram> Deserialize(std::string_view bytes,
                                                            const std::string& target,
                                                            std::string_view compile_options);

  // From a timing-only run, made at the first call.
  const std::vector<PJRT_NamedValue>& Costs() const;

  const Program& program() const { return *program_; }
  const std::shared_ptr<const Program>& shared_program() const { return program_; }
  const CompileOptions& options() const { return options_; }
  const std::string& stablehlo() const { return stablehlo_; }
  const std::string& failure() const { return failure_; }
  const std::string& fingerprint() const { return fingerprint_; }
  const std::vector<Input>& inputs() const { return inputs_; }
  const std::vector<ArrayType>& outputs() const { return outputs_; }
  const std::vector<Space>& output_spaces() const { return output_spaces_; }
  const OutputLists& output_lists() const { return output_lists_; }
  const LayoutList& output_layouts() const { return output_layouts_; }

 private:
  std::shared_ptr<const Program> program_;
  std::string stablehlo_;
  std::string failure_;
  std::string target_;
  std::string serialized_options_;
  CompileOptions options_;
  std::string fingerprint_;
  std::vector<Input> inputs_;
  std::vector<ArrayType> outputs_;
  std::vector<Space> output_spaces_;
  OutputLists output_lists_;
  LayoutList output_layouts_;

  mutable std::mutex costs_mutex_;
  mutable std::vector<PJRT_NamedValue> costs_;
};

}  // namespace npu::plugin

#endif  // PLUGIN_COMPILED_PROGRAM_H_
