// Copies between 4-bit elements that lie two to a byte in HBM, and have a byte each in SRAM.
#include <cstring>

#include "simulator/engines/engines.h"
#include "simulator/engines/nest.h"
#include "simulator/engines/snapshot.h"
#include "simulator/memory/packing.h"

namespace npu::engines {
namespace {

// The operands' places in the nest.
constexpr int kSram = 0;
constexpr int kHbm = 1;
constexpr int kIndex = 2;

template <typename Index>
int64_t Read(const std::byte* entry) {
  Index index;
  std::memcpy(&index, entry, sizeof index);
  return index;
}

// Calls visit(the element in SRAM, its half-byte in HBM, its index), in row-major order.
template <typename Visit>
void Walk(const Tile& sram, const Tile& hbm, int64_t first, const Tile* index, Visit visit) {
  const Tile* const others[] = {&hbm, index};
  Nest nest(sram, others, index != nullptr ? 2 : 1);
  const Axis row = nest.PopInner();
  nest.ForEach({0, first}, [&](Offsets at) {
    for (int64_t i = 0; i < row.extent; ++i, Nest::Advance(at, row, 1)) {
      int64_t shift = 0;
      if (index != nullptr) {
        const std::byte* entry = index->data + at[kIndex];
        shift = index->dtype == DType::kI32 ? Read<int32_t>(entry) : Read<int64_t>(entry);
      }
      visit(sram.data[at[kSram]], at[kHbm], shift);
    }
  });
}

}  // namespace

void Unpack(const Tile& dst, const Tile& src, int64_t first, const Tile* index) {
  if (IsEmpty(dst)) return;
  // The indices that were checked are those from before dst is written.
  Snapshot snapshot;
  if (index != nullptr) index = &snapshot.Protect(*index, dst, SpanOf(dst, dst));
  Walk(dst, src, first, index, [data = src.data](std::byte& element, int64_t half, int64_t shift) {
    element = ReadHalf(data, half + shift);
  });
}

void Pack(const Tile& dst, int64_t first, const Tile& src, const Tile* index) {
  if (IsEmpty(src)) return;
  Walk(src, dst, first, index, [data = dst.data](std::byte element, int64_t half, int64_t shift) {
    if (shift >= 0) WriteHalf(data, half + shift, element);
  });
}

}  // namespace npu::engines
