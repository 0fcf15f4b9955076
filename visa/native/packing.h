// 4-bit elements lie two to a byte in HBM, the first in the low half, and have a byte each in SRAM.
// Their offsets in HBM count half-bytes, and DMA packs and unpacks them.
#ifndef VISA_NATIVE_PACKING_H_
#define VISA_NATIVE_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "visa/native/generated/isa.h"

namespace npu {

constexpr bool IsPacked(DType type) { return BitsOf(type) == 4; }

// The size in HBM of an array that takes `unpacked` bytes in SRAM, or on the host.
constexpr int64_t BytesInHbm(DType type, int64_t unpacked) {
  return IsPacked(type) ? unpacked / 2 + unpacked % 2 : unpacked;
}

inline std::byte ReadHalf(const std::byte* data, int64_t half) {
  return data[half >> 1] >> (half & 1) * 4 & std::byte{0x0F};
}

inline void WriteHalf(std::byte* data, int64_t half, std::byte value) {
  const int shift = (half & 1) * 4;
  data[half >> 1] = (data[half >> 1] & (std::byte{0xF0} >> shift)) |  //
                    (value & std::byte{0x0F}) << shift;
}

}  // namespace npu

#endif  // VISA_NATIVE_PACKING_H_
