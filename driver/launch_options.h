// What a caller may ask of one launch.
#ifndef DRIVER_LAUNCH_OPTIONS_H_
#define DRIVER_LAUNCH_OPTIONS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace npu {

class ThreadPool;
struct Statistics;

struct LaunchOptions {
  // The host's ends of `send` and `recv`. They run on the launching thread with no lock held, and
  // may themselves launch. What they throw ends the launch, and reaches its caller unchanged.
  std::function<void(int64_t channel, const std::byte* data, int64_t bytes)> send;
  std::function<void(int64_t channel, std::byte* data, int64_t bytes)> recv;

  // Called often on the launching thread. What it throws ends the launch.
  std::function<void()> poll;
  // A launch that takes longer than this, or than 2^48 cycles, throws kDeadlineExceeded.
  int64_t max_cycles = std::numeric_limits<int64_t>::max();

  // Whether the caller reads the launch's statistics.
  bool wants_statistics = false;
  // The most events to trace. Later ones are only counted.
  int64_t trace_events = 0;
  // Trace scalar instructions too, which makes the trace a log of all that ran.
  bool trace_scalars = false;
  // If the launch fails, this is first given the trace of what it had issued.
  std::function<void(const Statistics&)> on_failure;
  // Keep an outline of the whole launch, whose size is bounded.
  bool timeline = false;
  // Trap on reading memory that was never written, and on leaving part of a result unwritten.
  bool check = false;

  // These settle the branches that a timing-only launch cannot. A key is the branch's instruction
  // number, its kernel's name, or "*" for any.
  std::map<std::string, int64_t> trip_counts;
  std::map<std::string, bool> branches;  // Whether it is taken.
  // The columns, rows and planes after which what chips do repeats. A timing-only launch takes the
  // caller's word for it, and simulates only those.
  std::optional<std::array<int, 3>> period;

  // The host threads to use, if not those that the process shares.
  ThreadPool* pool = nullptr;
};

}  // namespace npu

#endif  // DRIVER_LAUNCH_OPTIONS_H_
