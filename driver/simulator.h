// What the simulator gives the rest of libnpu: its driver, and what no real chip has.
#ifndef DRIVER_SIMULATOR_H_
#define DRIVER_SIMULATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver/launch_options.h"
#include "driver/npu_driver.h"
#include "driver/statistics.h"

namespace npu::driver {

const NpuDriver& Simulator();

// A timing-only launch, which needs no chip. `inputs` has the bytes of those that are known.
Statistics Estimate(std::shared_ptr<const Program> program,
                    const std::vector<std::optional<std::string_view>>& inputs,
                    const LaunchOptions& options);

// For a system of the simulator's that processes share. From now on, no memory that is allocated
// holds what it held before.
void ShareSimulator();
// Nobody will launch on this chip again, so launches that wait for it fail, with this message.
void Retire(NpuSystem* system, int64_t chip, std::string message);

}  // namespace npu::driver

#endif  // DRIVER_SIMULATOR_H_
