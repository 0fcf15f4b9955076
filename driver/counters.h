// A launch's statistics as the tables of numbers that drivers give. docs/driver.md lists them.
#ifndef DRIVER_COUNTERS_H_
#define DRIVER_COUNTERS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "driver/launch_options.h"
#include "driver/npu_driver.h"
#include "driver/statistics.h"

namespace npu::driver {

// The table's values go in `values`. Throws kUnimplemented if no table has that name.
NpuTable TableOf(const Statistics& statistics, std::string_view name, std::vector<int64_t>& values);

// `fetch` gives nothing for a table that the driver lacks. Those that the options did not ask for
// are not fetched. Throws kInternal for a number that is out of range.
Statistics ReadCounters(std::shared_ptr<const Program> program, const LaunchOptions& options,
                        const std::function<std::optional<NpuTable>(const char*)>& fetch);

}  // namespace npu::driver

#endif  // DRIVER_COUNTERS_H_
