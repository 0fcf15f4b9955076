#include "plugin/profiler_xspace.h"

#include <map>
#include <sstream>
#include <string_view>
#include <unordered_map>

#include "plugin/protobuf.h"
#include "visa/native/error.h"
#include "visa/native/program.h"
#include "visa/native/topology.h"

namespace npu::plugin {
namespace {

// The numbers of the messages' fields.
enum SpaceField { kSpacePlanes = 1 };
enum PlaneField { kPlaneName = 2, kPlaneLines = 3, kPlaneEventNames = 4, kPlaneStatNames = 5 };
enum LineField { kLineId = 1, kLineName = 2, kLineStartNs = 3, kLineEvents = 4 };
enum EventField { kEventName = 1, kEventOffsetPs = 2, kEventDurationPs = 3, kEventStats = 4 };
enum StatField { kStatName = 1, kStatInteger = 4, kStatInternedText = 7 };
enum MetadataField { kMetadataId = 1, kMetadataName = 2 };
enum MapField { kMapKey = 1, kMapValue = 2 };

// JAX's export for Perfetto drops a plane of any kind that it does not know.
constexpr std::string_view kPlaneTitle = "/device:CUSTOM:0";
constexpr int kLaunchLine = 0;
constexpr int kFirstLinkLine = 1 << 24;  // Beyond those of all cores.
constexpr int kTransferLine = kFirstLinkLine - 1;

// Strings that events refer to by number.
class Names {
 public:
  uint64_t IdOf(const std::string& name) {
    return ids_.try_emplace(name, ids_.size() + 1).first->second;
  }

  void AppendTo(std::string& plane, PlaneField field) const {
    for (const auto& [name, id] : ids_) {
      std::string metadata, entry;
      AppendField(metadata, kMetadataId, id);
      AppendField(metadata, kMetadataName, name);
      AppendField(entry, kMapKey, id);
      AppendField(entry, kMapValue, metadata);
      AppendField(plane, field, entry);
    }
  }

 private:
  std::map<std::string, uint64_t> ids_;
};

// The user's scopes and op, without the `jit(f)` that JAX adds for every call.
std::string EventName(const Source& source, Opcode opcode) {
  std::string name;
  std::istringstream scopes(source.scope);
  for (std::string scope; std::getline(scopes, scope, '/');) {
    if (scope.rfind("jit(", 0) != 0) name += scope + "/";
  }
  return name + (source.op.empty() ? NameOf(opcode) : source.op);
}

class Plane {
 public:
  void Add(const Recording::Entry& launch) {
    const Statistics& statistics = launch.statistics;
    if (statistics.trace.empty()) {
      dropped_ += launch.count * statistics.total.instructions;
      return;
    }
    dropped_ += statistics.dropped_events;
    const Program& program = *statistics.program;
    clock_mhz_ = program.target.clock_mhz;
    cores_ = program.target.cores;
    has_several_chips_ |= program.target.chips > 1;
    std::string whole;
    AppendField(whole, kEventName, event_names_.IdOf(program.name));
    AddEvent(kLaunchLine, whole, launch.start, launch.start + statistics.total.cycles);
    for (const TraceEvent& event : statistics.trace) {
      const Unit unit = IssuerOf(program.instructions[event.instruction].opcode);
      AddEvent(1 + event.core * kUnitCount + static_cast<int>(unit),
               Describe(program, event.instruction), launch.start + event.start,
               launch.start + event.end);
    }
    for (const LinkEvent& event : statistics.link_trace) {
      AddEvent(kFirstLinkLine + event.chip * links::kMaxLinks + event.link,
               Describe(program, event.instruction), launch.start + event.start,
               launch.start + event.end);
    }
  }

