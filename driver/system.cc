#include "driver/system.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <optional>
#include <utility>

#include "driver/counters.h"
#include "driver/implementing.h"
#include "driver/loader.h"
#include "visa/native/error.h"

namespace npu::driver {
namespace {

static_assert(static_cast<int>(Space::kHbm) == NPU_MEMORY_HBM &&
              static_cast<int>(Space::kL2) == NPU_MEMORY_L2 &&
              static_cast<int>(Space::kHost) == NPU_MEMORY_HOST);

// A launch under way. No exception may cross the driver, so the first is kept and ends the launch.
class Running {
 public:
  Running(const System& system, const NpuLaunchArgs& args, const std::vector<ChipLaunch>& chips)
      : system_(system), chips_(chips) {
    system.Check(system.api().launch(system.handle(), &args, &handle_));
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { system_.api().finish(handle_); }

  void Wait() {
    const NpuHost host = {sizeof(NpuHost), this, Send, Receive, Poll};
    const int code = system_.api().wait(handle_, &host);
    try {
      if (thrown_) std::rethrow_exception(thrown_);
    } catch (const Error& error) {
      if (!has_failed_transfer_ || code == NPU_OK) throw;
      // The driver knows the chip and the instruction.
      Fail(error.code(), system_.api().last_error(), ": ", error.what());
    }
    system_.Check(code);
  }

  std::optional<NpuTable> Counters(const char* name) const {
    const auto counters = system_.api().counters;
    NpuTable table{sizeof(NpuTable), nullptr, 0, 0};
    const int code = counters ? counters(handle_, name, &table) : NPU_UNIMPLEMENTED;
    if (code == NPU_UNIMPLEMENTED) return std::nullopt;
    system_.Check(code);
    return table;
  }

 private:
  template <typename Call>
  static int Guarded(void* user, size_t chip, bool is_transfer, Call call) {
    Running& self = *static_cast<Running*>(user);
    try {
      if (!self.thrown_) call(self.chips_.at(chip).options);
    } catch (...) {
      self.thrown_ = std::current_exception();
      self.has_failed_transfer_ = is_transfer;
      self.system_.api().cancel(self.handle_);
    }
    return self.thrown_ ? NPU_CANCELLED : NPU_OK;
  }

  static int Send(void* user, size_t chip, int64_t channel, const void* data, int64_t bytes) {
    if (!HasCallbacks(user, chip, &LaunchOptions::send)) return NPU_UNIMPLEMENTED;
    return Guarded(user, chip, true, [&](const LaunchOptions& options) {
      options.send(channel, static_cast<const std::byte*>(data), bytes);
    });
  }

  static int Receive(void* user, size_t chip, int64_t channel, void* data, int64_t bytes) {
    if (!HasCallbacks(user, chip, &LaunchOptions::recv)) return NPU_UNIMPLEMENTED;
    return Guarded(user, chip, true, [&](const LaunchOptions& options) {
      options.recv(channel, static_cast<std::byte*>(data), bytes);
    });
  }

  static void Poll(void* user) {
    Guarded(user, 0, false, [](const LaunchOptions& options) {
      if (options.poll) options.poll();
    });
  }

  template <typename Member>
  static bool HasCallbacks(void* user, size_t chip, Member member) {
    const std::vector<ChipLaunch>& chips = static_cast<Running*>(user)->chips_;
    return chip < chips.size() && chips[chip].options.*member;
  }

  const System& system_;
  const std::vector<ChipLaunch>& chips_;
  NpuLaunch* handle_ = nullptr;
  std::exception_ptr thrown_;
  bool has_failed_transfer_ = false;
};

}  // namespace

System::System(const std::string& address, const Target& wanted) {
  const NpuDriver& driver = LoadDriver(address);
  std::memcpy(&api_, &driver, std::min(sizeof(api_), driver.struct_size));
  const TargetView view(wanted.name, KeysOf(wanted));
  const NpuOpenArgs args = {sizeof(NpuOpenArgs), view.get(), address.c_str()};
  Check(api_.open(&args, &handle_));
  try {
    target_ = TargetOf(*api_.target(handle_));
  } catch (const Error& error) {
    api_.close(handle_);
    Fail(ErrorCode::kFailedPrecondition, "the driver ", address, " is refused: ", error.what());
  }
}

void System::ThrowError(int code) const {
  const char* message = api_.last_error();
  const bool is_known = NPU_OK < code && code <= NPU_UNAVAILABLE;
  throw Error(is_known ? static_cast<ErrorCode>(code) : ErrorCode::kInternal,
              message && *message ? message : Concat("the driver ", api_.name, " failed"));
}

NpuMemoryStats System::MemoryStatsOf(int64_t chip) const {
  if (!api_.memory_stats) {
    Fail(ErrorCode::kUnimplemented, "the driver ", api_.name, " does not count its memory");
  }
  NpuMemoryStats stats{};
  stats.struct_size = sizeof(stats);
  Check(api_.memory_stats(handle_, chip, &stats));
  return stats;
}

Buffer::Buffer(std::shared_ptr<const System> system, int64_t chip, Space space, int64_t bytes)
    : system_(std::move(system)), space_(space), size_(bytes) {
  system_->Check(
      system_->api().allocate(system_->handle(), chip, static_cast<int>(space), bytes, &handle_));
}

std::byte* Buffer::data() const {
  const auto map = system_->api().map;
  return map ? static_cast<std::byte*>(map(handle_)) : nullptr;
}

void Buffer::Write(int64_t offset, const void* data, int64_t bytes) const {
  system_->Check(system_->api().write(handle_, offset, data, bytes));
}

void Buffer::Read(int64_t offset, void* data, int64_t bytes) const {
  system_->Check(system_->api().read(handle_, offset, data, bytes));
}

LoadedProgram::LoadedProgram(std::shared_ptr<const System> system,
                             std::shared_ptr<const Program> program)
    : system_(std::move(system)), program_(std::move(program)) {
  const Target &own = program_->target, &chips = system_->target();
  if (const std::optional<std::string> key = FirstDifference(own, chips)) {
    Fail(ErrorCode::kInvalidArgument, "'", program_->name, "' is compiled for ", own.name,
         ", and the driver's chips are ", chips.name, ", with another ", *key);
  }
  if (own.chips > chips.chips) {
    Fail(ErrorCode::kInvalidArgument, "'", program_->name, "' runs on ", own.chips,
         " chips, and the driver has ", chips.chips);
  }
  for (const BufferSpec& buffer : program_->buffers) {
    positions_.push_back(input_count_);
    input_count_ += buffer.role == Role::kInput;
  }
  const std::string_view image = program_->image;
  system_->Check(system_->api().load(system_->handle(), image.data(), image.size(), &handle_));
}

void LoadedProgram::Bind(const ChipLaunch& chip, std::vector<NpuBuffer*>& handles,
                         LaunchResult& result) const {
  if (chip.inputs.size() != input_count_) {
    Fail(ErrorCode::kInvalidArgument, "'", program_->name, "' takes ", input_count_,
         " inputs, not ", chip.inputs.size());
  }
  for (const auto& input : chip.inputs) handles.push_back(input ? input->handle() : nullptr);
  for (const BufferSpec& buffer : program_->buffers) {
    if (buffer.role != Role::kOutput) continue;
    if (buffer.alias != BufferSpec::kNoAlias) {
      result.outputs.push_back(chip.inputs[positions_[buffer.alias]]);
      continue;
    }
    result.outputs.push_back(
        std::make_shared<Buffer>(system_, chip.chip, buffer.space, buffer.bytes));
    handles.push_back(result.outputs.back()->handle());
  }
}

LaunchResult LoadedProgram::Launch(const std::vector<ChipLaunch>& chips) const {
  LaunchResult result;
  std::vector<int64_t> numbers;
  std::vector<NpuBuffer*> handles;
  handles.reserve(chips.size() * positions_.size());
  for (const ChipLaunch& chip : chips) {
    numbers.push_back(chip.chip);
    Bind(chip, handles, result);
  }
  const LaunchOptions& options = chips.front().options;
  const NpuLaunchArgs args = {
      sizeof(NpuLaunchArgs),         handle_,          chips.size(),       numbers.data(),
      handles.size() / chips.size(), handles.data(),   options.max_cycles, options.trace_events,
      options.trace_scalars,         options.timeline, options.check};
  Running running(*system_, args, chips);
  const auto statistics = [&] {
    return ReadCounters(program_, options,
                        [&](const char* name) { return running.Counters(name); });
  };
  try {
    running.Wait();
  } catch (...) {
    if (options.on_failure) options.on_failure(statistics());
    throw;
  }
  if (options.wants_statistics) result.statistics = statistics();
  return result;
}

}  // namespace npu::driver
