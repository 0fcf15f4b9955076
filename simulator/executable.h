// A binary, loaded and ready to launch any number of times.
#ifndef SIMULATOR_EXECUTABLE_H_
#define SIMULATOR_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "driver/statistics.h"
#include "visa/native/program.h"

namespace npu {

class Executable {
 public:
  // Throws kInvalidArgument if the binary is damaged. Keeps no reference to it.
  explicit Executable(std::string_view binary);
  // The program must keep the rules that LoadProgram checks.
  explicit Executable(Program program);
  explicit Executable(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }
  const std::shared_ptr<const Program>& shared_program() const { return program_; }

  // Every pair of kernel and source that has instructions, with no work yet.
  const std::vector<Site>& sites() const { return sites_; }
  uint32_t SiteOf(uint32_t instruction) const { return site_of_[instruction]; }

  // Whether what memory holds can reach a register or an address, and so the cycles.
  bool has_data_dependent_timing() const { return has_data_dependent_timing_; }
  // Whether it runs on several chips, or has link instructions.
  bool needs_network() const { return needs_network_; }

 private:
  std::shared_ptr<const Program> program_;
  std::vector<Site> sites_;
  std::vector<uint32_t> site_of_;
  bool has_data_dependent_timing_ = false;
  bool needs_network_ = false;
};

}  // namespace npu

#endif  // SIMULATOR_EXECUTABLE_H_
