// How chips are wired, and the way that data takes between them.
#ifndef VISA_NATIVE_TOPOLOGY_H_
#define VISA_NATIVE_TOPOLOGY_H_

#include <array>
#include <cstdint>
#include <vector>

#include "visa/native/generated/target.h"

namespace npu::links {

// A column, a row and a plane, or how many there are of each.
using Coordinates = std::array<int, 3>;

// Links 0 and 1 lead to the next and the previous column, 2 and 3 to rows, and 4 and 5 to planes.
inline constexpr int kMaxLinks = 6;

// The links that instructions may name. A core has a queue for each.
inline int LinksOf(const Target& target) {
  return target.link_dimensions == 3 || target.link_planes > 0 ? kMaxLinks : 4;
}

// Chips are numbered row by row, and then plane by plane.
inline int NumberOf(const Coordinates& at, const Coordinates& sides) {
  return (at[2] * sides[1] + at[1]) * sides[0] + at[0];
}
inline Coordinates CoordinatesOf(int chip, const Coordinates& sides) {
  return {chip % sides[0], chip / sides[0] % sides[1], chip / sides[0] / sides[1]};
}

// A wire is one direction of a link, and has the number chip * kMaxLinks + link. On a switch, all
// of a chip's links are its one port, which has a wire out and a wire in.
class Topology {
 public:
  // Throws kInvalidArgument if the chips do not fit the target's sides.
  explicit Topology(const Target& target);

  // A ring is one row, and so is a switch.
  const Coordinates& sides() const { return sides_; }
  bool HasLink(int link) const { return is_switch_ || sides_[link / 2] > 1; }
  bool LeavesChip(int wire) const { return !is_switch_ || wire % kMaxLinks == kPortOut; }

  // Lists the wires crossed, and returns the number of hops. A route leaves by `link`, and then
  // takes the shortest way along that axis and along each next one. Ties go as `link` does.
  int Route(int from, int link, int to, std::vector<int>& route) const;

 private:
  static constexpr int kPortOut = 0, kPortIn = 1;

  bool is_switch_;
  Coordinates sides_;
};

}  // namespace npu::links

#endif  // VISA_NATIVE_TOPOLOGY_H_
