// An instruction once its registers are read and its operands are checked.
#ifndef SIMULATOR_OPERATIONS_OPERATION_H_
#define SIMULATOR_OPERATIONS_OPERATION_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "simulator/memory/footprint.h"
#include "simulator/memory/packing.h"
#include "simulator/memory/tile.h"
#include "visa/native/program.h"

namespace npu {

// A buffer or a core's SRAM. In a timing-only launch, `data` is null unless it is known.
struct Memory {
  std::byte* data = nullptr;
  int64_t size = 0;
};

// Whether instructions may write the buffer. Only then can the order of accesses to it matter.
inline bool IsWritable(const BufferSpec& buffer) {
  return buffer.donated || buffer.role == Role::kOutput || buffer.role == Role::kScratch;
}

// Where a tile lies in its memory.
struct Place {
  Form form;        // kSram, kHbm or kSplat.
  uint32_t buffer;  // For kHbm.
  int64_t offset;   // Of the element at index zero.
  int64_t elements;
  Span span;  // The bounding interval.
  // For 4-bit elements in HBM, `offset` counts half-bytes, and so does this bounding interval.
  bool is_packed = false;
  Span halves = {};
};

// A matmul's extents, with each group of axes multiplied out.
struct MatmulShape {
  int64_t batch, m, n, k;
};

struct Operation {
  static constexpr int kMaxTiles = 4;

  bool IsTransfer() const { return unit == Unit::kDmaIn || unit == Unit::kDmaOut; }
  bool IsIndexed() const { return opcode == Opcode::kGather || opcode == Opcode::kScatter; }
  bool IsHostTransfer() const { return opcode == Opcode::kSend || opcode == Opcode::kRecv; }
  // Whether the first tile is written. No other ever is.
  bool Writes() const { return opcode != Opcode::kSend && opcode != Opcode::kLd; }
  // Whether it has nothing to do. The host hears even of a transfer that has no bytes.
  bool IsEmpty() const {
    return places[InfoOf(opcode).reduces ? 1 : 0].elements == 0 && !IsHostTransfer();
  }
  Footprint FootprintOf(int tile) const {
    const Place& place = places[tile];
    if (place.is_packed) return BytesHolding(Footprint::Of(tiles[tile], place.halves));
    return Footprint::Of(tiles[tile], place.span);
  }

  Opcode opcode;  // Of a multicast, that of its plain form.
  Unit unit;
  bool is_multicast;

  // The regions and splats, in the order of the instruction's row. The src of a loadpad is cut down
  // to what is read, and the HBM side of a gather or scatter lies where an index of 0 would put it.
  // There, and for 4-bit elements in HBM, a tile's `data` is the start of its buffer.
  int tile_count;
  Tile tiles[kMaxTiles];
  Place places[kMaxTiles];
  uint64_t splats[kMaxTiles];
  int hbm_tile;  // Which of them a DMA instruction has in HBM.

  int64_t scalars[4];      // The other operands, in order.
  int64_t list[kMaxRank];  // An origin, or steps.
  bool accumulates;
  MatmulShape product;
};

// What a core's instructions can address.
struct AddressSpace {
  const Program& program;
  Memory sram;
  const std::vector<Memory>& buffers;
};

// Fills in `operation`, or throws if its extents disagree or it reaches outside a memory. Where a
// gather or scatter reaches is left to IndexedRows.
void Resolve(const Instruction& instruction, const Registers& registers, const AddressSpace& space,
             Operation& operation);

// "SRAM", or "buffer 'name'".
std::string NameOfMemory(const Program& program, const Place& place);

// The register that an element gives: sign-extended if its type is signed.
int64_t ReadElement(DType dtype, const std::byte* element);
// The bytes in which the low bits of a register are stored as an element.
uint64_t ToElement(DType dtype, int64_t value);

}  // namespace npu

#endif  // SIMULATOR_OPERATIONS_OPERATION_H_
