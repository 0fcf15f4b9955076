// What a timing-only launch takes for granted: the branches that the caller settles, and a count of
// every assumption.
#ifndef SIMULATOR_ESTIMATE_GUESSES_H_
#define SIMULATOR_ESTIMATE_GUESSES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "driver/launch_options.h"
#include "driver/statistics.h"
#include "visa/native/program.h"

namespace npu::estimate {

// Cores must take turns to use it.
class Guesses {
 public:
  // Throws kInvalidArgument for a negative trip count.
  Guesses(const Program& program, const LaunchOptions& options);

  void Note(Assumption::Kind kind, uint32_t instruction) { ++counts_[{instruction, kind}]; }
  std::vector<Assumption> assumptions() const;

  // Whether to take a branch on an unknown value. Throws kFailedPrecondition if no option says.
  bool Decide(int core, uint32_t instruction);

 private:
  // A branch goes one way `repeats` times, then the other way once, and so on.
  struct Pattern {
    bool usually_taken;
    std::optional<int64_t> repeats;  // Without it, the branch always goes the usual way.
    int64_t seen = 0;
  };

  Pattern PatternOf(uint32_t instruction) const;

  const Program& program_;
  const LaunchOptions& options_;
  std::map<std::pair<int, uint32_t>, Pattern> patterns_;  // By core and instruction.
  std::map<std::pair<uint32_t, Assumption::Kind>, int64_t> counts_;
};

}  // namespace npu::estimate

#endif  // SIMULATOR_ESTIMATE_GUESSES_H_
