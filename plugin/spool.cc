#include "plugin/spool.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace npu::plugin {
namespace {

struct State {
  std::mutex mutex;
  std::string folder;
  int64_t launches = 0;
  // Where each program was last written. A freed program's address may be used again, but not the
  // identity of a weak pointer.
  std::map<std::weak_ptr<const Program>, std::string, std::owner_less<>> binaries;
};

// Never destroyed, since a framework's threads may still launch while the process exits.
State& state = *new State;

void Append(const std::string& path, const void* data, int64_t bytes) {
  std::ofstream file(path, std::ios::binary | std::ios::app);
  if (!file.write(static_cast<const char*>(data), bytes).flush()) {
    Fail(ErrorCode::kFailedPrecondition, "cannot save the launch to ", path, ": ",
         std::strerror(errno));
  }
}

void SpoolBinary(const std::string& path, const Executable& executable) {
  std::string& earlier = state.binaries[executable.shared_program()];
  if (!earlier.empty() && link(earlier.c_str(), path.c_str()) == 0) return;
  const std::string& image = *executable.program().image;
  Append(path, image.data(), image.size());
  earlier = path;
}

void SpoolHostTransfers(const std::string& path, LaunchOptions& options) {
  options.send = [path, send = options.send](int64_t channel, const std::byte* data,
                                             int64_t bytes) {
    Append(path, data, 0);
    send(channel, data, bytes);
  };
  options.recv = [path, recv = options.recv](int64_t channel, std::byte* data, int64_t bytes) {
    recv(channel, data, bytes);
    Append(path, data, bytes);
  };
}

}  // namespace

void SpoolLaunchesTo(std::string folder) {
  const std::lock_guard lock(state.mutex);
  state.folder = std::move(folder);
  state.launches = 0;
  state.binaries.clear();
}

void Spool(const Executable& executable, std::vector<ChipLaunch>& chips) {
  const std::lock_guard lock(state.mutex);
  if (state.folder.empty()) return;
  const std::string stem = Concat(state.folder, "/", ++state.launches);
  SpoolBinary(stem + ".npu", executable);
  for (ChipLaunch& chip : chips) SpoolHostTransfers(stem + ".host", chip.options);
  // The inputs take their name last, which marks the launch as wholly written.
  const std::string partial = stem + ".partial";
  Append(partial, "", 0);
  for (size_t position = 0; position < chips.front().arguments.size(); ++position) {
    for (const ChipLaunch& chip : chips) {
      const HbmBuffer& buffer = *chip.arguments[position].buffer;
      Append(partial, buffer.data(), buffer.size());
    }
  }
  std::rename(partial.c_str(), (stem + ".inputs").c_str());
}

}  // namespace npu::plugin
