// A binary, loaded and ready to launch any number of times.
#ifndef SIMULATOR_EXECUTABLE_H_
#define SIMULATOR_EXECUTABLE_H_

#include <memory>
#include <string_view>

#include "simulator/program.h"

namespace npu {

class Executable {
 public:
  // Throws kInvalidArgument if the binary is damaged. Keeps no reference to it.
  explicit Executable(std::string_view binary);

  const Program& program() const { return *program_; }

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace npu

#endif  // SIMULATOR_EXECUTABLE_H_
