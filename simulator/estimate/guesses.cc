#include "simulator/estimate/guesses.h"

#include <algorithm>
#include <string>

#include "visa/native/error.h"

namespace npu::estimate {
namespace {

std::optional<int64_t> TargetOf(const Instruction& instruction) {
  const int count = InfoOf(instruction.opcode).operand_count;
  if (count == 0 || instruction[count - 1].form != Form::kLabel) return std::nullopt;
  return instruction[count - 1].value.immediate;
}

// Whether a forward branch skips one that goes back to or before it.
bool LeavesALoop(const Program& program, int64_t branch, int64_t target) {
  for (int64_t i = branch + 1; i < target; ++i) {
    if (TargetOf(program.instructions[i]).value_or(target) <= branch) return true;
  }
  return false;
}

}  // namespace

Guesses::Guesses(const Program& program, const LaunchOptions& options)
    : program_(program), options_(options) {
  for (const auto& [key, trips] : options.trip_counts) {
    if (trips < 0) Fail(ErrorCode::kInvalidArgument, "the trip count of '", key, "' is negative");
  }
}

std::vector<Assumption> Guesses::assumptions() const {
  std::vector<Assumption> list;
  for (const auto& [key, count] : counts_) {
    list.push_back({key.second, static_cast<int>(key.first), count});
  }
  return list;
}

bool Guesses::Decide(int core, uint32_t instruction) {
  auto found = patterns_.find({core, instruction});
  if (found == patterns_.end()) {
    found = patterns_.emplace(std::pair(core, instruction), PatternOf(instruction)).first;
  }
  Note(Assumption::Kind::kBranch, instruction);
  Pattern& pattern = found->second;
  if (pattern.seen++ != pattern.repeats) return pattern.usually_taken;
  pattern.seen = 0;
  return !pattern.usually_taken;
}

Guesses::Pattern Guesses::PatternOf(uint32_t index) const {
  const Instruction& instruction = program_.instructions[index];
  const int64_t target = *TargetOf(instruction);
  const bool goes_back = target <= index;
  const bool ends_loop = goes_back || LeavesALoop(program_, index, target);

  const std::string number = std::to_string(index);
  for (const std::string& key : {number, program_.kernels[instruction.kernel].name, {"*"}}) {
    if (const auto trips = options_.trip_counts.find(key);
        ends_loop && trips != options_.trip_counts.end()) {
      // A loop that tests at its bottom has already gone round once.
      return {goes_back, std::max<int64_t>(trips->second - goes_back, 0)};
    }
    // A wildcard meant for conditions must not make a loop endless.
    if (const auto taken = options_.branches.find(key);
        taken != options_.branches.end() && (!ends_loop || key == number)) {
      return {taken->second, std::nullopt};
    }
  }
  if (ends_loop) {
    Fail(ErrorCode::kFailedPrecondition,
         "a timing-only run cannot tell how often this loop goes round; say so with "
         "trip_counts={'",
         number, "': N} or --trip-count ", number, "=N");
  }
  Fail(ErrorCode::kFailedPrecondition,
       "a timing-only run cannot tell whether this branch is taken; say so with branches={'",
       number, "': True} or --branch ", number, "=true");
}

}  // namespace npu::estimate
