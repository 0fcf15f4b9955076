#include "visa/native/topology.h"

namespace npu::links {

Topology::Topology(const Target& target) {
  const int chips = static_cast<int>(target.chips);
  int rows = 1;
  for (int count = 2; target.link_torus && count * count <= chips; ++count) {
    if (chips % count == 0) rows = count;
  }
  sizes_[0] = chips / rows;
  sizes_[1] = rows;
}

void Topology::Route(int from, int link, int to, std::vector<int>& route) const {
  route.clear();
  if (from == to) return;
  int here[2] = {from % sizes_[0], from / sizes_[0]};
  const int there[2] = {to % sizes_[0], to / sizes_[0]};
  const auto cross = [&](int axis, bool backwards) {
    route.push_back((here[1] * sizes_[0] + here[0]) * kLinksPerChip + axis * 2 + backwards);
    here[axis] = (here[axis] + (backwards ? sizes_[axis] - 1 : 1)) % sizes_[axis];
  };
  cross(link / 2, link % 2);
  for (const int axis : {link / 2, 1 - link / 2}) {
    const int ahead = (there[axis] - here[axis] + sizes_[axis]) % sizes_[axis];
    const bool backwards = 2 * ahead == sizes_[axis] ? link % 2 : 2 * ahead > sizes_[axis];
    while (here[axis] != there[axis]) cross(axis, backwards);
  }
}

}  // namespace npu::links
