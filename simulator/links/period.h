// Which chips a launch simulates, and which of those stands for each of the others.
#ifndef SIMULATOR_LINKS_PERIOD_H_
#define SIMULATOR_LINKS_PERIOD_H_

#include "driver/launch_options.h"
#include "visa/native/error.h"
#include "visa/native/topology.h"

namespace npu::links {

// What chips do repeats after so many columns and rows, so only that corner is simulated. What
// leaves it comes back in from the other side, as the next corner's traffic would.
class Period {
 public:
  // Every chip stands for itself.
  explicit Period(const Target& target)
      : all_columns_(Topology(target).columns()),
        columns_(all_columns_),
        rows_(static_cast<int>(target.chips) / all_columns_) {}

  // Throws kInvalidArgument unless the options' period tiles the topology.
  Period(const Target& target, const LaunchOptions& options) : Period(target) {
    if (!options.period) return;
    const auto [columns, rows] = *options.period;
    if (columns < 1 || rows < 1 || columns_ % columns != 0 || rows_ % rows != 0) {
      Fail(ErrorCode::kInvalidArgument, "a period of ", columns, " by ", rows,
           " chips does not tile ", columns_, " by ", rows_);
    }
    columns_ = columns;
    rows_ = rows;
  }

  // The simulated chips have indices from 0 up to this.
  int size() const { return columns_ * rows_; }
  int ChipAt(int index) const { return index / columns_ * all_columns_ + index % columns_; }
  int IndexOf(int chip) const { return chip / all_columns_ % rows_ * columns_ + chip % columns_; }
  // Likewise for a link, which is numbered as in a route.
  int IndexOfWire(int wire) const {
    return IndexOf(wire / kLinksPerChip) * kLinksPerChip + wire % kLinksPerChip;
  }

 private:
  int all_columns_;
  int columns_;
  int rows_;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_PERIOD_H_
