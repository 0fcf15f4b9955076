// Which chips a launch simulates, and which of those stands for each of the others.
#ifndef SIMULATOR_LINKS_PERIOD_H_
#define SIMULATOR_LINKS_PERIOD_H_

#include "driver/launch_options.h"
#include "visa/native/error.h"
#include "visa/native/topology.h"

namespace npu::links {

// What chips do repeats after so many columns, rows and planes, so only that corner is simulated.
// What leaves it comes back in from the other side, as the next corner's traffic would.
class Period {
 public:
  // Every chip stands for itself.
  explicit Period(const Target& target) : sides_(Topology(target).sides()), corner_(sides_) {}

  // Throws kInvalidArgument unless the options' period tiles the topology.
  Period(const Target& target, const LaunchOptions& options) : Period(target) {
    corner_ = options.period.value_or(sides_);
    for (size_t axis = 0; axis < sides_.size(); ++axis) {
      if (corner_[axis] < 1 || sides_[axis] % corner_[axis] != 0) {
        Fail(ErrorCode::kInvalidArgument, "a period of ", corner_[axis],
             " chips does not tile a side of ", sides_[axis]);
      }
    }
  }

  // The simulated chips have indices from 0 up to this.
  int size() const { return corner_[0] * corner_[1] * corner_[2]; }
  int ChipAt(int index) const { return NumberOf(CoordinatesOf(index, corner_), sides_); }
  int IndexOf(int chip) const {
    const auto [column, row, plane] = CoordinatesOf(chip, sides_);
    return NumberOf({column % corner_[0], row % corner_[1], plane % corner_[2]}, corner_);
  }
  // Likewise for a wire, which is numbered as in a route.
  int IndexOfWire(int wire) const {
    return IndexOf(wire / kMaxLinks) * kMaxLinks + wire % kMaxLinks;
  }

 private:
  Coordinates sides_;
  Coordinates corner_;
};

}  // namespace npu::links

#endif  // SIMULATOR_LINKS_PERIOD_H_
