#include "visa/native/topology.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "visa/native/error.h"

namespace npu::links {
namespace {

// The most compact block within the torus, by the rules of `Link.sides_for` in keys/links.py.
Coordinates SidesOf(const Target& target) {
  const int chips = static_cast<int>(target.chips);
  if (target.link_switch || !target.link_torus) return {chips, 1, 1};
  const auto limit = [&](int64_t side) { return side == 0 ? chips : side; };
  const auto rank = [](const Coordinates& s) {
    return std::tuple(s[0] + s[1] + s[2], -s[0], -s[1]);
  };
  const int64_t max_planes = LinksOf(target) == kMaxLinks ? limit(target.link_planes) : 1;
  std::optional<Coordinates> best;
  for (int planes = 1; planes <= max_planes; ++planes) {
    if (chips % planes != 0) continue;
    for (int rows = 1; rows <= std::min<int64_t>(limit(target.link_rows), chips / planes); ++rows) {
      const Coordinates block = {chips / planes / rows, rows, planes};
      const bool fits = block[0] * rows * planes == chips && block[0] <= limit(target.link_columns);
      if (fits && (!best || rank(block) < rank(*best))) best = block;
    }
  }
  if (!best) Fail(ErrorCode::kInvalidArgument, chips, " chips are no block of the target's torus");
  return *best;
}

}  // namespace

Topology::Topology(const Target& target)
    : is_switch_(target.link_switch), sides_(SidesOf(target)) {}

int Topology::Route(int from, int link, int to, std::vector<int>& route) const {
  route.clear();
  if (from == to) return 0;
  if (is_switch_) {
    route = {from * kMaxLinks + kPortOut, to * kMaxLinks + kPortIn};
    return 1;
  }
  Coordinates here = CoordinatesOf(from, sides_);
  const Coordinates there = CoordinatesOf(to, sides_);
  const auto cross = [&](int axis, bool backwards) {
    route.push_back(NumberOf(here, sides_) * kMaxLinks + axis * 2 + backwards);
    here[axis] = (here[axis] + (backwards ? sides_[axis] - 1 : 1)) % sides_[axis];
  };
  cross(link / 2, link % 2);
  for (const int turn : {0, 1, 2}) {
    const int axis = (link / 2 + turn) % 3;
    const int ahead = (there[axis] - here[axis] + sides_[axis]) % sides_[axis];
    const bool backwards = 2 * ahead == sides_[axis] ? link % 2 : 2 * ahead > sides_[axis];
    while (here[axis] != there[axis]) cross(axis, backwards);
  }
  return static_cast<int>(route.size());
}

}  // namespace npu::links
