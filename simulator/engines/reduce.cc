// Reductions. Totals are kept in the compute type, and rounded to dst's type once, at the end.
//
// There are two ways to fold. Going down, vectors run across the totals, and each total takes its
// elements one after another. Going along, vectors run over a folded axis, into a fixed number of
// lanes that are merged at the end. The choice depends on extents and strides alone.
#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "simulator/engines/converter.h"
#include "simulator/engines/engines.h"
#include "simulator/engines/kernels.h"
#include "simulator/engines/nest.h"
#include "simulator/engines/share.h"
#include "simulator/engines/snapshot.h"

namespace npu::engines {
namespace {

constexpr int kMaxSources = 2;

// The most totals that are in progress at once.
constexpr int64_t kTotalsDown = 512;
constexpr int64_t kTotalsAlong = kBlockElements / kFoldLanes;
// Totals stay in registers over at least this many rows that need no staging.
constexpr int64_t kRowsDown = 16;
// Fewer elements than this do not repay a kernel's call.
constexpr int64_t kSmallBlock = 128;

bool FoldsAlong(const Axis& kept, const Axis& folded) {
  if (kept.extent < kShortRow / 2) return folded.extent >= kFoldLanes;
  // Transposing short rows costs less than merging their lanes.
  if (folded.extent < 2 * kFoldLanes) return false;
  return kept.strides[1] == 0 || std::abs(folded.strides[1]) <= std::abs(kept.strides[1]);
}

double DistinctElements(const Tile& tile) {
  double count = 1;
  for (int i = 0; i < tile.rank; ++i) count *= tile.strides[i] == 0 ? 1 : tile.extents[i];
  return count;
}

// It is read many times over, and is small enough to stay in the host's caches.
bool IsWorthCopying(const Tile& source, const Nest& kept, const Nest& folded) {
  const double elements = DistinctElements(source);
  return elements <= 1 << 18 && 4 * elements <= static_cast<double>(kept.Count()) * folded.Count();
}

// An rdot that folds down takes one fused multiply-add a step, just as a matmul does. So where each
// source stands still on some of the kept axes, the matrix kernels give the same bits, and keep
// what is broadcast in registers.
class DotAsProduct {
 public:
  DotAsProduct(const Nest& kept, const Nest& folded) : folded_(folded) {
    for (int i = 0; i < kept.rank(); ++i) {
      const Offsets& strides = kept[i].strides;
      (strides[1] == 0 ? rows_ : strides[2] == 0 ? columns_ : batch_).Append(kept[i]);
    }
  }

  bool IsWorthwhile() const {
    const int64_t totals = rows_.Count() * columns_.Count();
    return totals >= kShortRow && folded_.Count() >= 2 && totals * folded_.Count() >= kMinProduct;
  }

  void Run(const Tile& dst, const Tile* const* sources, bool accumulate, Workers* workers) const {
    Matmul(TileOf(dst, 0, rows_, columns_), TileOf(*sources[1], 2, rows_, folded_),
           TileOf(*sources[0], 1, folded_, columns_), batch_.rank(), accumulate, workers);
  }

 private:
  // Fewer multiply-adds than this do not repay setting up each product of a batch.
  static constexpr int64_t kMinProduct = 512;

  Tile TileOf(const Tile& whole, int operand, const Nest& rows, const Nest& columns) const {
    Tile tile{whole.data, whole.dtype};
    for (const Nest* nest : {&batch_, &rows, &columns}) {
      for (int i = 0; i < nest->rank(); ++i, ++tile.rank) {
        tile.extents[tile.rank] = (*nest)[i].extent;
        tile.strides[tile.rank] = (*nest)[i].strides[operand] / int64_t{sizeof(float)};
      }
    }
    return tile;
  }

  const Nest& folded_;
  Nest batch_;
  Nest rows_;
  Nest columns_;
};

// Copies the second source so that it runs along the innermost folded axis, and points the nests at
// the copy. Otherwise it would be staged again for each total that shares it.
Tile LaidAlong(const Tile& source, Nest& kept, Nest& folded, std::vector<std::byte>& storage) {
  const int width = SizeOf(source.dtype);
  Tile from{source.data, source.dtype};
  Tile to = from;
  int64_t elements = 1;
  for (Nest* nest : {&folded, &kept}) {
    for (int i = nest->rank() - 1; i >= 0; --i) {
      Axis& axis = (*nest)[i];
      if (axis.strides[2] == 0) continue;
      from.extents[from.rank] = to.extents[to.rank] = axis.extent;
      from.strides[from.rank++] = axis.strides[2] / width;
      to.strides[to.rank++] = elements;
      axis.strides[2] = elements * width;
      elements *= axis.extent;
    }
  }
  storage.resize(elements * width);
  to.data = storage.data();
  Copy(to, from, nullptr);
  return to;
}

class Reduction {
 public:
  Reduction(Opcode opcode, const Tile& dst, const Tile* const* sources, int source_count,
            bool accumulate, Nest& folded, const Axis& kept)
      : kernels_(ActiveKernels().fold(opcode, ComputeTypeOf(dst.dtype))),
        widen_(ActiveKernels(), dst.dtype, ComputeTypeOf(dst.dtype)),
        narrow_(ActiveKernels(), ComputeTypeOf(dst.dtype), dst.dtype),
        dst_(dst),
        sources_(sources),
        source_count_(source_count),
        accumulate_(accumulate),
        inner_(folded.PopInner()),
        outer_(folded),
        along_(FoldsAlong(kept, inner_)) {}

