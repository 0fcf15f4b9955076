// How messages name a program's instructions.
#ifndef VISA_NATIVE_DESCRIBE_H_
#define VISA_NATIVE_DESCRIBE_H_

#include <string>

#include "visa/native/program.h"

namespace npu {

// For example: instruction 12 (load) of kernel 'dot_1', from dot_general at model.py:40
std::string DescribeInstruction(const Program& program, int index);

}  // namespace npu

#endif  // VISA_NATIVE_DESCRIBE_H_
