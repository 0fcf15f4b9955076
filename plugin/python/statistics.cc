#include <pybind11/stl.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "plugin/python/bindings.h"
#include "visa/native/describe.h"
#include "visa/native/error.h"
#include "visa/native/program.h"
#include "visa/native/target_rates.h"

namespace npu {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;

py::dict With(py::dict entry, const Work& work) {
  entry["cycles"] = work.cycles;
  entry["instructions"] = work.instructions;
  entry["macs"] = work.macs;
  entry["padded_macs"] = work.padded_macs;
  entry["vector_elements"] = work.vector_elements;
  entry["hbm_read_bytes"] = work.hbm_read_bytes;
  entry["hbm_written_bytes"] = work.hbm_written_bytes;
  entry["l2_read_bytes"] = work.l2_read_bytes;
  entry["l2_written_bytes"] = work.l2_written_bytes;
  entry["noc_bytes"] = work.noc_bytes;
  entry["host_bytes"] = work.host_bytes;
  return entry;
}

py::dict With(py::dict entry, const Source& source) {
  entry["op"] = ToText(source.op);
  entry["scope"] = ToText(source.scope);
  entry["file"] = ToText(source.file);
  entry["line"] = source.line;
  return entry;
}

// The sites' work, summed by their kernel or by their source.
std::map<int, Work> SumBy(int Site::* key, const Statistics& statistics) {
  std::map<int, Work> sums;
  for (const Site& site : statistics.sites) sums[site.*key] += site.work;
  return sums;
}

// For each kernel, the source with most MACs among those of the op that it is named for.
std::map<int, const Source*> MainSources(const Statistics& statistics) {
  const Program& program = *statistics.program;
  std::map<int, std::pair<bool, int64_t>> best;
  std::map<int, const Source*> sources;
  for (const Site& site : statistics.sites) {
    const Source& source = program.sources[site.source];
    const std::pair rank(source.op == program.kernels[site.kernel].name, site.work.macs);
    if (sources.count(site.kernel) == 0 || rank > best[site.kernel]) {
      best[site.kernel] = rank;
      sources[site.kernel] = &source;
    }
  }
  return sources;
}

bool HasLinkInstructions(const Program& program, const Kernel& kernel) {
  const auto code = program.instructions.begin();
  return std::any_of(code + kernel.begin, code + kernel.end,
                     [](const Instruction& each) { return UnitOf(each.opcode) == Unit::kLink; });
}

py::dict ByName(const ByEngine<Cycle>& busy) {
  py::dict engines;
  for (int unit = 0; unit < kEngineCount; ++unit) engines[kUnitNames[unit]] = busy[unit];
  return engines;
}

py::dict KernelRow(const Program& program, int index, const Kernel& kernel, const Source& source,
                   const ByEngine<Cycle>& busy) {
  return py::dict("index"_a = index, "name"_a = ToText(kernel.name), "note"_a = ToText(kernel.note),
                  "file"_a = ToText(source.file), "line"_a = source.line, "busy"_a = ByName(busy),
                  "communicates"_a = HasLinkInstructions(program, kernel));
}

py::list Kernels(const Statistics& statistics) {
  const Program& program = *statistics.program;
  py::list rows;
  rows.append(
      With(KernelRow(program, -1, Kernel{"launch", ""}, {}, {}), Work{statistics.launch_cycles}));
  const std::map<int, const Source*> sources = MainSources(statistics);
  for (const auto& [index, work] : SumBy(&Site::kernel, statistics)) {
    const Kernel& kernel = program.kernels[index];
    const py::dict row =
        KernelRow(program, index, kernel, *sources.at(index), statistics.kernel_busy[index]);
    row["runs"] = statistics.kernel_runs[index];
    row["cores"] = statistics.kernel_spread[index].cores;
    row["busiest_link"] = statistics.kernel_spread[index].busiest_link;
    row["dram_busy"] = statistics.kernel_spread[index].dram_busy;
    row["total_busy"] = ByName(statistics.kernel_spread[index].busy);
    rows.append(With(row, work));
  }
  return rows;
}

// (kernel, source, MACs), wherever an engine computed.
py::list Computations(const Statistics& statistics) {
  py::list rows;
  for (const Site& site : statistics.sites) {
    if (site.work.macs == 0 && site.work.vector_elements == 0) continue;
    rows.append(py::make_tuple(site.kernel, site.source, site.work.macs));
  }
  return rows;
}

py::list Traffic(const Statistics& statistics) {
  py::list rows;
  for (const KernelTraffic& each : statistics.kernel_traffic) {
    rows.append(py::make_tuple(each.kernel, each.buffer, each.read, each.written, each.reach));
  }
  return rows;
}

py::list Sources(const Statistics& statistics) {
  py::list rows;
  const py::dict launch = With(py::dict("index"_a = -1), Source{"launch", "", "", 0});
  rows.append(With(launch, Work{statistics.launch_cycles}));
  for (const auto& [index, work] : SumBy(&Site::source, statistics)) {
    rows.append(With(With(py::dict("index"_a = index), statistics.program->sources[index]), work));
  }
  return rows;
}

py::list Engines(const Statistics& statistics) {
  py::list rows;
  for (size_t core = 0; core < statistics.cores.size(); ++core) {
    for (int engine = 0; engine < kEngineCount; ++engine) {
      const EngineCycles& cycles = statistics.cores[core][engine];
      py::dict stalled;
      for (size_t cause = 0; cause < kStallNames.size(); ++cause) {
        if (cycles.stalled[cause] != 0) stalled[kStallNames[cause]] = cycles.stalled[cause];
      }
      rows.append(py::dict("core"_a = core, "engine"_a = kUnitNames[engine], "busy"_a = cycles.busy,
                           "stalled"_a = stalled, "idle"_a = cycles.idle));
    }
  }
  return rows;
}

py::list HostCallbacks(const Statistics& statistics) {
  py::list rows;
  for (const HostTransfer& transfer : statistics.host_transfers) {
    const Instruction& instruction = statistics.program->instructions[transfer.instruction];
    const py::dict row("direction"_a = NameOf(instruction.opcode), "count"_a = transfer.count,
                       "bytes"_a = transfer.bytes);
    rows.append(With(row, statistics.program->sources[instruction.source]));
  }
  return rows;
}

py::list Links(const Statistics& statistics) {
  py::list rows;
  for (const LinkWork& work : statistics.links) {
    rows.append(py::dict("chip"_a = work.chip, "link"_a = work.link, "bytes"_a = work.bytes,
                         "busy"_a = work.busy));
  }
  return rows;
}

py::list NocLinks(const Statistics& statistics) {
  py::list rows;
  for (const NocLinkWork& work : statistics.noc_links) {
    rows.append(py::dict("from_core"_a = work.from, "to_core"_a = work.to, "bytes"_a = work.bytes,
                         "busy"_a = work.busy));
  }
  return rows;
}

std::string Describe(const Program& program, const Assumption& assumption) {
  // In the order of Assumption::Kind.
  constexpr const char* kPhrases[] = {
      "an unknown offset counted as 0", "unknown indices counted as distinct rows",
      "an unknown branch went as stated", "an unknown value counted as the program's guess"};
  const bool scatters = assumption.kind == Assumption::Kind::kIndices && HasDram(program.target);
  return Concat(kPhrases[static_cast<int>(assumption.kind)], scatters ? " at random places" : "",
                " (", assumption.count, assumption.count == 1 ? " time" : " times", ") at ",
                DescribeInstruction(program, assumption.instruction));
}

py::list Assumptions(const Statistics& statistics) {
  py::list sentences;
  for (const Assumption& assumption : statistics.assumptions) {
    sentences.append(ToText(Describe(*statistics.program, assumption)));
  }
  return sentences;
}

py::list Timeline(const Statistics& statistics) {
  py::list tracks;
  for (size_t core = 0; core < statistics.timeline.size(); ++core) {
    for (int engine = static_cast<int>(Unit::kScalar) + 1; engine < kEngineCount; ++engine) {
      py::list intervals;
      for (const BusyInterval& each : statistics.timeline[core][engine]) {
        intervals.append(py::make_tuple(each.start, each.end, each.occupied, each.kernel));
      }
      tracks.append(py::make_tuple(core, kUnitNames[engine], intervals));
    }
  }
  return tracks;
}

}  // namespace

