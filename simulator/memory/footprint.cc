#include "simulator/memory/footprint.h"

#include <cstdlib>

namespace npu {
namespace {

// Whether the two together step evenly by the inner stride, with no gap.
bool Continues(Footprint::Axis outer, Footprint::Axis inner) {
  return outer.stride <= inner.count * inner.stride && outer.stride % inner.stride == 0;
}

}  // namespace

bool ColumnsAreApart(const Footprint& a, const Footprint& b) {
  for (int i = 0; i < a.rank; ++i) {
    const int64_t pitch = a.axes[i].stride;
    int64_t column = b.span.begin - a.span.begin;
    if (std::abs(column) >= pitch) column %= pitch;
    if (column < 0) column += pitch;
    if (column >= a.WidthAt(pitch) && column + b.WidthAt(pitch) <= pitch) return true;
  }
  return false;
}

Footprint Footprint::Of(const Tile& tile, Span span) {
  if (span.empty()) return Contiguous(span);
  const int64_t element = SizeOf(tile.dtype);
  Footprint result;
  Axis* const axes = result.axes;

  int sorted = 0;
  for (int i = tile.rank - 1; i >= 0; --i) {
    if (tile.extents[i] == 1 || tile.strides[i] == 0) continue;
    const Axis axis{tile.extents[i], std::abs(tile.strides[i]) * element};
    int place = sorted++;
    for (; place > 0 && axes[place - 1].stride > axis.stride; --place) {
      axes[place] = axes[place - 1];
    }
    axes[place] = axis;
  }

  int64_t run = element;
  int rank = 0;
  for (int i = 0; i < sorted; ++i) {
    const Axis axis = axes[i];
    if (rank == 0 && axis.stride <= run) {
      run += (axis.count - 1) * axis.stride;
    } else if (rank > 0 && Continues(axis, axes[rank - 1])) {
      axes[rank - 1].count += (axis.count - 1) * (axis.stride / axes[rank - 1].stride);
    } else {
      axes[rank++] = axis;
    }
  }
  result.span = span;
  result.run = run;
  result.rank = rank;
  return result;
}

Footprint Footprint::WithoutGapsUnder(int64_t bytes) const {
  Footprint result;
  result.span = span;
  result.run = run;
  const Axis* axis = axes;
  for (; axis != axes + rank && axis->stride - result.run < bytes; ++axis) {
    result.run += (axis->count - 1) * axis->stride;
  }
  result.rank = static_cast<int>(std::copy(axis, axes + rank, result.axes) - result.axes);
  return result;
}

int64_t Footprint::WidthAt(int64_t pitch) const {
  int64_t width = run;
  for (int i = 0; i < rank; ++i) {
    if (axes[i].stride != pitch) width += (axes[i].count - 1) * (axes[i].stride % pitch);
  }
  return width;
}

}  // namespace npu
