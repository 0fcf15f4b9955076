// Matrix products: c = a * b, cut into blocks that suit the host's caches.
//
// Each element of c takes one fused multiply-add for each k, ascending, so no way of cutting or
// sharing the work changes its bits. Integers use the same f32 kernel: products of bytes, summed
// over one block of k, are exact in f32, and the blocks' sums are added as i32. Products of
// 16-bit integers are not, and have a plain loop.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "simulator/engines/converter.h"
#include "simulator/engines/engines.h"
#include "simulator/engines/kernels.h"
#include "simulator/engines/matrix.h"
#include "simulator/engines/nest.h"
#include "simulator/engines/share.h"
#include "simulator/engines/snapshot.h"

namespace npu::engines {
namespace {

constexpr int64_t kWordBytes = 4;  // Of f32 and i32.
constexpr int64_t kLineBytes = 64;

// A packed block of b stays in the second-level cache while strips of a pass over it.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockRows = 8 * kStripRows;
static_assert(kBlockDepth * 255 * 255 < (1 << 24), "sums of products of bytes must be exact");

// Rows of b are packed, or streamed past a thin a, this many at a time.
constexpr int64_t kStreamDepth = 8;
constexpr int64_t kStreamColumns = 1024;

// When c has to be staged, it is done this many rows at a time.
constexpr int64_t kStagedRows = 5 * kBlockRows;

constexpr int64_t kMultiplyAddsPerTask = int64_t{1} << 22;

struct alignas(kLineBytes) Scratch {
  // The extra line keeps a block's rows from competing for the same cache sets.
  static constexpr int64_t kPitchOfA = kBlockDepth * kWordBytes + kLineBytes;

  std::byte a[kBlockRows * kPitchOfA];
  std::byte b[kStreamDepth * kStreamColumns * kWordBytes];
  std::byte panels[kBlockDepth * kBlockColumns * kWordBytes];
  std::byte c[kStagedRows * kBlockColumns * kWordBytes];
};

Scratch& ThreadScratch() {
  thread_local const std::unique_ptr<Scratch> scratch(new Scratch);
  return *scratch;
}

class Multiplier {
 public:
  Multiplier(const Matrix& c, const Matrix& a, const Matrix& b, int64_t depth, Product::Sum sum,
             bool accumulate)
      : c_(c), a_(a), b_(b), depth_(depth), sum_(sum), accumulate_(accumulate) {}

  void Run(Range rows, Range columns) const {
    if (const std::optional<Rows> c = c_.InPlace(rows, columns)) return Multiply(*c, rows, columns);
    ForEachPart(columns, kBlockColumns, [&](Range some_columns) {
      ForEachPart(rows, kStagedRows, [&](Range some_rows) {
        const Rows c = {scratch_.c, some_columns.count * kWordBytes};
        if (accumulate_) c_.Read(some_rows, some_columns, c);
        Multiply(c, some_rows, some_columns);
        c_.Write(some_rows, some_columns, c);
      });
    });
  }

 private:
  void Multiply(Rows c, Range rows, Range columns) const {
    const bool thin = rows.count <= 2 * kStripRows;
    const bool small = depth_ * columns.count <= kBlockElements && rows.count <= kBlockRows;
    const bool streams = (thin || small) && !b_.RunsDown();
    // With few rows to use a panel, each is best used as soon as it is packed.
    const int64_t width = streams ? kStreamColumns : thin ? kernels_.panel_columns : kBlockColumns;
    ForEachPart(columns, width, [&](Range part) {
      const Rows c_part = {c.data + (part.begin - columns.begin) * kWordBytes, c.pitch};
      ForEachPart({0, depth_}, kBlockDepth, [&](Range ks) {
        if (streams) {
          MultiplyStreaming(c_part, rows, part, ks);
        } else {
          MultiplyPacked(c_part, rows, part, ks);
        }
      });
    });
  }

