// The inverse of LoadProgram, for programs that the mutator has changed. It checks nothing.
#ifndef TESTS_SIMULATOR_FUZZ_ENCODER_H_
#define TESTS_SIMULATOR_FUZZ_ENCODER_H_

#include <string>

#include "simulator/program/program.h"

namespace npu::fuzz {

// Instructions must be in the order of their kernels, whose `begin` and `end` are not read.
std::string Encode(const Program& program);

// Corrects the size and the checksum in a binary's envelope, if it is long enough to have one.
void Seal(std::string& binary);

}  // namespace npu::fuzz

#endif  // TESTS_SIMULATOR_FUZZ_ENCODER_H_
