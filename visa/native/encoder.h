// The inverse of LoadProgram, for programs that are made where Python cannot run. It checks
// nothing.
#ifndef VISA_NATIVE_ENCODER_H_
#define VISA_NATIVE_ENCODER_H_

#include <string>

#include "visa/native/program.h"

namespace npu {

// Instructions must be in the order of their kernels, whose `begin` and `end` are not read.
std::string Encode(const Program& program);

// Corrects the size and the checksum in a binary's envelope, if it is long enough to have one.
void Seal(std::string& binary);

}  // namespace npu

#endif  // VISA_NATIVE_ENCODER_H_