  // Reads b once, in the order that it lies in memory. Packing would cost more than it saves.
  void MultiplyStreaming(Rows c, Range rows, Range columns, Range ks) const {
    const Rows a = a_.Stage(rows, ks, {scratch_.a, Scratch::kPitchOfA});
    const int64_t step = ks.count * columns.count <= kBlockElements
                             ? ks.count
                             : std::max(kStreamDepth, kBlockElements / columns.count);
    ForEachPart(ks, step, [&](Range part) {
      const Rows a_part = {a.data + (part.begin - ks.begin) * kWordBytes, a.pitch};
      const Rows b = b_.Stage(part, columns, {scratch_.b, columns.count * kWordBytes});
      kernels_.multiply({rows.count, columns.count, part.count, c, a_part, b, panel_pitch_, sum_,
                         accumulate_ || part.begin > 0});
    });
  }

  void MultiplyPacked(Rows c, Range rows, Range columns, Range ks) const {
    Pack(ks, columns);
    ForEachPart(rows, kBlockRows, [&](Range part) {
      const Rows a = a_.Stage(part, ks, {scratch_.a, Scratch::kPitchOfA});
      const Rows c_part = {c.data + (part.begin - rows.begin) * c.pitch, c.pitch};
      kernels_.multiply({part.count,
                         columns.count,
                         ks.count,
                         c_part,
                         a,
                         {scratch_.panels, panel_pitch_},
                         ks.count * panel_pitch_,
                         sum_,
                         accumulate_ || ks.begin > 0});
    });
  }

  void Pack(Range ks, Range columns) const {
    const int64_t panel_stride = ks.count * panel_pitch_;
    if (b_.RunsDown()) {
      std::byte* panel = scratch_.panels;
      return ForEachPart(columns, kernels_.panel_columns, [&](Range part) {
        b_.Read(ks, part, {panel, panel_pitch_});
        panel += panel_stride;
      });
    }
    ForEachPart(ks, kStreamDepth, [&](Range part) {
      const Rows b = b_.Stage(part, columns, {scratch_.b, columns.count * kWordBytes});
      kernels_.pack(scratch_.panels + (part.begin - ks.begin) * panel_pitch_, panel_stride, b,
                    part.count, columns.count);
    });
  }

  const Kernels& kernels_ = ActiveKernels();
  const int64_t panel_pitch_ = kernels_.panel_columns * kWordBytes;
  Scratch& scratch_ = ThreadScratch();
  Matrix c_;
  Matrix a_;
  Matrix b_;
  int64_t depth_;
  Product::Sum sum_;
  bool accumulate_;
};

// The factors are read as i32, and the sums wrap.
void MultiplyWords(const Matrix& c, const Matrix& a, const Matrix& b, Range rows, Range columns,
                   int64_t depth, bool accumulate) {
  std::vector<uint32_t> sums(kBlockColumns), left(kBlockDepth), right(kBlockDepth * kBlockColumns);
  const auto rows_in = [](std::vector<uint32_t>& words) {
    return Rows{reinterpret_cast<std::byte*>(words.data()), kBlockColumns * kWordBytes};
  };
  ForEachPart(columns, kBlockColumns, [&](Range part) {
    ForEachPart({0, depth}, kBlockDepth, [&](Range ks) {
      b.Read(ks, part, rows_in(right));
      ForEachPart(rows, 1, [&](Range row) {
        a.Read(row, ks, rows_in(left));
        std::fill(sums.begin(), sums.end(), 0);
        if (accumulate || ks.begin > 0) c.Read(row, part, rows_in(sums));
        for (int64_t k = 0; k < ks.count; ++k) {
          for (int64_t j = 0; j < part.count; ++j)
            sums[j] += left[k] * right[k * kBlockColumns + j];
        }
        c.Write(row, part, rows_in(sums));
      });
    });
  });
}

// An operand's axes after the batch: `row_axes` of them number rows, and the rest columns.
struct Factor {
  Factor(const Tile& tile, int batch_axes, int row_axes, DType compute)
      : data(tile.data), converter(ActiveKernels(), tile.dtype, compute) {
    for (int i = batch_axes; i < tile.rank; ++i) {
      (i < batch_axes + row_axes ? rows : columns).Append(AxisOf(i, tile, nullptr, 0));
    }
  }

  Matrix At(int64_t offset) const { return {data + offset, rows, columns, converter}; }

