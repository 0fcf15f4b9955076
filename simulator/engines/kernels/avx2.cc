// Kernels for hosts with AVX2.
#if defined(__x86_64__)

#include "simulator/engines/kernels/prelude.h"

NPU_BEGIN_TARGET("avx2,fma,f16c")

#include "simulator/engines/kernels/avx.h"

namespace npu::engines {
namespace {

struct Simd : Avx {
  static constexpr const char* kName = "avx2";
  static constexpr int kPanelVectors = 2;  // A strip's sums take 12 of the 16 registers.

  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));

  static NPU_INLINE Floats Broadcast(float x) { return _mm256_set1_ps(x); }
  static NPU_INLINE Floats Fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static NPU_INLINE __m256i First(int count) {
    return (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count);
  }

  static NPU_INLINE Floats LoadFirst(const std::byte* from, int count) {
    return _mm256_maskload_ps(reinterpret_cast<const float*>(from), First(count));
  }

  static NPU_INLINE void StoreFirst(std::byte* to, Floats x, int count) {
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), First(count), x);
  }
};

}  // namespace
}  // namespace npu::engines

#include "simulator/engines/kernels/table.h"

NPU_END_TARGET

const npu::engines::Kernels& npu::engines::Avx2Kernels() { return kKernels; }

#endif  // defined(__x86_64__)
