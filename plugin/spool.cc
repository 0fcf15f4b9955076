#include "plugin/spool.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "visa/native/error.h"

namespace npu::plugin {
namespace {

using driver::ChipLaunch;

constexpr char kBinary[] = ".npu", kInputs[] = ".inputs", kHost[] = ".host", kDraft[] = ".partial";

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

[[noreturn]] void Abandon(const std::string& stem) {
  const std::string reason = std::strerror(errno);
  for (const char* suffix : {kInputs, kHost, kBinary, kDraft}) std::remove((stem + suffix).c_str());
  Fail(ErrorCode::kFailedPrecondition, "cannot save the launch to ", stem, ": ", reason);
}

std::string_view BytesOf(const std::byte* data, int64_t size) {
  return {reinterpret_cast<const char*>(data), static_cast<size_t>(size)};
}

void Append(const std::string& stem, const char* suffix, std::string_view bytes) {
  std::ofstream file(stem + suffix, std::ios::binary | std::ios::app);
  file << bytes;
  file.close();
  if (!file) Abandon(stem);
}

void Publish(const std::string& stem, const char* suffix) {
  if (std::rename((stem + kDraft).c_str(), (stem + suffix).c_str()) != 0) Abandon(stem);
}

void SpoolBinary(const std::string& stem, const std::shared_ptr<const Program>& program) {
  std::string& earlier = state.binaries[program];
  const std::string path = stem + kBinary;
  if (!earlier.empty() && link(earlier.c_str(), path.c_str()) == 0) return;
  Append(stem, kDraft, program->image);
  Publish(stem, kBinary);
  earlier = path;
}

void SpoolHostTransfers(const std::string& stem, LaunchOptions& options) {
  options.send = [stem, send = options.send](int64_t channel, const std::byte* data,
                                             int64_t bytes) {
    Append(stem, kHost, {});
    send(channel, data, bytes);
  };
  options.recv = [stem, recv = options.recv](int64_t channel, std::byte* data, int64_t bytes) {
    recv(channel, data, bytes);
    Append(stem, kHost, BytesOf(data, bytes));
  };
}

void SpoolInputs(const std::string& stem, const Program& program,
                 const std::vector<ChipLaunch>& chips) {
  Append(stem, kDraft, {});
  size_t position = 0;
  for (const BufferSpec& input : program.buffers) {
    if (input.role != Role::kInput) continue;
    for (const ChipLaunch& chip : chips) {
      if (const auto& buffer = chip.inputs[position]) {
        buffer->View(
            [&](const std::byte* data) { Append(stem, kDraft, BytesOf(data, buffer->size())); });
      } else {
        Append(stem, kDraft, std::string(input.bytes, 0));
      }
    }
    ++position;
  }
  Publish(stem, kInputs);
}

}  // namespace

void SpoolLaunchesTo(std::string folder) {
  const std::lock_guard lock(state.mutex);
  state.folder = std::move(folder);
  state.launches = 0;
  state.binaries.clear();
}

void Spool(const std::shared_ptr<const Program>& program, std::vector<ChipLaunch>& chips) {
  const std::lock_guard lock(state.mutex);
  if (state.folder.empty()) return;
  const std::string stem = Concat(state.folder, "/", ++state.launches);
  SpoolBinary(stem, program);
  SpoolInputs(stem, *program, chips);
  for (ChipLaunch& chip : chips) SpoolHostTransfers(stem, chip.options);
}

}  // namespace npu::plugin
