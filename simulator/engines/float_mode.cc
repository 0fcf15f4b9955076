#include <cfenv>

#include "simulator/engines/engines.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace npu::engines {

FloatMode::FloatMode() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
#if defined(__x86_64__)
  // Not every C library counts the flush-to-zero bits as part of the default environment.
  _mm_setcsr(_MM_MASK_MASK);
#endif
}

FloatMode::~FloatMode() { std::fesetenv(&saved_); }

}  // namespace npu::engines
