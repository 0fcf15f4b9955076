// What the cores of one launch share.
#ifndef SIMULATOR_MACHINE_LAUNCH_STATE_H_
#define SIMULATOR_MACHINE_LAUNCH_STATE_H_

#include <memory>
#include <optional>
#include <vector>

#include "driver/launch_options.h"
#include "simulator/checks/race_detector.h"
#include "simulator/checks/write_checker.h"
#include "simulator/engines/engines.h"
#include "simulator/estimate/guesses.h"
#include "simulator/estimate/known_values.h"
#include "simulator/machine/limits.h"
#include "simulator/operations/operation.h"
#include "simulator/timing/dram_loads.h"
#include "simulator/timing/rates.h"

namespace npu {
namespace links {
class Network;
}

struct LaunchState {
  const Program& program;
  const LaunchOptions& options;
  const std::vector<Memory> buffers;
  const bool timing_only;
  const int chip;
  links::Network* const network;  // Null if there is one chip, and no link instruction.
  const int64_t own_sram_bytes = OwnSramBytes(program);
  const timing::Rates rates{program.target};
  const Limits limits{program, options};

  // Each of these is present only where it is needed.
  const std::unique_ptr<timing::DramLoads> dram =
      HasDram(program.target) ? std::make_unique<timing::DramLoads>(program) : nullptr;
  engines::Workers* workers = nullptr;
  std::optional<RaceDetector> races = {};
  std::optional<WriteChecker> checker = {};
  std::optional<estimate::Guesses> guesses = {};
  std::unique_ptr<estimate::KnownValues> known = {};
};

}  // namespace npu

#endif  // SIMULATOR_MACHINE_LAUNCH_STATE_H_