  void Run(Nest& nest, const Offsets& start) const {
    const Axis kept = nest.PopInner();
    const int64_t group = GroupSize(kept);
    nest.ForEach(start, [&](Offsets at) {
      for (int64_t done = 0; done < kept.extent; done += group) {
        Total({std::min(group, kept.extent - done), kept.strides}, at);
        Nest::Advance(at, kept, group);
      }
    });
  }

 private:
  int compute_bytes() const { return widen_.to_bytes(); }

  // How many totals to work on together.
  int64_t GroupSize(const Axis& kept) const {
    if (!along_) return IsTransposed(inner_, kept, 1) ? kTotalsAlong : kTotalsDown;
    if (FoldsAcross() && FitsAnyRows(kept, inner_)) return kTotalsDown;
    return std::clamp<int64_t>(kBlockElements / inner_.extent, 1, kTotalsAlong);
  }

  bool FoldsAcross() const {
    return outer_.rank() == 0 && inner_.extent <= kBlockElements && inner_.extent % kFoldLanes == 0;
  }

  // Whether no source needs a buffer for more than one row.
  bool FitsAnyRows(const Axis& rows, const Axis& columns) const {
    for (int s = 1; s <= source_count_; ++s) {
      if (rows.strides[s] != 0 && !widen_.CanUseInPlace(columns.extent, columns.strides[s])) {
        return false;
      }
    }
    return true;
  }

  void Total(const Axis& kept, const Offsets& at) const {
    BlockBuffer buffer;
    const Plane dst = {dst_.data + at[0], 0, kept.strides[0]};
    const bool in_place = widen_.CanUseInPlace(kept.extent, dst.column_stride);
    const Plane totals = {in_place ? dst.data : buffer.bytes, 0, compute_bytes()};
    if (!accumulate_) {
      kernels_.start({1, kept.extent, dst_.dtype, {{totals.data, 0}}});
    } else if (!in_place) {
      widen_.Run(totals, dst, 1, kept.extent);
    }
    if (along_) {
      FoldAlong(totals.data, kept, at);
    } else {
      FoldDown(totals.data, kept, at);
    }
    if (!in_place) narrow_.Run(dst, totals, 1, kept.extent);
  }

  void FoldDown(std::byte* totals, const Axis& kept, const Offsets& start) const {
    if (inner_.extent * kept.extent < kSmallBlock && outer_.Inner().extent > 2 * inner_.extent) {
      return FoldSmallBlocksDown(totals, kept, start);
    }
    const int64_t step = FitsAnyRows(inner_, kept)
                             ? std::max(kRowsDown, kBlockElements / kept.extent)
                             : BlockShapeFor(inner_.extent, kept.extent, false).rows;
    outer_.ForEach(start, [&](Offsets at) {
      for (int64_t done = 0; done < inner_.extent; done += step) {
        const Axis part = {std::min(step, inner_.extent - done), inner_.strides};
        Fold(kernels_.down, {totals, 0}, part, kept, at);
        Nest::Advance(at, inner_, step);
      }
    });
  }

  // Stages many blocks one below another, a row of each at a time, and folds them at once.
  void FoldSmallBlocksDown(std::byte* totals, const Axis& kept, const Offsets& start) const {
    Nest outer = outer_;
    const Axis blocks = outer.PopInner();
    const int64_t pitch = kept.extent * compute_bytes();
    const int64_t step = kBlockElements / (inner_.extent * kept.extent);
    BlockBuffer buffers[kMaxSources];
    outer.ForEach(start, [&](Offsets at) {
      for (int64_t done = 0; done < blocks.extent; done += step) {
        const int64_t count = std::min(step, blocks.extent - done);
        Block block = {count * inner_.extent, kept.extent, dst_.dtype, {{totals, 0}}};
        for (int s = 1; s <= source_count_; ++s) {
          std::byte* const staged = buffers[s - 1].bytes;
          block.operands[s] = {staged, pitch};
          for (int64_t row = 0; row < inner_.extent; ++row) {
            std::byte* const first = sources_[s - 1]->data + at[s] + row * inner_.strides[s];
            widen_.Run({staged + row * pitch, inner_.extent * pitch, compute_bytes()},
                       PlaneOf(first, blocks, kept, s), count, kept.extent);
          }
        }
        kernels_.down(block);
        Nest::Advance(at, blocks, step);
      }
    });
  }

