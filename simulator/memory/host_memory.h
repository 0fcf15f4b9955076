// The host memory behind HBM and SRAM. It is pooled, since a page fault costs more than the page's
// worth of simulation.
#ifndef SIMULATOR_MEMORY_HOST_MEMORY_H_
#define SIMULATOR_MEMORY_HOST_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <utility>

namespace npu {

// Bytes that are aligned to 64 and not cleared.
class HostBlock {
 public:
  HostBlock() = default;
  // Throws kResourceExhausted if the host refuses.
  explicit HostBlock(int64_t bytes);
  HostBlock(HostBlock&& other) noexcept { *this = std::move(other); }
  HostBlock& operator=(HostBlock&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~HostBlock();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t capacity_ = 0;
};

// From now on every block starts as zeros, so that it tells nothing of its last owner.
void ClearBlocks();

}  // namespace npu

#endif  // SIMULATOR_MEMORY_HOST_MEMORY_H_
