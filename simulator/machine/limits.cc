#include "simulator/machine/limits.h"

#include <unistd.h>

#include "simulator/machine/core.h"
#include "simulator/timing/scoreboard.h"
#include "visa/native/error.h"

namespace npu {

void CheckHostHasRoom(const Executable& executable, int64_t chips) {
  static const double host_bytes = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const Program& program = executable.program();
  const Target& target = program.target;
  const double sites = executable.sites().size();
  const double each_core =
      sizeof(Core) + timing::RecordQueue::kCapacity * sizeof(timing::Record) +
      target.scalar_scoreboard_entries * timing::kQueueCount * sizeof(timing::Entry) +
      program.kernels.size() * sizeof(ByEngine<Cycle>) + sites * sizeof(Cycle);
  const double each_chip =
      target.cores * each_core + sites * sizeof(Site) + program.buffers.size() * sizeof(BufferSpec);
  const double bytes = chips * each_chip;
  if (host_bytes > 0 && bytes > host_bytes) {
    Fail(ErrorCode::kResourceExhausted, "simulating '", program.name, "' on ", chips, " chips of ",
         target.cores, " cores takes ", static_cast<int64_t>(bytes / (1 << 20)),
         " MiB of the host's memory, which has ", static_cast<int64_t>(host_bytes / (1 << 20)));
  }
}

void Limits::Poll() const {
  if (options_.poll) options_.poll();
}

void Limits::FailTooLong() const {
  Fail(ErrorCode::kDeadlineExceeded, "'", program_.name, "' takes more than the limit of ", cycles_,
       " cycles");
}

void Meter::FailUncountable() {
  Fail(ErrorCode::kOutOfRange, "the launch does more work than can be counted in 64 bits");
}

}  // namespace npu
