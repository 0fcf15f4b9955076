// Which of a core's registers hold values that a timing-only launch does not know.
#ifndef SIMULATOR_ESTIMATE_UNKNOWN_REGISTERS_H_
#define SIMULATOR_ESTIMATE_UNKNOWN_REGISTERS_H_

#include <array>

#include "visa/native/program.h"

namespace npu::estimate {

// Such a register still holds a value: the one it would have if every unknown element were 0.
class UnknownRegisters {
 public:
  bool any() const { return count_ != 0; }
  bool Has(const Scalar& scalar) const { return unknown_[scalar.reg]; }
  bool Has(const Operand& operand) const;

  void Set(int reg, bool unknown) {
    count_ += unknown - unknown_[reg];
    unknown_[reg] = unknown;
  }

  // Call it before an arithmetic instruction runs.
  void Propagate(const Instruction& instruction, const Registers& registers);

  bool FeedsAnyOperand(const Instruction& instruction) const;
  bool FeedsAnAddress(const Instruction& instruction) const;

  Registers WithUnknownsZeroed(Registers registers) const;

 private:
  std::array<bool, std::tuple_size_v<Registers>> unknown_ = {};
  int count_ = 0;
};

}  // namespace npu::estimate

#endif  // SIMULATOR_ESTIMATE_UNKNOWN_REGISTERS_H_
