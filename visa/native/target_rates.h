// The rates that a target's keys give between them.
#ifndef VISA_NATIVE_TARGET_RATES_H_
#define VISA_NATIVE_TARGET_RATES_H_

#include <algorithm>
#include <cstdint>

#include "visa/native/generated/isa.h"
#include "visa/native/generated/target.h"

namespace npu {

// Bandwidths are counted in these fractions of a byte. Every count up to eight divides it, so the
// shares of four cores' queues are exact.
inline constexpr int64_t kPartsPerByte = 6720;

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline int64_t PartsPerCycle(const Target& target, int64_t per_cycle, int64_t per_second) {
  if (per_second == kNotGiven) return per_cycle * kPartsPerByte;
  return std::max<int64_t>(per_second * kPartsPerByte / (target.clock_mhz * 1'000'000), 1);
}

inline int64_t HbmParts(const Target& target) {
  return PartsPerCycle(target, target.hbm_bytes_per_cycle, target.hbm_bytes_per_second);
}

inline int64_t LinkParts(const Target& target) {
  return PartsPerCycle(target, target.link_bytes_per_cycle, target.link_bytes_per_second);
}

// A target that gives no link to the host has one that is free.
inline int64_t HostParts(const Target& target) {
  const int64_t per_cycle = target.host_bytes_per_cycle ? target.host_bytes_per_cycle : 1 << 30;
  return PartsPerCycle(target, per_cycle, target.host_bytes_per_second);
}

inline bool HasHostLink(const Target& target) { return target.host_bytes_per_cycle > 0; }

// The bytes that a DMA queue moves a cycle.
inline int64_t QueueRate(const Target& target) {
  if (target.dma_bytes_per_cycle != kNotGiven) return target.dma_bytes_per_cycle;
  return target.vector_lanes * target.dma_bytes_per_lane;
}

inline bool HasDram(const Target& target) { return target.hbm_channels > 0; }

// What a refresh costs a channel, which must close its rows and open them again.
inline int64_t RefreshPicoseconds(const Target& target) {
  return target.hbm_refresh_ps == 0 ? 0 : target.hbm_refresh_ps + target.hbm_open_row_ps;
}

inline bool HasNoc(const Target& target) { return target.noc_bytes_per_cycle > 0; }

// A pass takes `rate` times the array's rows of K, and is made `passes` times.
struct Speed {
  bool exists() const { return rate > 0 && passes > 0; }

  int64_t rate;
  int64_t passes;
};

// For operands that have an accumulator. The wider one sets it.
inline Speed SpeedOf(const Target& target, DType lhs, DType rhs) {
  const int bits = std::max(BitsOf(lhs), BitsOf(rhs));
  const bool is_float = KindOf(lhs) == Kind::kFloat;
  if (bits > 16) return {1, target.matrix_f32_passes};
  if (bits > 8) return {1, is_float ? target.matrix_bf16_passes : target.matrix_int16_passes};
  const int64_t of_integers = bits > 4 ? target.matrix_int8_rate : target.matrix_int4_rate;
  const int64_t rate = is_float ? target.matrix_float8_rate : of_integers;
  return {rate == kNotGiven ? target.matrix_byte_rate : rate, 1};
}

}  // namespace npu

#endif  // VISA_NATIVE_TARGET_RATES_H_
