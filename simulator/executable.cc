#include "simulator/executable.h"

#include <map>
#include <string>
#include <utility>

namespace npu {

Executable::Executable(std::string_view binary) : Executable(LoadProgram(std::string(binary))) {}

Executable::Executable(Program program)
    : Executable(std::make_shared<const Program>(std::move(program))) {}

Executable::Executable(std::shared_ptr<const Program> program) : program_(std::move(program)) {
  std::map<std::pair<int, int>, uint32_t> numbers;
  needs_network_ = program_->target.chips > 1;
  site_of_.reserve(program_->instructions.size());
  for (const Instruction& instruction : program_->instructions) {
    const std::pair<int, int> key(instruction.kernel, instruction.source);
    const auto [entry, is_new] = numbers.try_emplace(key, sites_.size());
    if (is_new) sites_.push_back({key.first, key.second, {}});
    site_of_.push_back(entry->second);

    const Opcode opcode = instruction.opcode;
    needs_network_ |= UnitOf(opcode) == Unit::kLink;
    has_data_dependent_timing_ |=
        opcode == Opcode::kLd || opcode == Opcode::kGather || opcode == Opcode::kScatter;
  }
}

}  // namespace npu
