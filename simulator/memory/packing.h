// The bytes of HBM that hold some 4-bit elements.
#ifndef SIMULATOR_MEMORY_PACKING_H_
#define SIMULATOR_MEMORY_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "simulator/memory/footprint.h"
#include "simulator/memory/tile.h"
#include "visa/native/packing.h"

namespace npu {

// The bytes that hold these half-bytes.
inline Span BytesHolding(Span halves) {
  return halves.empty() ? Span{} : Span{halves.begin >> 1, (halves.end + 1) >> 1};
}
// Exact if every pitch is whole bytes. An odd pitch widens each run by its drift.
Footprint BytesHolding(const Footprint& halves);

}  // namespace npu

#endif  // SIMULATOR_MEMORY_PACKING_H_