  void FoldAlong(std::byte* totals, const Axis& kept, const Offsets& start) const {
    static_assert(kBlockElements % kFoldLanes == 0, "every block must start in the first lane");
    if (FoldsAcross()) {
      return Fold(kernels_.across, {totals, compute_bytes()}, kept, inner_, start);
    }
    BlockBuffer buffer;
    const Rows lanes = {buffer.bytes, kFoldLanes * compute_bytes()};
    kernels_.start_lanes({1, kept.extent * kFoldLanes, dst_.dtype, {lanes}});
    outer_.ForEach(start, [&](Offsets at) {
      for (int64_t done = 0; done < inner_.extent; done += kBlockElements) {
        const Axis part = {std::min(kBlockElements, inner_.extent - done), inner_.strides};
        Fold(kernels_.along, lanes, kept, part, at);
        Nest::Advance(at, inner_, kBlockElements);
      }
    });
    kernels_.merge({kept.extent, kFoldLanes, dst_.dtype, {{totals, compute_bytes()}, lanes}});
  }

  void Fold(Kernel kernel, Rows into, const Axis& rows, const Axis& columns,
            const Offsets& at) const {
    BlockBuffer buffers[kMaxSources];
    Block block = {rows.extent, columns.extent, dst_.dtype, {into}};
    for (int s = 1; s <= source_count_; ++s) {
      const Plane source = PlaneOf(sources_[s - 1]->data + at[s], rows, columns, s);
      block.operands[s] = widen_.Stage(source, rows.extent, columns.extent, buffers[s - 1].bytes);
    }
    kernel(block);
  }

  FoldKernels kernels_;
  Converter widen_;
  Converter narrow_;
  const Tile& dst_;
  const Tile* const* sources_;
  int source_count_;
  bool accumulate_;
  Axis inner_;         // The innermost folded axis.
  const Nest& outer_;  // The other folded axes.
  bool along_;
};

}  // namespace

void Reduce(Opcode opcode, const Tile& dst, const Tile* sources, bool accumulate,
            Workers* workers) {
  if (IsEmpty(dst)) return;
  const int source_count = opcode == Opcode::kRdot ? 2 : 1;
  Snapshot snapshots[kMaxSources];
  const Tile* stable[kMaxSources] = {};
  for (int s = 0; s < source_count; ++s) {
    stable[s] = &snapshots[s].Protect(sources[s], dst, SpanOf(dst, dst));
  }

  // The loops follow the first source, so that should be the one that is broadcast the least.
  if (source_count == 2 && DistinctElements(*stable[1]) > DistinctElements(*stable[0])) {
    std::swap(stable[0], stable[1]);
  }

  Nest kept;
  Nest folded;
  for (int i = 0; i < dst.rank; ++i) {
    (dst.strides[i] == 0 ? folded : kept).Append(AxisOf(i, dst, stable, source_count));
  }
  const bool disjoint = kept.SortIfDisjoint();
  if (!disjoint) workers = nullptr;
  kept.SortBy(1);
  folded.SortBy(1);

  if (source_count == 2 && dst.dtype == DType::kF32 && disjoint &&
      !FoldsAlong(kept.Inner(), folded.Inner())) {
    const DotAsProduct product(kept, folded);
    if (product.IsWorthwhile()) return product.Run(dst, stable, accumulate, workers);
  }

  std::vector<std::byte> storage;
  Tile laid_along;
  if (source_count == 2 && disjoint && FoldsAlong(kept.Inner(), folded.Inner()) &&
      std::abs(folded.Inner().strides[2]) > SizeOf(dst.dtype) &&
      IsWorthCopying(*stable[1], kept, folded)) {
    laid_along = LaidAlong(*stable[1], kept, folded, storage);
    stable[1] = &laid_along;
  }

  const int64_t elements_per_total = folded.Count();
  const Reduction reduction(opcode, dst, stable, source_count, accumulate, folded, kept.Inner());
  ShareNest(workers, kept, elements_per_total,
            [&](Nest& part, const Offsets& start) { reduction.Run(part, start); });
}

}  // namespace npu::engines
