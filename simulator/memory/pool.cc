#include "simulator/memory/pool.h"

#include <algorithm>
#include <utility>

#include "visa/native/error.h"

namespace npu {

// The caller holds the lock.
void Pool::CheckFits(int64_t bytes) const {
  const bool is_l2 = space_ == Space::kL2;
  const char* name = is_l2 ? "L2" : "HBM";
  if (bytes < 0) Fail(ErrorCode::kInvalidArgument, "cannot allocate ", bytes, " bytes of ", name);
  const int64_t free_bytes = stats_.bytes_limit - stats_.bytes_in_use;
  if (bytes > free_bytes) {
    Fail(ErrorCode::kResourceExhausted, "out of ", name, ": ", bytes, " bytes are needed, and ",
         free_bytes, " of the chip's ", stats_.bytes_limit, " are free",
         is_l2 ? "; delete arrays that lie there, or compile with a smaller npu_l2_bytes" : "");
  }
}

Pool::Reservation::Reservation(std::shared_ptr<Pool> pool, int64_t bytes)
    : pool_(std::move(pool)), bytes_(bytes) {
  const std::lock_guard lock(pool_->mutex_);
  MemoryStats& stats = pool_->stats_;
  pool_->CheckFits(bytes);
  stats.bytes_in_use += bytes;
  stats.peak_bytes_in_use = std::max(stats.peak_bytes_in_use, stats.bytes_in_use);
  stats.largest_allocation = std::max(stats.largest_allocation, bytes);
  ++stats.allocations;
}

Pool::Reservation::~Reservation() {
  const std::lock_guard lock(pool_->mutex_);
  pool_->stats_.bytes_in_use -= bytes_;
}

MemoryStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

int64_t Pool::Admit(int64_t bytes) const {
  const std::lock_guard lock(mutex_);
  CheckFits(bytes);
  return bytes;
}

}  // namespace npu
