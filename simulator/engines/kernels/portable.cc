// Kernels for any host.
#include "simulator/engines/kernels/prelude.h"

namespace npu::engines {
namespace {

struct Simd {
  static constexpr const char* kName = "portable";
  static constexpr int kPanelVectors = 2;
  static constexpr bool kConvertsHalves = false;

  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  using Lines = uint8_t __attribute__((vector_size(16)));

  static NPU_INLINE Floats Broadcast(float x) { return Floats{x, x, x, x}; }

  static NPU_INLINE Floats Fma(Floats a, Floats b, Floats c) {
    for (int i = 0; i < 4; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
  }

  static NPU_INLINE Floats LoadFirst(const std::byte* from, int count) {
    Floats x = {};
    std::memcpy(&x, from, count * sizeof(float));
    return x;
  }

  static NPU_INLINE void StoreFirst(std::byte* to, Floats x, int count) {
    std::memcpy(to, &x, count * sizeof(float));
  }

  static NPU_INLINE Lines LoadLines(const std::byte* from, int64_t) {
    Lines x;
    std::memcpy(&x, from, sizeof x);
    return x;
  }
};

}  // namespace
}  // namespace npu::engines

#include "simulator/engines/kernels/table.h"

const npu::engines::Kernels& npu::engines::PortableKernels() { return kKernels; }
