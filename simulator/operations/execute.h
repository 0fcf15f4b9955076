// Hands a tile instruction to the engine that computes its values.
#ifndef SIMULATOR_OPERATIONS_EXECUTE_H_
#define SIMULATOR_OPERATIONS_EXECUTE_H_

#include <cstdint>

#include "simulator/engines/engines.h"
#include "simulator/operations/operation.h"

namespace npu {

// Does nothing for send and recv, which are the host's to do. IndexedRows must have passed the
// indices of a gather or scatter.
void Execute(const Operation& operation, engines::Workers* workers);

// Roughly how long the host takes over it, in tenths of a nanosecond. This decides only how work is
// spread over host threads.
int64_t HostEffort(const Operation& operation);

}  // namespace npu

#endif  // SIMULATOR_OPERATIONS_EXECUTE_H_
