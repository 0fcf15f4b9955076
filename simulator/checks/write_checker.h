// The checking mode: it traps on reading memory that was never written.
#ifndef SIMULATOR_CHECKS_WRITE_CHECKER_H_
#define SIMULATOR_CHECKS_WRITE_CHECKER_H_

#include <vector>

#include "simulator/memory/byte_set.h"
#include "simulator/operations/operation.h"
#include "visa/native/program.h"

namespace npu {

// Cores must take turns to use it.
class WriteChecker {
 public:
  explicit WriteChecker(const Program& program);

  // Call it before the operation runs. Throws kFailedPrecondition if it reads an unwritten byte.
  void Check(int core, const Operation& operation, const AddressSpace& space);
  // Likewise for the two ends of a put, as it lands.
  void CheckSent(const Place& place, const Footprint& footprint);
  void Receive(const Place& place, const Footprint& footprint);
  // Throws kFailedPrecondition if part of an output was never written.
  void CheckOutputs() const;

 private:
  void CheckRead(const ByteSet& written, const Place& place, Span run) const;
  // Null for a buffer that the launch was given already filled.
  ByteSet* WrittenOf(int core, const Place& place);

  const Program& program_;
  std::vector<ByteSet> srams_;
  std::vector<ByteSet> buffers_;
};

}  // namespace npu

#endif  // SIMULATOR_CHECKS_WRITE_CHECKER_H_
