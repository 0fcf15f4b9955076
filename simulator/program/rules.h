// The static rules of VISA, as npu_visa/verifier.py has them for final programs.
#ifndef SIMULATOR_PROGRAM_RULES_H_
#define SIMULATOR_PROGRAM_RULES_H_

#include "simulator/program/program.h"

namespace npu {

// Throws kInvalidArgument for the first rule that is broken. Indices must already be in range,
// but for labels.
void CheckStaticRules(const Program& program);

}  // namespace npu

#endif  // SIMULATOR_PROGRAM_RULES_H_
