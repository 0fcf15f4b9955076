// How chips are wired, and the way that data takes between them.
#ifndef VISA_NATIVE_TOPOLOGY_H_
#define VISA_NATIVE_TOPOLOGY_H_

#include <cstdint>
#include <vector>

#include "visa/native/generated/target.h"

namespace npu::links {

// Links 0 and 1 lead to the next and the previous column, and 2 and 3 likewise to rows.
inline constexpr int kLinksPerChip = 4;

// Chips are numbered row by row. A ring is one row, and a torus is as near to square as can be.
class Topology {
 public:
  explicit Topology(const Target& target);

  int columns() const { return sizes_[0]; }
  bool HasLink(int64_t link) const {
    return 0 <= link && link < kLinksPerChip && sizes_[link / 2] > 1;
  }

  // Lists the links crossed, each as chip * kLinksPerChip + link. A route leaves by `link`, and
  // then takes the shortest way along that axis and along the other. Ties go as `link` does.
  void Route(int from, int link, int to, std::vector<int>& route) const;

 private:
  int sizes_[2];  // Columns, then rows.
};

}  // namespace npu::links

#endif  // VISA_NATIVE_TOPOLOGY_H_
