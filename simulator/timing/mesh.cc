#include "simulator/timing/mesh.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "visa/native/target_rates.h"

namespace npu::timing {

Mesh::Mesh(const Program& program, Ledger& ledger)
    : program_(program),
      ledger_(ledger),
      columns_(std::clamp<int64_t>(program.target.noc_columns, 1, program.target.cores)),
      rate_(program.target.noc_bytes_per_cycle) {
  if (!HasNoc(program.target)) return;
  // A last row that is short of cores still has all its routers.
  const int64_t links = CeilDiv(program.target.cores, columns_) * columns_ * kDirections;
  free_at_.resize(links);
  loads_.resize(links);
}

const std::vector<int64_t>& Mesh::Owners(int64_t page, const Footprint& footprint, int64_t bytes) {
  const int64_t cores = program_.target.cores;
  owners_.assign(cores, 0);
  int64_t total = 0;
  footprint.ForEachRun([&](Span run) {
    // Rows whose indices are unknown may lie anywhere.
    int64_t at = std::abs(run.begin) % (page * cores);
    int64_t left = std::min(run.size(), program_.target.sram_bytes * cores);
    total += left;
    for (int64_t owner = at / page; left > 0; owner = owner + 1 == cores ? 0 : owner + 1) {
      const int64_t part = std::min(left, page - at % page);
      owners_[owner] += part;
      left -= part;
      at = 0;
    }
  });
  if (total == 0 || total == bytes) return owners_;
  // Whole bursts, or a gather's rows, are spread as the footprint is.
  for (int64_t& part : owners_) {
    if (part == 0) continue;
    const auto scaled = static_cast<int64_t>(__int128_t{part} * bytes / total);
    total -= std::exchange(part, scaled);
    bytes -= scaled;
  }
  return owners_;
}

template <typename Visit>
int Mesh::Walk(int from, int to, Visit visit) const {
  const int across = to % columns_ - from % columns_;
  const int down = to / columns_ - from / columns_;
  for (int i = 0; i < std::abs(across); ++i, from += across > 0 ? 1 : -1) {
    visit(from * kDirections + (across > 0 ? kEast : kWest));
  }
  for (int i = 0; i < std::abs(down); ++i, from += down > 0 ? columns_ : -columns_) {
    visit(from * kDirections + (down > 0 ? kSouth : kNorth));
  }
  return std::abs(across) + std::abs(down);
}

int Mesh::EndOf(int link) const {
  const int steps[kDirections] = {1, -1, columns_, -columns_};
  return link / kDirections + steps[link % kDirections];
}

void Mesh::AddExchange(const std::vector<int64_t>& owners, int core, bool writes, Path& path) {
  int hops = 0;
  for (int owner = 0; owner < static_cast<int>(owners.size()); ++owner) {
    if (owners[owner] == 0) continue;
    const auto add = [&](int link) {
      if (loads_[link] == 0) loaded_.push_back(link);
      loads_[link] += owners[owner];
    };
    hops = std::max(hops, writes ? Walk(core, owner, add) : Walk(owner, core, add));
  }
  TakeLoads(hops, path);
}

void Mesh::AddMulticast(Group group, int64_t bytes, Path& path) {
  const auto once = [&](int link) {
    if (bytes != 0 && std::exchange(loads_[link], bytes) == 0) loaded_.push_back(link);
  };
  int hops = 0;
  for (int member = 0; member < group.count; ++member) {
    hops = std::max(hops, Walk(group.sender, group.first + member * group.stride, once));
  }
  TakeLoads(hops, path);
}

void Mesh::TakeLoads(int hops, Path& path) {
  path.latency += 2 * hops * program_.target.noc_hop_cycles;
  for (const int link : loaded_) path.loads.push_back({link, std::exchange(loads_[link], 0)});
  loaded_.clear();
}

Cycle Mesh::Reserve(const Path& path, Cycle start, uint32_t instruction) {
  if (path.loads.empty()) return start;
  std::vector<int64_t>& carried = carried_[program_.instructions[instruction].kernel];
  carried.resize(free_at_.size());
  Work& work = ledger_.WorkOf(ledger_.SiteOf(instruction));
  Load last = path.loads.front();
  for (const Load load : path.loads) {
    free_at_[load.link] = std::max(free_at_[load.link], __int128_t{start} * rate_) + load.bytes;
    carried[load.link] += load.bytes;
    work.noc_bytes += load.bytes;
    if (free_at_[load.link] > free_at_[last.link]) last = load;
  }
  const auto cycle_at = [&](__int128_t time) {
    return static_cast<Cycle>((time + rate_ - 1) / rate_);
  };
  const Cycle end = cycle_at(free_at_[last.link]);
  ledger_.TraceNoc({last.link / kDirections, EndOf(last.link), static_cast<int>(instruction),
                    cycle_at(free_at_[last.link] - last.bytes), end});
  return end;
}

void Mesh::Report(Statistics& statistics) const {
  std::vector<int64_t> totals(free_at_.size());
  for (const auto& [kernel, carried] : carried_) {
    const int64_t busiest = *std::max_element(carried.begin(), carried.end());
    statistics.kernel_spread[kernel].busiest_link = CeilDiv(busiest, rate_);
    for (size_t link = 0; link < totals.size(); ++link) totals[link] += carried[link];
  }
  for (int link = 0; link < static_cast<int>(totals.size()); ++link) {
    if (totals[link] == 0) continue;
    statistics.noc_links.push_back(
        {link / kDirections, EndOf(link), totals[link], CeilDiv(totals[link], rate_)});
  }
}

}  // namespace npu::timing
