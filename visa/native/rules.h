// The static rules of VISA, as npu_visa/verifier.py has them for final programs.
#ifndef VISA_NATIVE_RULES_H_
#define VISA_NATIVE_RULES_H_

#include "visa/native/program.h"

namespace npu {

// Throws kInvalidArgument for the first rule that is broken. Indices must already be in range,
// but for labels.
void CheckStaticRules(const Program& program);

}  // namespace npu

#endif  // VISA_NATIVE_RULES_H_
