// Elementwise instructions. The two innermost axes form a plane, on which a kernel runs. Operands
// that are not contiguous rows of the kernel's type pass through buffers, a block at a time.
#include <algorithm>

#include "simulator/engines/converter.h"
#include "simulator/engines/engines.h"
#include "simulator/engines/kernels.h"
#include "simulator/engines/nest.h"
#include "simulator/engines/share.h"
#include "simulator/engines/snapshot.h"

namespace npu::engines {
namespace {

constexpr int kMaxSources = kMaxBlockOperands - 1;

// The integer type of the same width that has this kind.
DType WithKind(DType dtype, Kind kind) {
  constexpr int kSignedToUnsigned = static_cast<int>(DType::kU8) - static_cast<int>(DType::kI8);
  if (KindOf(dtype) == kind) return dtype;
  const int shift = kind == Kind::kUnsigned ? kSignedToUnsigned : -kSignedToUnsigned;
  return static_cast<DType>(static_cast<int>(dtype) + shift);
}

// Instructions on bit patterns extend them in their own way, whatever the sign of the type.
DType ReadAs(Opcode opcode, DType dtype) {
  switch (opcode) {
    case Opcode::kVshr:
    case Opcode::kVpopcnt:
    case Opcode::kVclz:
      return WithKind(dtype, Kind::kUnsigned);
    case Opcode::kVsra:
      return WithKind(dtype, Kind::kSigned);
    default:
      return dtype;
  }
}

bool WorksOnStoredBits(Opcode opcode, DType dtype) {
  if (opcode == Opcode::kVselect) return true;
  const bool logical = opcode == Opcode::kVand || opcode == Opcode::kVor || opcode == Opcode::kVxor;
  return logical && (BitsOf(dtype) >= 8 || dtype == DType::kPred);
}

bool IsSameElements(const Tile& dst, const Tile& source) {
  if (dst.data != source.data || SizeOf(dst.dtype) != SizeOf(source.dtype)) return false;
  for (int i = 0; i < dst.rank; ++i) {
    if (dst.extents[i] > 1 && dst.strides[i] != source.strides[i]) return false;
  }
  return true;
}

// Whether rows are worth laying end to end. A kernel takes one at a time the elements that are left
// over from whole vectors of its narrowest operand, and those cost several times a copy.
bool SuitsFlatLayout(int64_t columns, int narrowest_bytes, bool is_staged_anyway) {
  constexpr int64_t kVectorBytes = 32;
  const int64_t bytes = columns * narrowest_bytes;
  return bytes % kVectorBytes * 8 > bytes || (is_staged_anyway && columns <= 32);
}

// A kernel with the conversions that lead to it and from it.
class Elementwise {
 public:
  Elementwise(Opcode opcode, const Tile& dst, const Tile* const* sources, int source_count)
      : operand_count_(source_count + 1), dtype_(sources[source_count - 1]->dtype) {
    const Kernels& kernels = ActiveKernels();
    const bool stored = WorksOnStoredBits(opcode, dtype_);
    kernel_ = stored ? kernels.bitwise(opcode, SizeOf(dtype_)) : kernels.arithmetic(opcode, dtype_);
    const DType result = stored || dst.dtype == DType::kPred ? dst.dtype : ComputeTypeOf(dtype_);
    data_[0] = dst.data;
    converters_[0].Reset(kernels, result, dst.dtype);
    kernel_bytes_[0] = SizeOf(result);
    for (int s = 1; s < operand_count_; ++s) {
      const DType from = ReadAs(opcode, sources[s - 1]->dtype);
      const DType to = stored ? from : ComputeTypeOf(from);
      data_[s] = sources[s - 1]->data;
      converters_[s].Reset(kernels, from, to);
      kernel_bytes_[s] = SizeOf(to);
    }
  }

  void Run(Nest& nest, const Offsets& start) const {
    const Axis columns = nest.PopInner();
    const Axis rows = nest.PopRows(columns, operand_count_ - 1);
    const Layout layout = Lay(rows, columns);
    Staging staging;
    nest.ForEach(start, [&](const Offsets& at) {
      for (int64_t row = 0; row < rows.extent; row += layout.shape.rows) {
        for (int64_t column = 0; column < columns.extent; column += layout.shape.columns) {
          Plane planes[kMaxBlockOperands];
          for (int s = 0; s < operand_count_; ++s) {
            planes[s] = PlaneOf(data_[s] + at[s], rows, columns, s).At(row, column);
          }
          RunBlock(layout, planes, std::min(layout.shape.rows, rows.extent - row),
                   std::min(layout.shape.columns, columns.extent - column), staging);
        }
      }
    });
  }

 private:
  struct Layout {
    BlockShape shape;
    bool flat;  // Every operand's rows lie end to end, so the kernel sees them as one.
    bool staged[kMaxBlockOperands];
  };

  struct Staging {
    // What a buffer holds. A broadcast operand often needs the same again for the next block.
    struct Contents {
      const std::byte* origin = nullptr;
      BlockShape shape;
    };
    Contents contents[kMaxBlockOperands];
    BlockBuffer buffers[kMaxBlockOperands];
  };

