// A chip's finite memories.
#ifndef SIMULATOR_MEMORY_POOL_H_
#define SIMULATOR_MEMORY_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "simulator/memory/host_memory.h"
#include "visa/native/generated/isa.h"

namespace npu {

struct MemoryStats {
  int64_t bytes_limit = 0;
  int64_t bytes_in_use = 0;
  int64_t peak_bytes_in_use = 0;
  int64_t largest_allocation = 0;
  int64_t allocations = 0;
};

// Counts the bytes of one memory that are in use. Thread-safe.
class Pool {
 public:
  // A claim on some bytes, until it is destroyed. It may outlive its device.
  class Reservation {
   public:
    // Throws kResourceExhausted if they do not fit.
    Reservation(std::shared_ptr<Pool> pool, int64_t bytes);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    int64_t bytes() const { return bytes_; }
    Space space() const { return pool_->space(); }

   private:
    std::shared_ptr<Pool> pool_;
    int64_t bytes_;
  };

  Pool(Space space, int64_t bytes) : space_(space) { stats_.bytes_limit = bytes; }

  Space space() const { return space_; }
  MemoryStats stats() const;
  // Gives `bytes` back, or throws as a reservation would. It claims nothing.
  int64_t Admit(int64_t bytes) const;

 private:
  void CheckFits(int64_t bytes) const;

  const Space space_;
  mutable std::mutex mutex_;
  MemoryStats stats_;
};

// An array's bytes, aligned to 64. The host copies to and from `data()`.
class DeviceBuffer {
 public:
  // The chip refuses before the host is asked, and what the host refuses is never counted.
  DeviceBuffer(std::shared_ptr<Pool> pool, int64_t bytes)
      : block_(pool->Admit(bytes)), reservation_(std::move(pool), bytes) {}

  std::byte* data() const { return block_.data(); }
  int64_t size() const { return reservation_.bytes(); }
  Space space() const { return reservation_.space(); }

 private:
  HostBlock block_;
  Pool::Reservation reservation_;
};

}  // namespace npu

#endif  // SIMULATOR_MEMORY_POOL_H_
