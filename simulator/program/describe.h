// How messages name a program's instructions.
#ifndef SIMULATOR_PROGRAM_DESCRIBE_H_
#define SIMULATOR_PROGRAM_DESCRIBE_H_

#include <string>

#include "simulator/program/program.h"
#include "simulator/statistics.h"

namespace npu {

// For example: instruction 12 (load) of kernel 'dot_1', from dot_general at model.py:40
std::string DescribeInstruction(const Program& program, int index);

std::string Describe(const Program& program, const Assumption& assumption);

}  // namespace npu

#endif  // SIMULATOR_PROGRAM_DESCRIBE_H_