  Layout Lay(const Axis& rows, const Axis& columns) const {
    Layout layout;
    bool any_staged = false;
    bool transposed = false;
    int narrowest = kernel_bytes_[0];
    for (int s = 0; s < operand_count_; ++s) {
      const bool contiguous = columns.strides[s] == kernel_bytes_[s] || columns.extent == 1;
      layout.staged[s] = !converters_[s].keeps_bits() || !contiguous;
      any_staged |= layout.staged[s];
      transposed |= IsTransposed(rows, columns, s);
      narrowest = std::min(narrowest, kernel_bytes_[s]);
    }
    layout.flat =
        rows.extent >= kShortRow / 2 && SuitsFlatLayout(columns.extent, narrowest, any_staged);
    for (int s = 0; s < operand_count_ && layout.flat; ++s) {
      layout.staged[s] |= rows.strides[s] != columns.extent * kernel_bytes_[s];
      any_staged |= layout.staged[s];
    }
    layout.shape = any_staged ? BlockShapeFor(rows.extent, columns.extent, transposed)
                              : BlockShape{rows.extent, columns.extent};
    return layout;
  }

  void RunBlock(const Layout& layout, const Plane* planes, int64_t rows, int64_t columns,
                Staging& staging) const {
    Block block;
    block.rows = layout.flat ? 1 : rows;
    block.columns = layout.flat ? rows * columns : columns;
    block.dtype = dtype_;
    for (int s = 0; s < operand_count_; ++s) {
      if (!layout.staged[s]) {
        block.operands[s] = {planes[s].data, planes[s].row_stride};
        continue;
      }
      const Plane buffer = {staging.buffers[s].bytes, columns * kernel_bytes_[s], kernel_bytes_[s]};
      const bool one_row = s > 0 && planes[s].row_stride == 0 && !layout.flat;
      block.operands[s] = {buffer.data, one_row ? 0 : buffer.row_stride};
      if (s == 0) continue;

      const int64_t needed_rows = one_row ? 1 : rows;
      Staging::Contents& held = staging.contents[s];
      if (held.origin != planes[s].data || held.shape.rows < needed_rows ||
          held.shape.columns != columns) {
        converters_[s].Run(buffer, planes[s], needed_rows, columns);
        held = {planes[s].data, {needed_rows, columns}};
      }
    }
    kernel_(block);
    if (layout.staged[0]) {
      const Rows result = block.operands[0];
      converters_[0].Run(planes[0], {result.data, result.pitch, kernel_bytes_[0]}, rows, columns);
    }
  }

  int operand_count_;
  DType dtype_;
  Kernel kernel_;
  std::byte* data_[kMaxBlockOperands];
  Converter converters_[kMaxBlockOperands];  // Out of the kernel for dst, into it for the others.
  int kernel_bytes_[kMaxBlockOperands];
};

// Calls body(part, offsets) to cover a nest. If dst repeats elements, the last write must win.
template <typename Body>
void Cover(Nest& nest, bool disjoint, Workers* workers, const Body& body) {
  if (disjoint) return ShareNest(workers, nest, 1, body);
  nest.ForEach({}, [&](const Offsets& at) {
    Nest point;
    body(point, at);
  });
}

}  // namespace

void Map(Opcode opcode, const Tile& dst, const Tile* sources, Workers* workers) {
  if (IsEmpty(dst)) return;
  const int source_count = InfoOf(opcode).operand_count - 1;
  const Tile* stable[kMaxSources] = {sources};
  for (int s = 1; s < source_count; ++s) stable[s] = &sources[s];
  Nest nest(dst, stable, source_count);
  const bool disjoint = nest.SortIfDisjoint();

  // Working in place is safe as it stands. Any other overlap with dst calls for a copy.
  Snapshot snapshots[kMaxSources];
  const ByteRange written = SpanOf(dst, dst);
  bool copied = false;
  for (int s = 0; s < source_count; ++s) {
    if (disjoint && IsSameElements(dst, sources[s])) continue;
    stable[s] = &snapshots[s].Protect(sources[s], dst, written);
    copied |= stable[s] != &sources[s];
  }
  if (copied) {
    nest = Nest(dst, stable, source_count);
    nest.SortIfDisjoint();
  }

  if (opcode != Opcode::kVmov && opcode != Opcode::kVconvert) {
    const Elementwise elementwise(opcode, dst, stable, source_count);
    return Cover(nest, disjoint, workers,
                 [&](Nest& part, const Offsets& start) { elementwise.Run(part, start); });
  }

  const Tile& src = *stable[0];
  const Converter converter(ActiveKernels(), src.dtype, dst.dtype);
  if (converter.keeps_bits() && src.data == dst.data) return;
  Cover(nest, disjoint, workers, [&](Nest& part, const Offsets& start) {
    const Axis columns = part.PopInner();
    const Axis rows = part.PopRows(columns, 1);
    part.ForEach(start, [&](const Offsets& at) {
      converter.Run(PlaneOf(dst.data + at[0], rows, columns, 0),
                    PlaneOf(src.data + at[1], rows, columns, 1), rows.extent, columns.extent);
    });
  });
}

}  // namespace npu::engines
