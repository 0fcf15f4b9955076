#include "simulator/engines/kernels.h"

#include <atomic>

namespace npu::engines {
namespace {

std::atomic<const Kernels*> active_kernels{nullptr};

}  // namespace

std::vector<const Kernels*> SupportedKernels() {
  std::vector<const Kernels*> levels = {&PortableKernels()};
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return levels;
  levels.push_back(&Avx2Kernels());
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    levels.push_back(&Avx512Kernels());
  }
#endif
  return levels;
}

const Kernels& ActiveKernels() {
  if (const Kernels* kernels = active_kernels.load(std::memory_order_relaxed)) return *kernels;
  const Kernels& fastest = *SupportedKernels().back();
  UseKernels(fastest);
  return fastest;
}

void UseKernels(const Kernels& kernels) {
  active_kernels.store(&kernels, std::memory_order_relaxed);
}

}  // namespace npu::engines
