// Brings together the parts of a launch that several processes each have some chips of.
#ifndef SIMULATOR_MEETING_H_
#define SIMULATOR_MEETING_H_

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "simulator/device.h"

namespace npu {

class Meeting {
 public:
  // Waits for the other chips. The last to come runs the launch for all, with no host callbacks.
  // `numbers` are those of `chips`, whose `poll` may end the wait, or the launch.
  Statistics Launch(const Executable& executable, const std::vector<int64_t>& numbers,
                    const std::vector<ChipLaunch>& chips);

  // Launches that wait for this chip, or that later would, fail with the message.
  void Retire(int64_t chip, std::string message);

 private:
  struct Round;

  void Join(const Executable& executable, const std::vector<int64_t>& numbers,
            const std::vector<ChipLaunch>& chips);
  void Run(Round& round, const Executable& executable, const LaunchOptions& options);
  void Await(Round& round, const LaunchOptions& options, std::unique_lock<std::mutex>& lock);
  void End(Round& round, std::exception_ptr failure);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Round> gathering_;
  std::map<int64_t, std::string> retired_;
};

}  // namespace npu

#endif  // SIMULATOR_MEETING_H_
