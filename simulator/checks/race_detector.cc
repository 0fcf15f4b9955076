// Accesses are sorted into groups that cannot meet each other: first as intervals, then by their
// columns on each pitch. Only a group that survives all that, and still has two cores and a writer,
// is expanded to bytes. No step compares pairs, so the cost is that of a few sorts.
#include "simulator/checks/race_detector.h"

#include <algorithm>
#include <forward_list>
#include <optional>

#include "visa/native/describe.h"
#include "visa/native/error.h"

namespace npu {
namespace {

using Access = RaceDetector::Access;

// A core's log is compacted at this length, so that memory does not grow with a loop's trips.
constexpr size_t kMaxLogged = 1 << 14;
// Intervals and columns take turns at most this often.
constexpr int kMaxSplits = 2 * kMaxRank;

// An access, and its shadow on the axis by which its group is being split.
struct Member {
  const Access* access;
  Span shadow;
};

struct Group {
  Member* first;
  Member* last;

  Member* begin() const { return first; }
  Member* end() const { return last; }
};

struct Race {
  const Access* earlier;
  const Access* later;
  int64_t byte;
};

template <typename Visit>
void ForEachRun(const Access& access, Visit visit) {
  if (access.set != nullptr) return access.set->ForEachRun(visit);
  access.footprint.ForEachRun(visit);
}

bool CouldRace(Group group) {
  bool has_writer = false;
  bool has_two_cores = false;
  for (const Member& member : group) {
    has_writer |= member.access->by.writes;
    has_two_cores |= member.access->by.core != group.first->access->by.core;
  }
  return has_writer && has_two_cores;
}

int64_t OriginOf(Group group) {
  int64_t origin = group.first->access->footprint.span.begin;
  for (const Member& member : group) origin = std::min(origin, member.access->footprint.span.begin);
  return origin;
}

Race RaceAt(Group group, const Access& later, int64_t byte) {
  for (const Member& member : group) {
    const Access& other = *member.access;
    if (other.by.core == later.by.core || !(other.by.writes || later.by.writes)) continue;
    bool touches = false;
    ForEachRun(other, [&](Span run) { touches |= run.Overlaps({byte, byte + 1}); });
    if (touches) return {&other, &later, byte};
  }
  Fail(ErrorCode::kInternal, "a race has only one side");
}

// Tests each core's bytes against those of the cores before it.
std::optional<Race> FindRaceInBytes(Group group) {
  std::stable_sort(group.begin(), group.end(), [](const Member& a, const Member& b) {
    return a.access->by.core < b.access->by.core;
  });
  const int64_t origin = OriginOf(group);
  const auto shifted = [&](Span run) { return Span{run.begin - origin, run.end - origin}; };
  ByteSet written;
  ByteSet touched;
  const Member* added = group.first;
  for (const Member& member : group) {
    const Access& access = *member.access;
    for (; added->access->by.core != access.by.core; ++added) {
      ForEachRun(*added->access, [&](Span run) {
        touched.Add(shifted(run));
        if (added->access->by.writes) written.Add(shifted(run));
      });
    }
    if (added == group.first) continue;
    std::optional<int64_t> byte;
    ForEachRun(access, [&](Span run) {
      if (!byte) byte = (access.by.writes ? touched : written).FirstPresent(shifted(run));
    });
    if (byte) return RaceAt(group, access, origin + *byte);
  }
  return std::nullopt;
}

// Sorts the group by its shadows on rows of `pitch` bytes, or by its intervals if that is 0.
void Project(Group group, int64_t pitch) {
  const int64_t origin = OriginOf(group);
  for (Member& member : group) {
    const Footprint& footprint = member.access->footprint;
    member.shadow = footprint.span;
    if (pitch == 0) continue;
    const int64_t column = (footprint.span.begin - origin) % pitch;
    const int64_t end = column + footprint.WidthAt(pitch);
    member.shadow = end <= pitch ? Span{column, end} : Span{0, pitch};
  }
  std::sort(group.begin(), group.end(),
            [](const Member& a, const Member& b) { return a.shadow.begin < b.shadow.begin; });
}

// The first members of a sorted group, up to a gap in their shadows.
Group FirstCluster(Group group) {
  Member* last = group.first;
  int64_t end = last->shadow.end;
  while (++last != group.last && last->shadow.begin < end) end = std::max(end, last->shadow.end);
  return {group.first, last};
}

std::optional<Race> FindRace(Group group, int splits) {
  if (!CouldRace(group)) return std::nullopt;
  const Footprint& model =
      std::max_element(group.begin(), group.end(), [](const Member& a, const Member& b) {
        return a.access->footprint.rank < b.access->footprint.rank;
      })->access->footprint;

  for (int axis = model.rank; axis >= 0 && splits < kMaxSplits; --axis) {
    Project(group, axis == model.rank ? 0 : model.axes[axis].stride);
    if (FirstCluster(group).last == group.last) continue;
    while (group.first != group.last) {
      const Group cluster = FirstCluster(group);
      if (const std::optional<Race> race = FindRace(cluster, splits + 1)) return race;
      group.first = cluster.last;
    }
    return std::nullopt;
  }
  return FindRaceInBytes(group);
}

std::string Describe(const Program& program, const Accessor& by) {
  return Concat("core ", by.core, by.writes ? " writes" : " reads", " it in ",
                DescribeInstruction(program, by.instruction));
}

}  // namespace

Span RaceDetector::AccessSet::FindHull() const {
  if (runs_.empty()) return compacted_hull_;
  Span hull = runs_.front();
  for (const Span run : runs_)
    hull = {std::min(hull.begin, run.begin), std::max(hull.end, run.end)};
  return Hull(hull, compacted_hull_);
}

void RaceDetector::AccessSet::Compact() {
  compacted_hull_ = FindHull();
  for (const Span run : runs_) compacted_.Add(run);
  runs_.clear();
}

void RaceDetector::Log(const Accessor& by, const Footprint& footprint) {
  if (footprint.span.empty()) return;
  CoreLog& log = logs_[by.core];
  std::vector<Access>& accesses = log[log.current].accesses;
  // A loop often touches the same bytes on every trip.
  uint32_t& latest = log.latest[by.instruction % log.latest.size()];
  if (latest < accesses.size() && accesses[latest].by == by &&
      accesses[latest].footprint == footprint) {
    return;
  }
  if (accesses.size() == kMaxLogged) {
    for (const Access& access : accesses) AccessSetOf(access.by).Add(access.footprint);
    accesses.clear();
  }
  latest = static_cast<uint32_t>(accesses.size());
  accesses.push_back({by, footprint, nullptr});
}

RaceDetector::AccessSet& RaceDetector::AccessSetOf(const Accessor& by) {
  CoreLog& log = logs_[by.core];
  return log[log.current].access_sets.try_emplace(by.instruction, by).first->second;
}

void RaceDetector::CheckEndedPhases() {
  const auto has_left = [this](const CoreLog& log) { return log.current > 2 * phase_ + 1; };
  while (std::all_of(logs_.begin(), logs_.end(), has_left)) CheckPhase();
}

void RaceDetector::CheckLastPhase() {
  CheckEndedPhases();
  CheckPhase();
}

void RaceDetector::CheckPhase() {
  std::forward_list<Access> hulls;
  std::vector<Member> members;
  for (CoreLog& log : logs_) {
    for (int64_t number = 2 * phase_ - 1; number <= 2 * phase_ + 1; ++number) {
      for (const Access& access : log[number].accesses) members.push_back({&access, {}});
      for (const auto& [instruction, set] : log[number].access_sets) {
        const Span hull = set.FindHull();
        if (hull.empty()) continue;
        hulls.push_front({set.by(), Footprint::Contiguous(hull), &set});
        members.push_back({&hulls.front(), {}});
      }
    }
  }
  std::sort(members.begin(), members.end(), [](const Member& a, const Member& b) {
    return a.access->by.buffer < b.access->by.buffer;
  });

  Member* const end = members.data() + members.size();
  for (Group group{members.data(), nullptr}; group.first != end; group.first = group.last) {
    const uint32_t buffer = group.first->access->by.buffer;
    group.last = std::find_if(
        group.first, end, [&](const Member& member) { return member.access->by.buffer != buffer; });
    if (const std::optional<Race> race = FindRace(group, 0)) {
      Fail(ErrorCode::kFailedPrecondition, "race between cores on byte ", race->byte,
           " of buffer '", program_.buffers[buffer].name,
           "', with no barrier between: ", Describe(program_, race->earlier->by), "; ",
           Describe(program_, race->later->by));
    }
  }
  for (CoreLog& log : logs_) {
    for (const int64_t number : {2 * phase_ - 1, 2 * phase_}) {
      log[number].accesses.clear();
      log[number].access_sets.clear();
    }
  }
  ++phase_;
}

}  // namespace npu
