#include "driver/counters.h"

#include <limits>
#include <utility>

#include "visa/native/error.h"
#include "visa/native/program.h"
#include "visa/native/topology.h"

namespace npu::driver {
namespace {

// A table's columns are written once, in `VisitTables`, for a Writer and a Reader to go through.
class Writer {
 public:
  Writer(std::string_view name, std::vector<int64_t>& values) : name_(name), values_(values) {}

  template <typename Visit>
  void Table(const char* name, size_t rows, Visit visit) {
    if (name != name_) return;
    values_.clear();
    for (size_t row = 0; row < rows; ++row) visit(row);
    table = {sizeof(NpuTable), values_.data(), rows, rows == 0 ? 0 : values_.size() / rows};
  }

  template <typename Rows, typename Visit>
  void List(const char* name, const Rows& rows, Visit visit) {
    Table(name, rows.size(), [&](size_t row) { visit(rows[row]); });
  }

  template <typename... Fields>
  void Counts(const Fields&... fields) {
    (values_.push_back(static_cast<int64_t>(fields)), ...);
  }

  template <typename Field>
  void Index(const Field& field, size_t) {
    Counts(field);
  }

  std::optional<NpuTable> table;

 private:
  std::string_view name_;
  std::vector<int64_t>& values_;
};

class Reader {
 public:
  using Fetch = std::function<std::optional<NpuTable>(const char*)>;

  explicit Reader(Fetch fetch) : fetch_(std::move(fetch)) {}

  template <typename Visit>
  void Table(const char* name, size_t rows, Visit visit) {
    if (!Open(name) || table_.rows == 0) return;
    if (table_.rows != rows) Refuse(table_.rows, " rows, and needs ", rows);
    for (row_ = 0; row_ < rows; ++row_) column_ = 0, visit(row_);
  }

  template <typename Rows, typename Visit>
  void List(const char* name, Rows& rows, Visit visit) {
    if (!Open(name)) return;
    for (row_ = 0; row_ < table_.rows; ++row_) column_ = 0, visit(rows.emplace_back());
  }

  template <typename... Fields>
  void Counts(Fields&... fields) {
    (Index(fields, kMaxCount), ...);
  }

  template <typename Field>
  void Index(Field& field, size_t limit) {
    const int64_t value =
        column_ < table_.columns ? table_.values[row_ * table_.columns + column_] : 0;
    if (static_cast<uint64_t>(value) >= limit) Refuse(value, " in its column ", column_);
    field = static_cast<Field>(value);
    ++column_;
  }

 private:
  static constexpr size_t kMaxCount = std::numeric_limits<int64_t>::max();

  bool Open(const char* name) {
    const std::optional<NpuTable> table = fetch_(name_ = name);
    table_ = table.value_or(NpuTable{});
    if (table_.rows > 0 && table_.columns == 0) Refuse("no columns");
    return table.has_value();
  }

  template <typename... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    Fail(ErrorCode::kInternal, "the driver's table of counters '", name_, "' has ", parts...);
  }