  std::byte* data;
  Converter converter;
  Nest rows;
  Nest columns;
};

// Vectors run along the rows of c. Whether they had better run down its columns.
bool PrefersTransposed(const Factor& c) {
  const int64_t rows = c.rows.Count();
  const int64_t columns = c.columns.Count();
  if (std::min(rows, columns) < kShortRow / 2) return rows > columns;
  return c.At(0).RunsDown();
}

void Clear(const Tile& dst) {
  std::byte zero[kWordBytes] = {};
  Tile splat;
  splat.data = zero;
  splat.dtype = dst.dtype;
  Copy(dst, splat, nullptr);
}

}  // namespace

void Matmul(const Tile& dst, const Tile& lhs, const Tile& rhs, int batch_axes, bool accumulate,
            Workers* workers) {
  if (IsEmpty(dst)) return;
  if (IsEmpty(lhs)) return accumulate ? void() : Clear(dst);

  Snapshot snapshots[2];
  const ByteRange written = SpanOf(dst, dst);
  const Tile* const factors[] = {&snapshots[0].Protect(lhs, lhs, written),
                                 &snapshots[1].Protect(rhs, rhs, written)};
  const int k_axes = (lhs.rank + rhs.rank - dst.rank - batch_axes) / 2;
  const int m_axes = lhs.rank - batch_axes - k_axes;
  const Factor c(dst, batch_axes, m_axes, dst.dtype);
  const bool in_words = dst.dtype == DType::kI32 && SizeOf(lhs.dtype) + SizeOf(rhs.dtype) > 2;
  const DType compute = in_words ? DType::kI32 : DType::kF32;
  const Factor a(*factors[0], batch_axes, m_axes, compute);
  const Factor b(*factors[1], batch_axes, k_axes, compute);
  Nest batch;
  for (int i = 0; i < batch_axes; ++i) batch.Append(AxisOf(i, dst, factors, 2));

  const bool transposed = PrefersTransposed(c);
  const int64_t rows = (transposed ? c.columns : c.rows).Count();
  const int64_t columns = (transposed ? c.rows : c.columns).Count();
  const int64_t depth = a.columns.Count();
  const auto sum = dst.dtype == DType::kF32 ? Product::Sum::kFloat : Product::Sum::kInteger;
  const auto multiply = [&](const Offsets& at, Range some_rows, Range some_columns) {
    Matrix product = c.At(at[0]);
    Matrix left = a.At(at[1]);
    Matrix right = b.At(at[2]);
    if (transposed) {
      product = product.Transposed();
      left = std::exchange(right, left.Transposed()).Transposed();
    }
    if (in_words) {
      return MultiplyWords(product, left, right, some_rows, some_columns, depth, accumulate);
    }
    Multiplier(product, left, right, depth, sum, accumulate).Run(some_rows, some_columns);
  };

  // A thin product is bound by reading b, as if it had more rows.
  const double cost = 1.0 * batch.Count() * std::max<int64_t>(rows, 16) * columns * depth;
  int tasks = TaskCount(workers, static_cast<int64_t>(std::min(cost / kMultiplyAddsPerTask, 1e6)));
  if (tasks > 1 && !Nest(dst, nullptr, 0).SortIfDisjoint()) tasks = 1;

  if (tasks == 1 || batch.Count() >= 2 * tasks) {
    return ShareRange(workers, tasks, batch.Count(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) multiply(batch.OffsetsAt(i), {0, rows}, {0, columns});
    });
  }
  // Tasks that split the columns pack no part of b twice.
  const bool by_columns = 2 * columns >= rows;
  const int64_t extent = by_columns ? columns : rows;
  const int64_t unit = by_columns ? ActiveKernels().panel_columns : kStripRows;
  ShareRange(workers, tasks, (extent + unit - 1) / unit, [&](int64_t begin, int64_t end) {
    const Range part = {begin * unit, std::min(end * unit, extent) - begin * unit};
    batch.ForEach({}, [&](const Offsets& at) {
      multiply(at, by_columns ? Range{0, rows} : part, by_columns ? part : Range{0, columns});
    });
  });
}

}  // namespace npu::engines
