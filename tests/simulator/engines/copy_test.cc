#include "tests/simulator/engines/testing.h"

namespace npu::testing {
namespace {

constexpr DType kWidths[] = {DType::kU8, DType::kU16, DType::kU32, DType::kU64};

void CheckCopy(Array dst, const Array& src, engines::Workers* workers = nullptr) {
  const Array result =
      AtEveryLevel(dst, [&](const Tile& to) { engines::Copy(to, src.tile(), workers); });
  CHECK(result.bytes() == dst.Fill([&](int64_t i) { return src.Bits(i); }).bytes());
}

TEST(AnyLayoutToAnyOther) {
  for (DType dtype : kWidths) {
    for (int trial = 0; trial < 300; ++trial) {
      const Shape shape = RandomShape(10000);
      CheckCopy(RandomArray(dtype, shape, trial % 8 == 0), RandomArray(dtype, shape));
    }
  }
}

TEST(TransposesWithRaggedEdges) {
  for (DType dtype : kWidths) {
    for (int64_t rows : {2, 4, 7, 16, 33, 131}) {
      for (int64_t columns : {3, 8, 17, 32, 75}) {
        CheckCopy(Array(dtype, {rows, columns}),
                  Array(dtype, {rows, columns}, {1, rows}).Randomize());
      }
    }
  }
}

TEST(ThreadsShareALargeCopy) {
  Threads threads;
  CheckCopy(Array(DType::kU16, {701, 603}), Array(DType::kU16, {701, 603}, {1, 701}).Randomize(),
            &threads);
  CHECK(threads.tasks_run > 1);
}

TEST(PaddingSurroundsTheSource) {
  const uint16_t fill = 0xbeef;
  for (int trial = 0; trial < 500; ++trial) {
    const Shape inner = {Between(0, 9), Between(1, 20)};
    const Shape outer = {Between(1, 9), Between(1, 20)};
    const int64_t origin[] = {Between(-6, 6), Between(-12, 12)};
    const Array src = RandomArray(DType::kU16, inner);
    Array dst = RandomArray(DType::kU16, outer, false);
    const Array result = AtEveryLevel(dst, [&](const Tile& to) {
      engines::PaddedCopy(to, src.tile(), origin, reinterpret_cast<const std::byte*>(&fill),
                          nullptr);
    });
    dst.Fill([&](int64_t i) -> uint64_t {
      const int64_t row = origin[0] + i / outer[1];
      const int64_t column = origin[1] + i % outer[1];
      const bool inside = row >= 0 && row < inner[0] && column >= 0 && column < inner[1];
      return inside ? src.Bits(row * inner[1] + column) : fill;
    });
    CHECK(result.bytes() == dst.bytes());
  }
}

TEST(AFarOriginGivesOnlyPadding) {
  const std::byte fill{9};
  for (int64_t origin :
       {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()}) {
    const Array dst(DType::kU8, {2});
    engines::PaddedCopy(dst.tile(), Array(DType::kU8, {5}).tile(), &origin, &fill, nullptr);
    CHECK(dst.bytes() == ArrayOf<uint8_t>(DType::kU8, {9, 9}).bytes());
  }
}

// The start of a table, seen as rows that all begin there.
Tile RowsAtStart(const Array& table, int64_t rows, int64_t columns) {
  Tile tile = Array(table.dtype(), {rows, columns}, {0, 1}).tile();
  tile.data = table.tile().data;
  return tile;
}

TEST(GatherAndScatterFollowTheirIndices) {
  for (int trial = 0; trial < 400; ++trial) {
    const DType dtype = kWidths[trial % 4];
    const int64_t rows = Between(1, 9);
    const int64_t columns = Between(1, 40);
    const Array table = Array(dtype, {200}).Randomize();
    Array index = RandomArray(Between(0, 1) ? DType::kI32 : DType::kI64, {rows, columns});
    index.Fill([](int64_t) { return Between(0, 160); });
    const auto place = [&](int64_t i) {
      return static_cast<int64_t>(index.Value(i)) + i % columns;
    };

    const Array near = RandomArray(dtype, {rows, columns}, false);
    engines::Gather(near.tile(), RowsAtStart(table, rows, columns), 0, index.tile());
    for (int64_t i = 0; i < near.size(); ++i) CHECK_EQ(near.Bits(i), table.Bits(place(i)));

    index.Fill([](int64_t) { return Between(-40, 160); });
    const Array updates = RandomArray(dtype, {rows, columns});
    Array expected = table;
    for (int64_t i = 0; i < updates.size(); ++i) {
      if (index.Value(i) >= 0) expected.Set(place(i), updates.Bits(i));
    }
    engines::Scatter(RowsAtStart(table, rows, columns), 0, updates.tile(), index.tile());
    CHECK(table.bytes() == expected.bytes());
  }
}

TEST(GatherMayOverwriteItsIndices) {
  const Array table = ArrayOf<int32_t>(DType::kI32, {1000, 2000, 3000});
  const Array index = Array(DType::kI32, {3, 1}).Fill([](int64_t i) { return i; });
  Tile reversed = index.tile();
  reversed.data += 2 * sizeof(int32_t);
  reversed.strides[0] = -1;
  engines::Gather(reversed, RowsAtStart(table, 3, 1), 0, index.tile());
  CHECK(index.bytes() == ArrayOf<int32_t>(DType::kI32, {3000, 2000, 1000}).bytes());
}

}  // namespace
}  // namespace npu::testing
