// The kernels of one SIMD level, which the including file describes as `Simd`.
#ifndef SIMULATOR_ENGINES_KERNELS_TABLE_H_
#define SIMULATOR_ENGINES_KERNELS_TABLE_H_

#include "simulator/engines/kernels/arithmetic.h"
#include "simulator/engines/kernels/convert.h"
#include "simulator/engines/kernels/fold.h"
#include "simulator/engines/kernels/move.h"
#include "simulator/engines/kernels/product.h"

namespace npu::engines {
namespace {

constexpr Kernels kKernels = {
    Simd::kName,   FindMove,      FindWiden,          FindCross,      FindNarrow,
    FindIsNonzero, Saturate,      kExact<RoundToOdd>, FindArithmetic, FindFold,
    FindBitwise,   kPanelColumns, PackPanels,         MultiplyBlock,
};

}  // namespace
}  // namespace npu::engines

#endif  // SIMULATOR_ENGINES_KERNELS_TABLE_H_
