// Finds two cores that touch the same byte of a buffer between barriers, one of them writing.
#ifndef SIMULATOR_CHECKS_RACE_DETECTOR_H_
#define SIMULATOR_CHECKS_RACE_DETECTOR_H_

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "simulator/memory/byte_set.h"
#include "simulator/memory/footprint.h"
#include "visa/native/program.h"

namespace npu {

// Who touched which buffer, and how.
struct Accessor {
  bool operator==(const Accessor& other) const {
    return core == other.core && instruction == other.instruction && buffer == other.buffer &&
           writes == other.writes;
  }

  int core;
  uint32_t instruction;
  uint32_t buffer;
  bool writes;
};

// The test is exact. Different cores may log at the same time.
//
// Each `arrive` and each `await` ends a segment of its core's log. Phase n has segment 2n, and the
// segments on either side of that, which lie inside barriers and so belong to two phases.
class RaceDetector {
 public:
  // All that one instruction has touched in a segment. Most sets are never looked into, so runs are
  // only listed until there are too many, and then take a bit for each byte.
  class AccessSet {
   public:
    explicit AccessSet(const Accessor& by) : by_(by) {}

    void Add(Span run) {
      if (runs_.size() == kMaxRuns) Compact();
      runs_.push_back(run);
    }
    void Add(const Footprint& footprint) {
      footprint.ForEachRun([this](Span run) { Add(run); });
    }

    const Accessor& by() const { return by_; }
    Span FindHull() const;

    // Calls visit(Span) for each run. Runs may overlap.
    template <typename Visit>
    void ForEachRun(Visit&& visit) const {
      compacted_.ForEachRun(compacted_hull_, visit);
      for (const Span run : runs_) visit(run);
    }

   private:
    static constexpr size_t kMaxRuns = 1 << 15;

    void Compact();

    Accessor by_;
    std::vector<Span> runs_;
    ByteSet compacted_;
    Span compacted_hull_ = {};
  };

  struct Access {
    Accessor by;
    Footprint footprint;
    const AccessSet* set;  // If not null, just these bytes of the footprint.
  };

  explicit RaceDetector(const Program& program) : program_(program), logs_(program.target.cores) {}

  void Log(const Accessor& by, const Footprint& footprint);
  // For an instruction that touches separate rows.
  AccessSet& AccessSetOf(const Accessor& by);

  void EndSegment(int core) { ++logs_[core].current; }

  // These throw kFailedPrecondition if there was a race. Call the first before cores leave a
  // barrier, and the second when none can go on.
  void CheckEndedPhases();
  void CheckLastPhase();

 private:
  struct Segment {
    std::vector<Access> accesses;
    std::map<uint32_t, AccessSet> access_sets;  // By instruction.
  };

  struct alignas(64) CoreLog {
    // A core is at most one barrier ahead of another.
    static constexpr int kSegments = 6;
    Segment& operator[](int64_t number) { return segments[(number + kSegments) % kSegments]; }

    Segment segments[kSegments];
    int64_t current = 0;
    std::array<uint32_t, 256> latest = {};  // Where each instruction's last access may be, by hash.
  };

  void CheckPhase();

  const Program& program_;
  std::vector<CoreLog> logs_;
  int64_t phase_ = 0;  // The first that has not been checked.
};

}  // namespace npu

#endif  // SIMULATOR_CHECKS_RACE_DETECTOR_H_
