// 4-bit elements lie two to a byte in HBM, the first in the low half, and have a byte each in SRAM.
// Their offsets in HBM count half-bytes, and DMA packs and unpacks them.
#ifndef SIMULATOR_MEMORY_PACKING_H_
#define SIMULATOR_MEMORY_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "simulator/memory/footprint.h"
#include "simulator/memory/tile.h"

namespace npu {

constexpr bool IsPacked(DType type) { return BitsOf(type) == 4; }

// The size in HBM of an array that takes `unpacked` bytes in SRAM, or on the host.
constexpr int64_t BytesInHbm(DType type, int64_t unpacked) {
  return IsPacked(type) ? unpacked / 2 + unpacked % 2 : unpacked;
}

// The bytes that hold these half-bytes.
inline Span BytesHolding(Span halves) {
  return halves.empty() ? Span{} : Span{halves.begin >> 1, (halves.end + 1) >> 1};
}
// Exact if every pitch is whole bytes. An odd pitch widens each run by its drift.
Footprint BytesHolding(const Footprint& halves);

inline std::byte ReadHalf(const std::byte* data, int64_t half) {
  return data[half >> 1] >> (half & 1) * 4 & std::byte{0x0F};
}

inline void WriteHalf(std::byte* data, int64_t half, std::byte value) {
  const int shift = (half & 1) * 4;
  data[half >> 1] = (data[half >> 1] & (std::byte{0xF0} >> shift)) |  //
                    (value & std::byte{0x0F}) << shift;
}

}  // namespace npu

#endif  // SIMULATOR_MEMORY_PACKING_H_
