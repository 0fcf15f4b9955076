#include "simulator/checks/preloads.h"

#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu {

void UnsettledPreloads::Settle(int64_t left) {
  if (left < static_cast<int64_t>(accesses_.size() / 2)) {
    accesses_.erase(accesses_.begin(), accesses_.end() - 2 * left);
  }
}

void UnsettledPreloads::Check(const Program& program, const Accessor& by,
                              const Footprint& footprint) const {
  for (const RaceDetector::Access& pending : accesses_) {
    if (pending.by.buffer != by.buffer || !(pending.by.writes || by.writes)) continue;
    if (!MayOverlap(pending.footprint, footprint)) continue;
    Fail(ErrorCode::kFailedPrecondition, "race on buffer '", program.buffers[by.buffer].name,
         "' with a preload that is not settled, ",
         DescribeInstruction(program, pending.by.instruction));
  }
}

void UnsettledPreloads::LogAgain(RaceDetector& races) const {
  for (const RaceDetector::Access& pending : accesses_) races.Log(pending.by, pending.footprint);
}

}  // namespace npu
