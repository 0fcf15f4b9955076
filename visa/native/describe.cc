#include "visa/native/describe.h"

#include "visa/native/error.h"

namespace npu {

std::string DescribeInstruction(const Program& program, int index) {
  const Instruction& instruction = program.instructions[index];
  const Source& source = program.sources[instruction.source];
  std::string text = Concat("instruction ", index, " (", NameOf(instruction.opcode),
                            ") of kernel '", program.kernels[instruction.kernel].name, "'");
  if (!source.op.empty()) text += Concat(", from ", source.op);
  if (!source.file.empty()) text += Concat(" at ", source.file, ":", source.line);
  return text;
}

}  // namespace npu