  void Add(const Transfer& transfer) {
    clock_mhz_ = transfer.clock_mhz;
    std::string event;
    AppendField(event, kEventName,
                event_names_.IdOf(kRouteNames[static_cast<int>(transfer.route)]));
    AppendStat(event, "bytes", kStatInteger, transfer.bytes);
    AddEvent(kTransferLine, event, transfer.start, transfer.start + transfer.cycles);
  }

  std::string Serialize(int64_t start_ns) const {
    std::string plane;
    AppendField(plane, kPlaneName, kPlaneTitle);
    for (const auto& [id, events] : lines_) {
      std::string line;
      AppendField(line, kLineId, id);
      AppendField(line, kLineName, LineName(id));
      AppendField(line, kLineStartNs, start_ns);
      AppendField(plane, kPlaneLines, line + events);
    }
    event_names_.AppendTo(plane, kPlaneEventNames);
    stat_names_.AppendTo(plane, kPlaneStatNames);
    return plane;
  }

 private:
  std::string LineName(int id) const {
    if (id == kTransferLine) return "NPU transfers";
    if (const int link = id - kFirstLinkLine; link >= 0) {
      return Concat("chip ", link / links::kMaxLinks, " link ", link % links::kMaxLinks);
    }
    if (id != kLaunchLine) {
      const int core = (id - 1) / kUnitCount;
      return Concat(has_several_chips_ ? Concat("chip ", core / cores_, " ") : "", "core ",
                    core % cores_, " ", kUnitNames[(id - 1) % kUnitCount]);
    }
    return dropped_ == 0 ? "NPU launches"
                         : Concat("NPU launches (", dropped_, " later instructions dropped)");
  }

  // The fields that all of an instruction's events share.
  const std::string& Describe(const Program& program, int index) {
    const Instruction& instruction = program.instructions[index];
    std::string& fields = descriptions_[&instruction];
    if (!fields.empty()) return fields;
    const Source& source = program.sources[instruction.source];
    const auto add_text = [&](const char* name, const std::string& text) {
      AppendStat(fields, name, kStatInternedText, stat_names_.IdOf(text));
    };
    AppendField(fields, kEventName, event_names_.IdOf(EventName(source, instruction.opcode)));
    add_text("instruction", Concat(index, ": ", NameOf(instruction.opcode)));
    add_text("kernel", program.kernels[instruction.kernel].name);
    if (!source.file.empty()) add_text("source", Concat(source.file, ":", source.line));
    return fields;
  }

  void AddEvent(int line, std::string event, Cycle start, Cycle end) {
    AppendField(event, kEventOffsetPs, Picoseconds(start));
    AppendField(event, kEventDurationPs, Picoseconds(end) - Picoseconds(start));
    AppendStat(event, "cycles", kStatInteger, end - start);
    AppendField(lines_[line], kLineEvents, event);
  }

  void AppendStat(std::string& event, const char* name, StatField kind, uint64_t value) {
    std::string stat;
    AppendField(stat, kStatName, stat_names_.IdOf(name));
    AppendField(stat, kind, value);
    AppendField(event, kEventStats, stat);
  }

  uint64_t Picoseconds(uint64_t cycle) const { return cycle * 1'000'000 / clock_mhz_; }

  int64_t clock_mhz_ = 1;
  int64_t cores_ = 1;
  bool has_several_chips_ = false;
  int64_t dropped_ = 0;
  std::map<int, std::string> lines_;  // Each one's events, serialised.
  Names event_names_, stat_names_;
  std::unordered_map<const Instruction*, std::string> descriptions_;
};

}  // namespace

std::string SerializeXSpace(const std::vector<Recording::Entry>& launches,
                            const std::vector<Transfer>& transfers, int64_t start_ns) {
  std::string space;
  if (launches.empty() && transfers.empty()) return space;
  Plane plane;
  for (const Recording::Entry& launch : launches) plane.Add(launch);
  for (const Transfer& transfer : transfers) plane.Add(transfer);
  AppendField(space, kSpacePlanes, plane.Serialize(start_ns));
  return space;
}

}  // namespace npu::plugin
