// Gather and scatter: copies in which an index tile displaces each element on the HBM side.
#include <algorithm>
#include <cstring>
#include <limits>

#include "simulator/engines/engines.h"
#include "simulator/engines/kernels.h"
#include "simulator/engines/nest.h"
#include "simulator/engines/snapshot.h"
#include "simulator/error.h"

namespace npu::engines {
namespace {

enum class Direction { kGather, kScatter };

// The operands' places in the nest.
constexpr int kSram = 0;
constexpr int kHbm = 1;
constexpr int kIndex = 2;

template <Direction kDirection, typename Index>
class IndexedCopy {
 public:
  IndexedCopy(const Tile& sram, const Tile& hbm, const Tile& index)
      : sram_(sram.data), hbm_(hbm.data), index_(index.data), element_bytes_(SizeOf(sram.dtype)) {
    const Tile* const others[] = {&hbm, &index};
    nest_ = Nest(sram, others, 2);
    if (nest_.Inner().strides[kIndex] == 0) run_ = nest_.PopInner();
    entries_ = nest_.PopInner();
  }

  ByteRange Run(ByteRange buffer) const {
    const ByteRange touched = Check(buffer);
    if (run_.extent > 1) {
      MoveRuns();
    } else if (element_bytes_ == 1) {
      MoveElements<1>();
    } else if (element_bytes_ == 2) {
      MoveElements<2>();
    } else if (element_bytes_ == 4) {
      MoveElements<4>();
    } else {
      MoveElements<8>();
    }
    return touched;
  }

 private:
  // Calls body(SRAM address, byte offset from hbm_, index) for each run, in row-major order.
  template <typename Body>
  void ForEachRun(Body body) const {
    const Axis entries = entries_;
    nest_.ForEach({}, [&](const Offsets& at) {
      std::byte* const sram = sram_ + at[kSram];
      const std::byte* const indices = index_ + at[kIndex];
      const int64_t offset = at[kHbm];
      for (int64_t i = 0; i < entries.extent; ++i) {
        Index index;
        std::memcpy(&index, indices + i * entries.strides[kIndex], sizeof index);
        if (kDirection == Direction::kScatter && index < 0) continue;
        body(sram + i * entries.strides[kSram], offset + i * entries.strides[kHbm], index);
      }
    });
  }

  ByteRange Check(ByteRange buffer) const {
    const int64_t reach = (run_.extent - 1) * run_.strides[kHbm];
    const int64_t below = std::min<int64_t>(reach, 0);
    const int64_t above = std::max<int64_t>(reach, 0) + element_bytes_;
    const int64_t base = hbm_ - buffer.begin;
    const int64_t buffer_bytes = buffer.end - buffer.begin;
    int64_t lowest = std::numeric_limits<int64_t>::max();
    int64_t highest = -1;
    ForEachRun([&](std::byte*, int64_t offset, int64_t index) {
      int64_t start;
      if (__builtin_mul_overflow(index, element_bytes_, &start) ||
          __builtin_add_overflow(start, base + offset, &start) || start < -below ||
          start > buffer_bytes - above) {
        FailOutside(index, buffer_bytes);
      }
      lowest = std::min(lowest, start);
      highest = std::max(highest, start);
    });
    if (highest < 0) return {};
    return {buffer.begin + (lowest + below), buffer.begin + (highest + above)};
  }

  [[noreturn]] void FailOutside(int64_t index, int64_t buffer_bytes) const {
    Fail(ErrorCode::kOutOfRange, kDirection == Direction::kGather ? "gather" : "scatter", " index ",
         index, " is out of range: it reaches outside a buffer of ", buffer_bytes, " bytes");
  }

  void MoveRuns() const {
    const MoveKernel move = ActiveKernels().move(element_bytes_);
    ForEachRun([&](std::byte* sram, int64_t offset, int64_t index) {
      const Plane near = {sram, 0, run_.strides[kSram]};
      const Plane far = {hbm_ + (offset + index * element_bytes_), 0, run_.strides[kHbm]};
      if constexpr (kDirection == Direction::kGather) {
        move(near, far, 1, run_.extent);
      } else {
        move(far, near, 1, run_.extent);
      }
    });
  }

  template <int kBytes>
  void MoveElements() const {
    ForEachRun([hbm = hbm_](std::byte* sram, int64_t offset, int64_t index) {
      if constexpr (kDirection == Direction::kGather) {
        std::memcpy(sram, hbm + (offset + index * kBytes), kBytes);
      } else {
        std::memcpy(hbm + (offset + index * kBytes), sram, kBytes);
      }
    });
  }

  std::byte* sram_;
  std::byte* hbm_;
  const std::byte* index_;
  int element_bytes_;
  Nest nest_;
  Axis entries_;     // The innermost axis outside a run.
  Axis run_{1, {}};  // Elements that share an index.
};

template <Direction kDirection>
ByteRange CopyIndexed(const Tile& sram, const Tile& hbm, const Tile& index, ByteRange buffer) {
  if (index.dtype == DType::kI32) {
    return IndexedCopy<kDirection, int32_t>(sram, hbm, index).Run(buffer);
  }
  return IndexedCopy<kDirection, int64_t>(sram, hbm, index).Run(buffer);
}

}  // namespace

ByteRange Gather(const Tile& dst, const Tile& src, const Tile& index, ByteRange buffer) {
  if (IsEmpty(dst)) return {};
  // Indices must not change between their check and their use.
  Snapshot snapshot;
  const Tile& stable_index = snapshot.Protect(index, dst, SpanOf(dst, dst));
  return CopyIndexed<Direction::kGather>(dst, src, stable_index, buffer);
}

ByteRange Scatter(const Tile& dst, const Tile& src, const Tile& index, ByteRange buffer) {
  if (IsEmpty(src)) return {};
  return CopyIndexed<Direction::kScatter>(src, dst, index, buffer);
}

}  // namespace npu::engines
