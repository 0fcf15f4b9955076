#include "simulator/memory/host_memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "visa/native/error.h"

namespace npu {
namespace {

// AddressSanitizer sees an overrun only of a block that has its exact size, and is from the heap.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool kIsExact = true;
#elif defined(__has_feature)
constexpr bool kIsExact = __has_feature(address_sanitizer);
#else
constexpr bool kIsExact = false;
#endif

constexpr size_t kAlignment = 64;
constexpr size_t kMebibyte = size_t{1} << 20;
// Below this, malloc recycles well enough.
constexpr size_t kMinMapped = 64 << 10;
constexpr size_t kMinForHugePages = 4 * kMebibyte;
// Bounds on what the pool holds back from the host.
constexpr size_t kMaxPooledBytes = 1024 * kMebibyte;
constexpr size_t kMaxPooledBlocks = 256;

std::atomic<bool> clears_blocks = false;

bool IsMapped(size_t bytes) { return bytes >= kMinMapped && !kIsExact; }

// There are eight sizes to each doubling, so that blocks are reused and waste at most an eighth.
size_t CapacityFor(size_t bytes) {
  if (!IsMapped(bytes)) return std::max<size_t>(bytes, 1);
  size_t step = kAlignment;
  while (step * 16 <= bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

// Null if the host refuses.
void* TakeFromHeap(size_t bytes) {
  void* data = nullptr;
  return posix_memalign(&data, kAlignment, bytes) == 0 ? data : nullptr;
}

// Mapped blocks that are not in use.
class Pool {
 public:
  // Never destroyed, since buffers may be freed while the process exits.
  static Pool& Get() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  // Null if the host refuses.
  void* Take(size_t capacity) {
    const std::lock_guard lock(mutex_);
    // The newest is the likeliest to be in the host's caches.
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return block.capacity == capacity; });
    if (found != blocks_.rend()) {
      void* data = found->data;
      blocks_.erase(std::next(found).base());
      bytes_ -= capacity;
      return data;
    }
    if (void* data = Map(capacity)) return data;
    while (!blocks_.empty()) DropOldest();
    return Map(capacity);
  }

  void Empty() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) DropOldest();
  }

  void Give(void* data, size_t capacity) {
    // A fresh mapping is cleared a page at a time, as it is used.
    if (capacity > kMaxPooledBytes || clears_blocks) {
      munmap(data, capacity);
      return;
    }
    const std::lock_guard lock(mutex_);
    while (bytes_ + capacity > kMaxPooledBytes || blocks_.size() == kMaxPooledBlocks) {
      DropOldest();
    }
    blocks_.push_back({data, capacity});
    bytes_ += capacity;
  }

 private:
  struct Block {
    void* data;
    size_t capacity;
  };

  Pool() {
    blocks_.reserve(kMaxPooledBlocks);  // Give runs in destructors, and must not throw.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void* Map(size_t capacity) {
    void* data =
        mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    if (capacity >= kMinForHugePages) madvise(data, capacity, MADV_HUGEPAGE);
#endif
    return data;
  }

  void DropOldest() {
    munmap(blocks_.front().data, blocks_.front().capacity);
    bytes_ -= blocks_.front().capacity;
    blocks_.erase(blocks_.begin());
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // Oldest first.
  size_t bytes_ = 0;
};

}  // namespace

HostBlock::HostBlock(int64_t bytes) : capacity_(CapacityFor(bytes)) {
  data_ = static_cast<std::byte*>(IsMapped(capacity_) ? Pool::Get().Take(capacity_)
                                                      : TakeFromHeap(capacity_));
  if (data_ == nullptr) {
    Fail(ErrorCode::kResourceExhausted, "the host has no room for ", bytes,
         " bytes of the chip's memory; a timing-only run needs none");
  }
  if (clears_blocks && !IsMapped(capacity_)) std::fill_n(data_, capacity_, std::byte{0});
}

void ClearBlocks() {
  clears_blocks = true;
  Pool::Get().Empty();
}

HostBlock::~HostBlock() {
  if (IsMapped(capacity_)) {
    Pool::Get().Give(data_, capacity_);
  } else {
    std::free(data_);
  }
}

}  // namespace npu
