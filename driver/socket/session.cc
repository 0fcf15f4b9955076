#include "driver/socket/session.h"

#include <chrono>
#include <optional>
#include <utility>

#include "visa/native/error.h"

namespace npu::driver::socket {
namespace {

constexpr size_t kLaunchOptions = 7;  // The numbers ahead of a launch's chips.
constexpr size_t kMaxObjects = 1 << 22;

// The host's side of a launch, which is the client at the far end of a lane.
class FarHost {
 public:
  FarHost(const Connection& lane, const NpuDriver& api, NpuLaunch* launch)
      : lane_(lane), api_(api), launch_(launch) {}

  int Wait() {
    const NpuHost host = {sizeof(NpuHost), this, Send, Receive, Poll};
    const int code = api_.wait(launch_, &host);
    if (broken_) throw *broken_;
    return code;
  }

 private:
  using Clock = std::chrono::steady_clock;

  template <typename Talk>
  static int Guarded(void* user, Talk talk) noexcept {
    FarHost& self = *static_cast<FarHost*>(user);
    try {
      if (!self.broken_) return talk(self);
    } catch (const Broken& broken) {
      self.broken_ = broken;
    } catch (const std::bad_alloc&) {
      self.broken_.emplace();
    }
    self.api_.cancel(self.launch_);
    return NPU_CANCELLED;
  }

  static int Send(void* user, size_t chip, int64_t channel, const void* data, int64_t bytes) {
    return Guarded(user, [&](FarHost& self) {
      self.lane_.Send(Kind::kSend, {static_cast<int64_t>(chip), channel},
                      {static_cast<const char*>(data), static_cast<size_t>(bytes)});
      return self.ReadAnswer(nullptr, 0);
    });
  }

  static int Receive(void* user, size_t chip, int64_t channel, void* data, int64_t bytes) {
    return Guarded(user, [&](FarHost& self) {
      self.lane_.Send(Kind::kReceive, {static_cast<int64_t>(chip), channel, bytes});
      return self.ReadAnswer(data, bytes);
    });
  }

  static void Poll(void* user) {
    Guarded(user, [](FarHost& self) {
      if (Clock::now() - self.last_poll_ < std::chrono::milliseconds(5)) return NPU_OK;
      self.last_poll_ = Clock::now();
      if (self.lane_.HasInput(0) && !self.TakeCancel(self.lane_.Receive())) {
        throw Broken{"a lane carries one call at a time"};
      }
      return NPU_OK;
    });
  }

  int ReadAnswer(void* data, int64_t bytes) {
    Message answer = lane_.Receive();
    if (TakeCancel(answer)) answer = lane_.Receive();
    if (answer.kind != Kind::kDone) throw Broken{"a callback got no answer"};
    lane_.ReadExactly(answer, data, bytes);
    return static_cast<int>(answer[0]);
  }

  bool TakeCancel(const Message& message) {
    if (message.kind != Kind::kCancel || message.bytes != 0) return false;
    api_.cancel(launch_);
    return true;
  }

  const Connection& lane_;
  const NpuDriver& api_;
  NpuLaunch* const launch_;
  Clock::time_point last_poll_ = Clock::now();
  std::optional<Broken> broken_;
};

void SendFailure(const Connection& lane, int code, std::string_view message) {
  lane.Send(Kind::kFailed, {code}, message.substr(0, kMaxTextBytes));
}

bool Holds(const Buffer& buffer, int64_t offset, int64_t bytes) {
  return offset >= 0 && bytes >= 0 && bytes <= buffer.size() - offset;
}

[[noreturn]] void FailOutside(const Buffer& buffer, int64_t offset, int64_t bytes) {
  Fail(ErrorCode::kOutOfRange, "a buffer of ", buffer.size(), " bytes has no ", bytes,
       " from offset ", offset);
}

}  // namespace

// It keeps what it uses, whatever the client releases.
struct Session::Launch {
  ~Launch() {
    if (handle) system.api().finish(handle);
  }