  Fetch fetch_;
  const char* name_ = "";
  NpuTable table_{};
  size_t row_ = 0, column_ = 0;
};

struct TrackInterval {
  size_t core, engine;
  BusyInterval interval;
};

// `S` and `Intervals` are const for a Writer.
template <typename Visitor, typename S, typename Intervals>
void VisitTables(Visitor& v, S& s, Intervals& intervals) {
  const Program& program = *s.program;
  const size_t cores = program.target.cores, chips = program.target.chips;
  const size_t kernels = program.kernels.size(), instructions = program.instructions.size();
  const size_t places = 2 * cores + program.target.noc_columns;
  const auto work = [&](auto& w) {
    v.Counts(w.cycles, w.instructions, w.macs, w.padded_macs, w.vector_elements, w.hbm_read_bytes,
             w.hbm_written_bytes, w.l2_read_bytes, w.l2_written_bytes, w.noc_bytes, w.host_bytes);
  };
  const auto each = [&](auto& fields) {
    for (auto& field : fields) v.Counts(field);
  };

  v.Table("totals", 1, [&](size_t) { work(s.total); });
  v.Table("details", 1, [&](size_t) {
    v.Counts(s.launch_cycles, s.sram_peak_bytes, s.hbm_peak_bytes, s.l2_peak_bytes,
             s.host_peak_bytes, s.hbm_least_bytes, s.dropped_events, s.activity.sram_bytes);
    each(s.activity.matrix_macs);
  });
  v.Table("engines", s.cores.size() * kEngineCount, [&](size_t row) {
    auto& engine = s.cores[row / kEngineCount][row % kEngineCount];
    v.Counts(engine.busy, engine.idle);
    each(engine.stalled);
  });
  v.Table("kernels", s.kernel_runs.size(), [&](size_t k) {
    each(s.kernel_busy[k]);
    each(s.kernel_spread[k].busy);
    v.Counts(s.kernel_runs[k], s.kernel_spread[k].cores, s.kernel_spread[k].busiest_link,
             s.kernel_spread[k].dram_busy);
  });
  v.List("sites", s.sites, [&](auto& site) {
    v.Index(site.kernel, kernels);
    v.Index(site.source, program.sources.size());
    work(site.work);
  });
  v.List("traffic", s.kernel_traffic, [&](auto& row) {
    v.Index(row.kernel, kernels);
    v.Index(row.buffer, program.buffers.size());
    v.Counts(row.read, row.written, row.reach);
  });
  v.List("callbacks", s.host_transfers, [&](auto& row) {
    v.Index(row.instruction, instructions);
    v.Counts(row.count, row.bytes);
  });
  v.List("links", s.links, [&](auto& row) {
    v.Index(row.chip, chips);
    v.Index(row.link, links::LinksOf(program.target));
    v.Counts(row.bytes, row.busy);
  });
  v.List("network", s.noc_links,
         [&](auto& row) { v.Counts(row.from, row.to, row.bytes, row.busy); });
  v.List("timeline", intervals, [&](auto& row) {
    v.Index(row.core, cores);
    v.Index(row.engine, kEngineCount);
    v.Index(row.interval.kernel, kernels);
    v.Counts(row.interval.start, row.interval.end, row.interval.occupied);
  });
  v.List("trace", s.trace, [&](auto& event) {
    v.Index(event.core, chips * cores);
    v.Index(event.instruction, instructions);
    v.Counts(event.start, event.end, event.issued, event.done);
  });
  v.List("link_trace", s.link_trace, [&](auto& event) {
    v.Index(event.chip, chips);
    v.Index(event.link, links::LinksOf(program.target));
    v.Index(event.instruction, instructions);
    v.Counts(event.start, event.end);
  });
  v.List("network_trace", s.noc_trace, [&](auto& event) {
    v.Index(event.from, places);
    v.Index(event.to, places);
    v.Index(event.instruction, instructions);
    v.Counts(event.start, event.end);
    v.Index(event.chip, chips);
  });
}

// Whether the launch would have had rows in it.
bool IsWanted(std::string_view name, const Target& target, const LaunchOptions& options) {
  const bool is_trace = name.find("trace") != std::string_view::npos;
  if (is_trace && options.trace_events == 0) return false;
  if (name.rfind("link", 0) == 0) return target.chips > 1;
  if (name.rfind("network", 0) == 0) return target.noc_bytes_per_cycle > 0;
  return name != "timeline" || options.timeline;
}

}  // namespace

NpuTable TableOf(const Statistics& statistics, std::string_view name,
                 std::vector<int64_t>& values) {
  std::vector<TrackInterval> intervals;
  for (size_t core = 0; name == "timeline" && core < statistics.timeline.size(); ++core) {
    for (size_t engine = 0; engine < kEngineCount; ++engine) {
      for (const BusyInterval& each : statistics.timeline[core][engine]) {
        intervals.push_back({core, engine, each});
      }
    }
  }
  Writer writer(name, values);
  VisitTables(writer, statistics, std::as_const(intervals));
  if (!writer.table) Fail(ErrorCode::kUnimplemented, "there is no table of counters '", name, "'");
  return *writer.table;
}

Statistics ReadCounters(std::shared_ptr<const Program> program, const LaunchOptions& options,
                        const std::function<std::optional<NpuTable>(const char*)>& fetch) {
  Statistics statistics;
  const Target& target = program->target;
  statistics.cores.resize(target.cores);
  statistics.kernel_busy.resize(program->kernels.size());
  statistics.kernel_spread.resize(program->kernels.size());
  statistics.kernel_runs.resize(program->kernels.size(), 1);
  statistics.program = std::move(program);

  Reader reader([&](const char* name) -> std::optional<NpuTable> {
    if (!IsWanted(name, target, options)) return std::nullopt;
    const std::optional<NpuTable> table = fetch(name);
    if (!table) statistics.lacking.emplace_back(name);
    return table;
  });
  std::vector<TrackInterval> intervals;
  VisitTables(reader, statistics, intervals);
  for (const auto& [core, engine, interval] : intervals) {
    if (core >= statistics.timeline.size()) statistics.timeline.resize(core + 1);
    statistics.timeline[core][engine].push_back(interval);
  }
  return statistics;
}

}  // namespace npu::driver
