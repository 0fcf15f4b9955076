// A driver's objects as C++ ones, which own their handles and fail by throwing npu::Error.
#ifndef DRIVER_SYSTEM_H_
#define DRIVER_SYSTEM_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "driver/launch_options.h"
#include "driver/npu_driver.h"
#include "driver/statistics.h"
#include "visa/native/program.h"

namespace npu::driver {

// Its buffers and programs share its ownership, so they may outlive whoever opened it.
class System {
 public:
  System(const std::string& address, const Target& wanted);
  System(const System&) = delete;
  System& operator=(const System&) = delete;
  ~System() { api_.close(handle_); }

  const Target& target() const { return target_; }
  // Those of its functions that the driver's table is too short for are null.
  const NpuDriver& api() const { return api_; }
  NpuSystem* handle() const { return handle_; }

  // Throws the driver's error, unless the code is NPU_OK.
  void Check(int code) const {
    if (code != NPU_OK) ThrowError(code);
  }
  NpuMemoryStats MemoryStatsOf(int64_t chip) const;

 private:
  [[noreturn]] void ThrowError(int code) const;

  NpuDriver api_{};
  NpuSystem* handle_ = nullptr;
  Target target_;
};

class Buffer {
 public:
  Buffer(std::shared_ptr<const System> system, int64_t chip, Space space, int64_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { system_->api().release(handle_); }

  int64_t size() const { return size_; }
  Space space() const { return space_; }
  NpuBuffer* handle() const { return handle_; }
  // Null unless the host can reach it.
  std::byte* data() const;

  void Write(int64_t offset, const void* data, int64_t bytes) const;
  void Read(int64_t offset, void* data, int64_t bytes) const;

  // These call a function with all of its bytes in the host's memory: in place, if they are there.
  template <typename Filler>
  void Fill(Filler fill) const {
    if (std::byte* own = data()) return fill(own);
    const std::unique_ptr<std::byte[]> staged(new std::byte[size_]);
    fill(staged.get());
    Write(0, staged.get(), size_);
  }
  template <typename Viewer>
  void View(Viewer view) const {
    if (const std::byte* own = data()) return view(own);
    const std::unique_ptr<std::byte[]> staged(new std::byte[size_]);
    Read(0, staged.get(), size_);
    view(staged.get());
  }

 private:
  std::shared_ptr<const System> system_;
  Space space_;
  int64_t size_;
  NpuBuffer* handle_ = nullptr;
};

// One chip's part in a launch. Only the options' host callbacks may differ among chips.
struct ChipLaunch {
  int64_t chip;
  // The program overwrites those that it has as donated. They are null if it touches none here.
  std::vector<std::shared_ptr<Buffer>> inputs;
  LaunchOptions options;
};

struct LaunchResult {
  // Each chip's in turn. One that aliases an input is that input's buffer.
  std::vector<std::shared_ptr<Buffer>> outputs;
  Statistics statistics;  // If the options want them.
};

class LoadedProgram {
 public:
  // Throws kInvalidArgument if it is for other chips than the system's.
  LoadedProgram(std::shared_ptr<const System> system, std::shared_ptr<const Program> program);
  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;
  ~LoadedProgram() { system_->api().unload(handle_); }

  const std::shared_ptr<const Program>& program() const { return program_; }
  NpuProgram* handle() const { return handle_; }

  // Runs to the end. What the options' functions throw reaches the caller.
  LaunchResult Launch(const std::vector<ChipLaunch>& chips) const;

 private:
  void Bind(const ChipLaunch& chip, std::vector<NpuBuffer*>& handles, LaunchResult& result) const;

  std::shared_ptr<const System> system_;
  std::shared_ptr<const Program> program_;
  NpuProgram* handle_ = nullptr;
  size_t input_count_ = 0;
  std::vector<size_t> positions_;  // By buffer: how many inputs come before it.
};

}  // namespace npu::driver

#endif  // DRIVER_SYSTEM_H_