  const System& system;
  std::shared_ptr<LoadedProgram> program;
  std::vector<std::shared_ptr<Buffer>> buffers = {};
  NpuLaunch* handle = nullptr;
  std::mutex mutex = {};  // Held while it runs, and while its counters are read.
  bool has_run = false;
};

void Refuse(const Connection& connection, const std::string& reason) noexcept {
  try {
    SendFailure(connection, NPU_INVALID_ARGUMENT, "the device refuses: " + reason);
  } catch (...) {
  }
  connection.Shut();
}

void Session::Serve(const Connection& lane) noexcept {
  try {
    while (true) {
      const Message call = lane.Receive();
      try {
        Answer(lane, call);
      } catch (const Error& error) {
        SendFailure(lane, static_cast<int>(error.code()), error.what());
      }
    }
  } catch (const Broken& broken) {
    Refuse(lane, broken.reason);
  } catch (const std::exception& error) {
    Refuse(lane, error.what());
  }
}

void Session::Answer(const Connection& lane, const Message& call) {
  const bool has_bytes =
      call.kind == Kind::kWrite || call.kind == Kind::kLoad || call.kind == Kind::kCounters;
  if (!has_bytes) lane.ReadExactly(call, nullptr, 0);
  switch (call.kind) {
    case Kind::kAllocate: {
      if (call[1] < 0 || call[1] >= kSpaceCount) throw Broken{"there is no such memory"};
      auto buffer =
          std::make_shared<Buffer>(system_, call[0], static_cast<Space>(call[1]), call[2]);
      return lane.Send(Kind::kDone, {Keep(std::move(buffer))});
    }
    case Kind::kWrite:
      return Write(lane, call);
    case Kind::kRead:
      return Read(lane, call);
    case Kind::kLoad: {
      auto program =
          std::make_shared<const Program>(LoadProgram(lane.ReadAtMost(call, kMaxBinaryBytes)));
      return lane.Send(Kind::kDone, {Keep(std::make_shared<LoadedProgram>(system_, program))});
    }
    case Kind::kLaunch:
      return lane.Send(Kind::kDone, {Keep(Start(call))});
    case Kind::kWait:
      Wait(lane, *Find<Launch>(call[0]));
      return lane.Send(Kind::kDone);
    case Kind::kCancel:  // It crossed the launch's answer.
      return;
    case Kind::kCounters:
      return SendCounters(lane, call);
    case Kind::kMemoryStats: {
      const NpuMemoryStats s = system_->MemoryStatsOf(call[0]);
      return lane.Send(Kind::kDone,
                       {s.bytes_in_use, s.peak_bytes_in_use, s.largest_allocation, s.allocations});
    }
    case Kind::kRelease: {
      {
        const std::lock_guard lock(mutex_);
        objects_.erase(call[0]);
      }
      return lane.Send(Kind::kDone);
    }
    default:
      throw Broken{"that is no call"};
  }
}

void Session::Write(const Connection& lane, const Message& call) {
  std::shared_ptr<Buffer> buffer;
  try {
    buffer = Find<Buffer>(call[0]);
    if (!Holds(*buffer, call[1], call.bytes)) FailOutside(*buffer, call[1], call.bytes);
  } catch (const Error& error) {
    // A few bytes can be passed over, and the lane go on.
    if (call.bytes > kMaxTextBytes) throw Broken{error.what()};
    lane.ReadAtMost(call, kMaxTextBytes);
    throw;
  }
  lane.ReadExactly(call, buffer->data() + call[1], call.bytes);
  lane.Send(Kind::kDone);
}

void Session::Read(const Connection& lane, const Message& call) {
  const std::shared_ptr<Buffer> buffer = Find<Buffer>(call[0]);
  if (!Holds(*buffer, call[1], call[2])) FailOutside(*buffer, call[1], call[2]);
  const char* data = reinterpret_cast<const char*>(buffer->data()) + call[1];
  lane.Send(Kind::kDone, {}, {data, static_cast<size_t>(call[2])});
}

std::shared_ptr<Session::Launch> Session::Start(const Message& call) {
  const size_t chips = call[kLaunchOptions - 1], rest = call.numbers.size() - kLaunchOptions;
  if (chips == 0 || chips > rest || rest % chips != 0) throw Broken{"a launch's lists do not fit"};
  const std::shared_ptr<Launch> launch(new Launch{*system_, Find<LoadedProgram>(call[0])});
  std::vector<NpuBuffer*> handles;
  for (size_t i = kLaunchOptions + chips; i < call.numbers.size(); ++i) {
    handles.push_back(call[i] == 0 ? nullptr
                                   : launch->buffers.emplace_back(Find<Buffer>(call[i]))->handle());
  }
  const NpuLaunchArgs args = {sizeof(NpuLaunchArgs),
                              launch->program->handle(),
                              chips,
                              &call.numbers[kLaunchOptions],
                              rest / chips - 1,
                              handles.data(),
                              call[1],
                              call[2],
                              call[3] != 0,
                              call[4] != 0,
                              call[5] != 0};
  system_->Check(system_->api().launch(system_->handle(), &args, &launch->handle));
  return launch;
}

void Session::Wait(const Connection& lane, Launch& launch) const {
  const std::unique_lock lock(launch.mutex, std::try_to_lock);
  if (!lock || std::exchange(launch.has_run, true)) throw Broken{"a launch is waited for once"};
  system_->Check(FarHost(lane, system_->api(), launch.handle).Wait());
}

void Session::SendCounters(const Connection& lane, const Message& call) {
  const std::string name = lane.ReadAtMost(call, kMaxTextBytes);
  const std::shared_ptr<Launch> launch = Find<Launch>(call[0]);
  const std::unique_lock lock(launch->mutex, std::try_to_lock);
  if (!lock) throw Broken{"the launch is in use"};
  NpuTable table{sizeof(NpuTable), nullptr, 0, 0};
  system_->Check(system_->api().counters(launch->handle, name.c_str(), &table));
  lane.Send(Kind::kDone, {static_cast<int64_t>(table.columns)},
            {reinterpret_cast<const char*>(table.values), 8 * table.rows * table.columns});
}

int64_t Session::Keep(Object object) {
  const std::lock_guard lock(mutex_);
  if (objects_.size() == kMaxObjects) {
    Fail(ErrorCode::kResourceExhausted, "a client may have ", kMaxObjects, " buffers and programs");
  }
  objects_.emplace(++last_id_, std::move(object));
  return last_id_;
}

template <typename T>
std::shared_ptr<T> Session::Find(int64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(id);
  const auto* object =
      found == objects_.end() ? nullptr : std::get_if<std::shared_ptr<T>>(&found->second);
  if (!object) Fail(ErrorCode::kInvalidArgument, "this client has no such object as ", id);
  return *object;
}

}  // namespace npu::driver::socket
