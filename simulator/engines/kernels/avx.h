// What the AVX2 and AVX-512 levels share.
#ifndef SIMULATOR_ENGINES_KERNELS_AVX_H_
#define SIMULATOR_ENGINES_KERNELS_AVX_H_

#include "simulator/engines/kernels/prelude.h"

namespace npu::engines {
namespace {

struct Avx {
  static constexpr bool kConvertsHalves = true;

  using Lines = uint8_t __attribute__((vector_size(32)));

  // Two runs of 16 bytes that start `stride` apart.
  static NPU_INLINE Lines LoadLines(const std::byte* from, int64_t stride) {
    return (Lines)_mm256_loadu2_m128i(reinterpret_cast<const __m128i_u*>(from + stride),
                                      reinterpret_cast<const __m128i_u*>(from));
  }

  static NPU_INLINE void WidenEightHalves(std::byte* to, const std::byte* from) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
    _mm256_storeu_ps(reinterpret_cast<float*>(to), _mm256_cvtph_ps(halves));
  }

  static NPU_INLINE void NarrowEightHalves(std::byte* to, const std::byte* from) {
    const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(from));
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to),
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_AVX_H_
