// Footprints, bursts and races, each against a count of single bytes.
#include "simulator/memory/footprint.h"

#include <algorithm>
#include <random>
#include <set>

#include "simulator/checks/race_detector.h"
#include "simulator/memory/byte_set.h"
#include "simulator/timing/rates.h"
#include "tests/simulator/machine_testing.h"

namespace npu::testing {
namespace {

std::mt19937 generator(1);

int64_t Pick(int64_t min, int64_t max) { return min + generator() % (max - min + 1); }

struct Region {
  Footprint footprint;
  std::set<int64_t> bytes;
};

Region MakeRegion(const Tile& tile, int64_t offset) {
  const int size = SizeOf(tile.dtype);
  std::set<int64_t> bytes;
  for (int i = 0; i < size; ++i) bytes.insert(offset + i);
  for (int axis = 0; axis < tile.rank; ++axis) {
    for (const int64_t byte : std::set(bytes)) {
      for (int i = 1; i < tile.extents[axis]; ++i) {
        bytes.insert(byte + i * tile.strides[axis] * size);
      }
    }
  }
  return {Footprint::Of(tile, {*bytes.begin(), *bytes.rbegin() + 1}), bytes};
}

// Strides come from a short list, so that pitches often match.
Region RandomRegion() {
  constexpr int64_t kStrides[] = {0, 1, 1, 2, 3, 16, 16, -16, 17, 64, 64};
  Tile tile{nullptr, Pick(0, 1) ? DType::kU8 : DType::kU16, static_cast<int>(Pick(0, 3))};
  for (int axis = 0; axis < tile.rank; ++axis) {
    tile.extents[axis] = Pick(1, 5);
    tile.strides[axis] = kStrides[Pick(0, std::size(kStrides) - 1)];
  }
  return MakeRegion(tile, Pick(400, 600));
}

bool Overlap(const Region& a, const Region& b) {
  return std::any_of(a.bytes.begin(), a.bytes.end(), [&](int64_t i) { return b.bytes.count(i); });
}

bool FindsRace(RaceDetector& detector) {
  try {
    detector.CheckLastPhase();
  } catch (const Error& error) {
    CHECK(error.code() == ErrorCode::kFailedPrecondition);
    return true;
  }
  return false;
}

Executable TwoBuffers() {
  Builder program(Tiny(3));
  program.Buffer(Role::kScratch, 1 << 30);
  program.Buffer(Role::kScratch, 1 << 30);
  for (int i = 0; i < 4; ++i) program.Add(Opcode::kHalt);
  return program.Build();
}

TEST(RunsCoverExactlyTheRegion) {
  for (int i = 0; i < 2000; ++i) {
    const Region region = RandomRegion();
    std::set<int64_t> covered;
    region.footprint.ForEachRun([&](Span run) {
      for (int64_t byte = run.begin; byte < run.end; ++byte) covered.insert(byte);
    });
    CHECK(covered == region.bytes);
  }
}

TEST(MayOverlapMissesNothing) {
  int told_apart = 0;
  for (int i = 0; i < 10'000; ++i) {
    const Region a = RandomRegion();
    const Region b = RandomRegion();
    if (MayOverlap(a.footprint, b.footprint)) continue;
    CHECK(!Overlap(a, b));
    told_apart += a.footprint.span.Overlaps(b.footprint.span);
  }
  CHECK(told_apart > 100);
}

TEST(BurstsOfATileAreCountedExactly) {
  for (int i = 0; i < 2000; ++i) {
    Target target = Tiny();
    target.hbm_burst_bytes = Pick(0, 1) ? 16 : Pick(1, 64);
    const int64_t columns = Pick(1, 30);
    const int64_t rows = Pick(1, 20);
    const Tile tile{nullptr,
                    DType::kU16,
                    3,
                    {Pick(1, 3), rows, Pick(1, columns)},
                    {(rows + Pick(0, 2)) * columns, columns, 1}};
    const Region region = MakeRegion(tile, Pick(0, 100));
    std::set<int64_t> bursts;
    for (const int64_t byte : region.bytes) bursts.insert(byte / target.hbm_burst_bytes);
    CHECK_EQ(timing::Rates(target).BurstBytes(region.footprint),
             static_cast<int64_t>(bursts.size()) * target.hbm_burst_bytes);
  }
}

TEST(BurstsOfManyOddAxesAreCountedWithoutVisitingEachRun) {
  Target target = Tiny();
  target.hbm_burst_bytes = 64;
  // 2^32 single bytes, of which no two share a burst.
  Footprint footprint = Footprint::Contiguous({0, 1});
  for (int64_t stride = 65; footprint.rank < kMaxRank; stride *= 17) {
    footprint.axes[footprint.rank++] = {16, stride};
    footprint.span.end += 15 * stride;
  }
  CHECK_EQ(timing::Rates(target).BurstBytes(footprint), int64_t{64} << 32);
}

TEST(ARowBelowZeroPaysAsItsAlignmentSays) {
  Target target = Tiny();
  target.hbm_burst_bytes = 12;
  CHECK_EQ(timing::Rates(target).BurstBytes(Footprint::Contiguous({-100, -92})), 24);
  CHECK_EQ(timing::Rates(target).BurstBytes(Footprint::Contiguous({-96, -88})), 12);
}

TEST(ByteSetsSpanPages) {
  ByteSet set;
  set.Add({32'700, 100'003});
  CHECK_EQ(*set.FirstPresent({0, 1 << 20}), 32'700);
  CHECK_EQ(*set.FirstAbsent({32'700, 1 << 20}), 100'003);
  CHECK(!set.FirstPresent({0, 32'700}));
  CHECK(!set.FirstPresent({100'003, 1 << 20}));
  CHECK(!set.FirstAbsent({32'700, 100'003}));
}

TEST(TheRaceDetectorIsExact) {
  const Executable executable = TwoBuffers();
  int races = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    RaceDetector detector(executable.program());
    std::vector<std::pair<Accessor, Region>> logged;
    bool expected = false;
    for (int64_t count = Pick(2, 10); count > 0; --count) {
      const auto instruction = static_cast<uint32_t>(Pick(0, 3));
      const Accessor by{static_cast<int>(Pick(0, 2)), instruction, instruction / 2,
                        instruction % 2 == 1};
      const Region region = RandomRegion();
      for (const auto& [other, theirs] : logged) {
        expected |= other.core != by.core && other.buffer == by.buffer &&
                    (other.writes || by.writes) && Overlap(region, theirs);
      }
      logged.emplace_back(by, region);
      if (Pick(0, 4) == 0) {
        detector.AccessSetOf(by).Add(region.footprint);
      } else {
        detector.Log(by, region.footprint);
      }
    }
    CHECK_EQ(FindsRace(detector), expected);
    races += expected;
  }
  CHECK(races > 500 && races < 4500);
}

// Every interval here overlaps every other, and the logs are long enough to be piled up.
TEST(OneRaceIsFoundAmongManyColumns) {
  constexpr int64_t kColumns = 60'000;
  const Executable executable = TwoBuffers();
  const auto column = [](int64_t i) {
    return Footprint{{4 * i, 4 * (3 * kColumns + i + 1)}, 4, 1, {{4, 4 * kColumns}}};
  };
  for (const bool races : {false, true}) {
    RaceDetector detector(executable.program());
    for (int i = 0; i < kColumns; ++i) detector.Log({i % 3, 1, 0, true}, column(i));
    if (races) detector.Log({1, 0, 0, false}, column(300));
    CHECK_EQ(FindsRace(detector), races);
  }
}

}  // namespace
}  // namespace npu::testing
