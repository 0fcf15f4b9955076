// All that the kernels use from outside this folder.
//
// A level's file includes this, switches its instruction set on, defines `Simd`, and includes
// table.h. So shared inline functions are compiled for the baseline, whichever copy the linker
// keeps, and all code that needs more is private to that file.
#ifndef SIMULATOR_ENGINES_KERNELS_PRELUDE_H_
#define SIMULATOR_ENGINES_KERNELS_PRELUDE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "simulator/engines/kernels.h"
#include "visa/native/error.h"
#include "visa/native/generated/isa.h"

#define NPU_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
// Some kernels call the C library, and cannot be vectorised.
#pragma clang diagnostic ignored "-Wpass-failed"
#define NPU_BEGIN_TARGET(features) \
  NPU_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define NPU_END_TARGET NPU_PRAGMA(clang attribute pop)
#define NPU_IGNORE_DEPENDENCES NPU_PRAGMA(clang loop vectorize(assume_safety))
#else
#define NPU_BEGIN_TARGET(features) NPU_PRAGMA(GCC push_options) NPU_PRAGMA(GCC target(features))
#define NPU_END_TARGET NPU_PRAGMA(GCC pop_options)
#define NPU_IGNORE_DEPENDENCES NPU_PRAGMA(GCC ivdep)
#endif

// NPU_INDEPENDENT marks a loop in which no iteration reads what another writes. With a sanitizer's
// checks in every copy of a loop, these hints would make each level take minutes to compile.
#if defined(NPU_SANITIZED)
#define NPU_INLINE inline
#define NPU_INDEPENDENT
#define NPU_UNROLL
#else
#define NPU_INLINE inline __attribute__((always_inline))
#define NPU_INDEPENDENT NPU_IGNORE_DEPENDENCES
#define NPU_UNROLL NPU_PRAGMA(GCC unroll 16)
#endif

// A short loop that is unrolled first is no longer vectorised.
#define NPU_KEEP_LOOP NPU_PRAGMA(GCC unroll 1)

#endif  // SIMULATOR_ENGINES_KERNELS_PRELUDE_H_
