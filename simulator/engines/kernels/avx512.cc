// Kernels for hosts with AVX-512.
#if defined(__x86_64__)

#include "simulator/engines/kernels/prelude.h"

NPU_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

#include "simulator/engines/kernels/avx.h"

namespace npu::engines {
namespace {

struct Simd : Avx {
  static constexpr const char* kName = "avx512";
  static constexpr int kPanelVectors = 4;  // A strip's sums take 24 of the 32 registers.

  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static NPU_INLINE Floats Broadcast(float x) { return _mm512_set1_ps(x); }
  static NPU_INLINE Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static NPU_INLINE __mmask16 First(int count) { return static_cast<__mmask16>((1u << count) - 1); }

  static NPU_INLINE Floats LoadFirst(const std::byte* from, int count) {
    return _mm512_maskz_loadu_ps(First(count), from);
  }

  static NPU_INLINE void StoreFirst(std::byte* to, Floats x, int count) {
    _mm512_mask_storeu_ps(to, First(count), x);
  }
};

}  // namespace
}  // namespace npu::engines

#include "simulator/engines/kernels/table.h"

NPU_END_TARGET

const npu::engines::Kernels& npu::engines::Avx512Kernels() { return kKernels; }

#endif  // defined(__x86_64__)
