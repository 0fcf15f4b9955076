// The bytes that a strided region touches, whatever the order in which it does.
#ifndef SIMULATOR_MEMORY_FOOTPRINT_H_
#define SIMULATOR_MEMORY_FOOTPRINT_H_

#include <algorithm>
#include <cstdint>

#include "simulator/memory/tile.h"

namespace npu {

// The bytes from `begin` up to, but not including, `end`. Span{} is empty, and overlaps nothing.
struct Span {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool Overlaps(Span other) const { return (begin < other.end) & (other.begin < end); }
};

// The least span that holds both.
inline Span Hull(Span a, Span b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

// Runs of contiguous bytes, repeated along some axes. Axes that add no gaps are merged away, so a
// region has the same footprint however it is transposed, reversed or broadcast.
struct Footprint {
  struct Axis {
    int64_t count;   // At least 2.
    int64_t stride;  // In bytes, and more than `run`.
  };

  // Of a tile whose bounding interval is `span`.
  static Footprint Of(const Tile& tile, Span span);
  static Footprint Contiguous(Span span) { return {span, span.size(), 0, {}}; }

  bool operator==(const Footprint& other) const {
    const auto same = [](Axis a, Axis b) { return a.count == b.count && a.stride == b.stride; };
    return span.begin == other.span.begin && run == other.run && rank == other.rank &&
           std::equal(axes, axes + rank, other.axes, same);
  }

  // Seen as rows of `pitch` bytes, it lies within this many columns, counting from its first.
  int64_t WidthAt(int64_t pitch) const;

  // With the inner axes merged into its runs, for as long as they leave gaps of fewer bytes.
  Footprint WithoutGapsUnder(int64_t bytes) const;

  // Calls visit(Span) for each run. Runs may overlap.
  template <typename Visit>
  void ForEachRun(Visit&& visit) const {
    if (!span.empty()) VisitRuns(rank, span.begin, visit);
  }

  Span span;
  int64_t run;
  int rank;
  Axis axes[kMaxRank];  // By ascending stride.

 private:
  template <typename Visit>
  void VisitRuns(int depth, int64_t begin, Visit& visit) const {
    if (depth == 0) return visit(Span{begin, begin + run});
    const Axis axis = axes[depth - 1];
    for (int64_t i = 0; i < axis.count; ++i) VisitRuns(depth - 1, begin + i * axis.stride, visit);
  }
};

// Whether they share no column, seen as rectangles on one of the pitches of `a`.
bool ColumnsAreApart(const Footprint& a, const Footprint& b);

inline bool MayOverlap(const Footprint& a, const Footprint& b) {
  return a.span.Overlaps(b.span) && !ColumnsAreApart(a, b) && !ColumnsAreApart(b, a);
}

}  // namespace npu

#endif  // SIMULATOR_MEMORY_FOOTPRINT_H_