py::dict TraceToPython(const Statistics& statistics) {
  const Program& program = *statistics.program;
  py::list events;
  std::set<int> traced;
  for (const TraceEvent& event : statistics.trace) {
    events.append(py::make_tuple(event.core, event.instruction, event.issued, event.start,
                                 event.end, event.done));
    traced.insert(event.instruction);
  }
  py::list links;
  for (const LinkEvent& event : statistics.link_trace) {
    links.append(py::make_tuple(event.chip, event.link, event.instruction, event.start, event.end));
    traced.insert(event.instruction);
  }
  py::list noc;
  for (const NocEvent& event : statistics.noc_trace) {
    noc.append(py::make_tuple(event.chip, event.from, event.to, event.instruction, event.start,
                              event.end));
    traced.insert(event.instruction);
  }
  py::dict instructions;
  for (const int index : traced) {
    const Instruction& instruction = program.instructions[index];
    const py::dict row("name"_a = NameOf(instruction.opcode),
                       "engine"_a = NameOf(IssuerOf(instruction.opcode)),
                       "kernel"_a = ToText(program.kernels[instruction.kernel].name));
    instructions[py::int_(index)] = With(row, program.sources[instruction.source]);
  }
  return py::dict("events"_a = events, "dropped"_a = statistics.dropped_events, "links"_a = links,
                  "noc"_a = noc, "chips"_a = program.target.chips, "instructions"_a = instructions);
}

py::str ToText(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
  if (decoded == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(decoded);
}

py::dict ToPython(const Statistics& statistics) {
  py::dict result;
  result["program"] = ToText(statistics.program->name);
  result["timing_only"] = statistics.timing_only;
  result["clock_mhz"] = statistics.program->target.clock_mhz;
  With(result, statistics.total);
  result["sram_peak_bytes"] = statistics.sram_peak_bytes;
  result["hbm_peak_bytes"] = statistics.hbm_peak_bytes;
  result["l2_peak_bytes"] = statistics.l2_peak_bytes;
  result["host_peak_bytes"] = statistics.host_peak_bytes;
  result["lacking"] = statistics.lacking;
  result["hbm_least_bytes"] = statistics.hbm_least_bytes;
  result["activity"] = py::dict("matrix_macs"_a = statistics.activity.matrix_macs,
                                "sram_bytes"_a = statistics.activity.sram_bytes);
  result["kernels"] = Kernels(statistics);
  result["sources"] = Sources(statistics);
  result["computations"] = Computations(statistics);
  result["traffic"] = Traffic(statistics);
  result["engines"] = Engines(statistics);
  result["host_callbacks"] = HostCallbacks(statistics);
  result["chips"] = statistics.program->target.chips;
  result["links"] = Links(statistics);
  result["noc_links"] = NocLinks(statistics);
  result["assumptions"] = Assumptions(statistics);
  result["timeline"] = Timeline(statistics);
  result["trace"] = TraceToPython(statistics);
  return result;
}

}  // namespace npu
