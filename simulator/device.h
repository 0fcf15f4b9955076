// Simulated chips: their memories, and launches on them. driver.cc puts these behind npu_driver.h.
//
// Everything is thread-safe and re-entrant, and fails by throwing npu::Error.
#ifndef SIMULATOR_DEVICE_H_
#define SIMULATOR_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "driver/launch_options.h"
#include "driver/statistics.h"
#include "simulator/executable.h"
#include "simulator/memory/pool.h"
#include "visa/native/error.h"

namespace npu {

struct Argument {
  std::shared_ptr<DeviceBuffer> buffer;
  // The caller gives the buffer up. Otherwise an input that the program donates is copied first.
  bool donate = false;
};

struct LaunchResult {
  // In the program's order. One that aliases an input that was given up is that input's buffer.
  std::vector<std::shared_ptr<DeviceBuffer>> outputs;
  Statistics statistics;
};

class Device {
 public:
  explicit Device(int64_t hbm_bytes, int64_t l2_bytes = 0)
      : hbm_(std::make_shared<Pool>(Space::kHbm, hbm_bytes)),
        l2_(std::make_shared<Pool>(Space::kL2, l2_bytes)) {}

  // The contents are unspecified. Throws kResourceExhausted, with the sizes, when the memory is
  // full.
  std::shared_ptr<DeviceBuffer> Allocate(int64_t bytes, Space space = Space::kHbm) const;
  std::shared_ptr<DeviceBuffer> CopyFromHost(const void* data, int64_t bytes,
                                             Space space = Space::kHbm) const;
  MemoryStats memory_stats() const { return hbm_->stats(); }

  // Runs to the end on the target that the binary names. Constants are read where the executable
  // holds them; they and scratch count against their memory until the launch returns.
  LaunchResult Launch(const Executable& executable, const std::vector<Argument>& arguments,
                      const LaunchOptions& options = {}) const;

 private:
  friend class BoundBuffers;

  std::shared_ptr<Pool> hbm_;
  std::shared_ptr<Pool> l2_;
};

// One chip's part in a launch. Only the options' host callbacks may differ among chips.
struct ChipLaunch {
  const Device* device;
  std::vector<Argument> arguments;
  LaunchOptions options;
  // Where the outputs that alias no input go. If there are none, the launch allocates them.
  std::vector<std::shared_ptr<DeviceBuffer>> outputs = {};
};

// Runs a binary on as many chips as its target has. The outputs are each chip's in turn.
LaunchResult LaunchTogether(const Executable& executable, const std::vector<ChipLaunch>& chips);

// A timing-only launch, which needs no device. `inputs` has the bytes of those that are known; it
// may be shorter than the program's list. Each is the same on all chips, or holds every chip's in
// turn. Host callbacks are counted but not called.
Statistics Estimate(const Executable& executable,
                    const std::vector<std::optional<std::string_view>>& inputs = {},
                    const LaunchOptions& options = {});

}  // namespace npu

#endif  // SIMULATOR_DEVICE_H_
