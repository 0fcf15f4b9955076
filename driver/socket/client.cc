#include "driver/socket/client.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>

#include "driver/implementing.h"
#include "driver/socket/wire.h"
#include "visa/native/error.h"

namespace npu::driver::socket {
namespace {

constexpr int kHelloMilliseconds = 10'000, kPollMilliseconds = 20;
constexpr int64_t kMaxTableBytes = int64_t{1} << 36;

Connection Connect(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    throw Broken{Concat("a socket's path has 1 to ", sizeof(address.sun_path) - 1, " bytes")};
  }
  path.copy(address.sun_path, path.size());
  Connection connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Connecting waits this long at most, if the server's queue is full.
  const timeval patience = {kHelloMilliseconds / 1000, 0};
  setsockopt(connection.descriptor(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
  if (connect(connection.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof(address))) {
    throw Broken{Concat(std::strerror(errno), "; start it with `npu device ", path, "`")};
  }
  return connection;
}

// The answer to a call, unless that is an error.
Message Checked(const Connection& connection, Message message) {
  if (message.kind == Kind::kDone) return message;
  if (message.kind != Kind::kFailed || message[0] <= NPU_OK || message[0] > NPU_UNAVAILABLE) {
    throw Broken{"it gave no answer"};
  }
  throw Error(static_cast<ErrorCode>(message[0]), connection.ReadAtMost(message, kMaxTextBytes));
}

Message Ask(const Connection& connection, Kind kind, const std::vector<int64_t>& numbers,
            std::string_view bytes = {}) {
  connection.Send(kind, numbers, bytes);
  return Checked(connection, connection.Receive());
}

class Session {
 public:
  explicit Session(std::string path) : path_(std::move(path)) {
    try {
      const Connection& first = first_.emplace(Connect(path_));
      first.Send(Kind::kHello, {kProtocol});
      if (!first.HasInput(kHelloMilliseconds)) throw Broken{"it does not answer"};
      const Message answer = Checked(first, first.Receive());
      std::istringstream names(first.ReadAtMost(answer, kMaxTextBytes));
      std::string name, key;
      std::getline(names, name, '\0');
      TargetKeys keys;
      for (size_t i = 0; std::getline(names, key, '\0'); ++i) keys[key] = answer[i];
      target_.emplace(name, keys);
    } catch (const Broken& broken) {
      Fail(ErrorCode::kUnavailable, "cannot reach the device at ", path_, ": ", broken.reason);
    }
  }

  const NpuTarget* target() const { return target_->get(); }

  // Calls `use` with a lane that nobody else has.
  template <typename Use>
  void WithLane(Use use) {
    std::list<Connection> own;
    try {
      TakeLane(own);
      try {
        use(own.front());
      } catch (const Error&) {
        GiveBack(own);  // The server said so, and has nothing more to say.
        throw;
      }
      GiveBack(own);
    } catch (const Broken& broken) {
      Fail(ErrorCode::kUnavailable, "lost the device at ", path_, ": ", broken.reason);
    }
  }

  int64_t Make(Kind kind, const std::vector<int64_t>& numbers, std::string_view bytes = {}) {
    int64_t id = 0;
    WithLane([&](const Connection& lane) { id = Ask(lane, kind, numbers, bytes)[0]; });
    return id;
  }

  // If this fails, the server has let go of everything already.
  void Release(int64_t id) noexcept {
    try {
      WithLane([&](const Connection& lane) { Ask(lane, Kind::kRelease, {id}); });
    } catch (const std::exception&) {
    }
  }

 private:
  void TakeLane(std::list<Connection>& own) {
    if (getpid() != process_) throw Broken{"a process that was forked cannot use its parent's"};
    const std::lock_guard lock(mutex_);
    if (!idle_.empty()) return own.splice(own.end(), idle_, idle_.begin());
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
      throw Broken{std::strerror(errno)};
    const Connection theirs(ends[1]);
    own.emplace_back(ends[0]);
    first_->Send(Kind::kLane, {}, {}, theirs.descriptor());
  }

  void GiveBack(std::list<Connection>& own) {
    const std::lock_guard lock(mutex_);
    idle_.splice(idle_.begin(), own);
  }

  const std::string path_;
  const pid_t process_ = getpid();
  std::optional<Connection> first_;
  std::optional<TargetView> target_;
  std::mutex mutex_;
  std::list<Connection> idle_;
};

// A buffer, a program or a launch of the server's.
struct Remote {
  Remote(Session& session, int64_t id) : session(session), id(id) {}
  ~Remote() { session.Release(id); }

  Session& session;
  const int64_t id;
  std::atomic<bool> is_cancelled = false;
  std::vector<int64_t> table;
};

Session& SessionOf(NpuSystem* system) { return *reinterpret_cast<Session*>(system); }

template <typename Handle>
Remote& RemoteOf(Handle* handle) {
  return *reinterpret_cast<Remote*>(handle);
}

template <typename Handle>
void Make(NpuSystem* system, Handle** handle, Kind kind, const std::vector<int64_t>& numbers,
          std::string_view bytes = {}) {
  Session& session = SessionOf(system);
  *handle = reinterpret_cast<Handle*>(new Remote(session, session.Make(kind, numbers, bytes)));
}

template <typename Handle>
void Release(Handle* handle) {
  delete &RemoteOf(handle);
}

std::string_view BytesOf(const void* data, int64_t bytes) {
  if (bytes < 0) Fail(ErrorCode::kOutOfRange, "cannot copy ", bytes, " bytes");
  return {static_cast<const char*>(data), static_cast<size_t>(bytes)};
}

void Open(const NpuOpenArgs* args, NpuSystem** system) {
  *system = reinterpret_cast<NpuSystem*>(new Session(args->address + kScheme.size()));
}

void Allocate(NpuSystem* system, int64_t chip, int memory, int64_t bytes, NpuBuffer** buffer) {
  Make(system, buffer, Kind::kAllocate, {chip, memory, bytes});
}

void Write(NpuBuffer* handle, int64_t offset, const void* data, int64_t bytes) {
  const Remote& buffer = RemoteOf(handle);
  buffer.session.WithLane([&](const Connection& lane) {
    Ask(lane, Kind::kWrite, {buffer.id, offset}, BytesOf(data, bytes));
  });
}

void Read(NpuBuffer* handle, int64_t offset, void* data, int64_t bytes) {
  const Remote& buffer = RemoteOf(handle);
  buffer.session.WithLane([&](const Connection& lane) {
    lane.ReadExactly(Ask(lane, Kind::kRead, {buffer.id, offset, bytes}), data, bytes);
  });
}

void Load(NpuSystem* system, const void* binary, size_t bytes, NpuProgram** program) {
  if (bytes > kMaxBinaryBytes) Fail(ErrorCode::kResourceExhausted, "a binary is at most 8 GiB");
  Make(system, program, Kind::kLoad, {}, BytesOf(binary, bytes));
}

void Launch(NpuSystem* system, const NpuLaunchArgs* args, NpuLaunch** launch) {
  std::vector<int64_t> numbers = {RemoteOf(args->program).id,
                                  args->max_cycles,
                                  args->trace_events,
                                  args->trace_scalars,
                                  args->timeline,
                                  args->check,
                                  static_cast<int64_t>(args->chip_count)};
  numbers.insert(numbers.end(), args->chips, args->chips + args->chip_count);
  for (size_t i = 0; i < args->chip_count * args->buffers_per_chip; ++i) {
    numbers.push_back(args->buffers[i] ? RemoteOf(args->buffers[i]).id : 0);
  }
  Make(system, launch, Kind::kLaunch, numbers);
}

void AnswerCallback(const Connection& lane, const Message& message, const NpuHost& host) {
  // Its bytes lie in one core's SRAM or in one buffer.
  constexpr int64_t kMaxBytes = int64_t{1} << 46;
  if (message.kind == Kind::kSend) {
    const std::string data = lane.ReadAtMost(message, kMaxBytes);
    lane.Send(Kind::kDone,
              {host.send(host.user, message[0], message[1], data.data(), data.size())});
    return;
  }
  if (message[2] < 0 || message[2] > kMaxBytes) throw Broken{"a callback asks for too much"};
  std::string data(message[2], '\0');
  lane.Send(Kind::kDone, {host.recv(host.user, message[0], message[1], data.data(), data.size())},
            data);
}

void Wait(NpuLaunch* handle, const NpuHost* host) {
  Remote& launch = RemoteOf(handle);
  launch.session.WithLane([&](const Connection& lane) {
    lane.Send(Kind::kWait, {launch.id});
    for (bool has_told = false;;) {
      host->poll(host->user);
      if (launch.is_cancelled && !std::exchange(has_told, true)) lane.Send(Kind::kCancel);
      if (!lane.HasInput(kPollMilliseconds)) continue;
      const Message message = lane.Receive();
      if (message.kind != Kind::kSend && message.kind != Kind::kReceive) {
        Checked(lane, message);
        return;
      }
      AnswerCallback(lane, message, *host);
    }
  });
}

void Counters(NpuLaunch* handle, const char* name, NpuTable* table) {
  Remote& launch = RemoteOf(handle);
  launch.session.WithLane([&](const Connection& lane) {
    const Message answer = Ask(lane, Kind::kCounters, {launch.id}, name);
    const std::string bytes = lane.ReadAtMost(answer, kMaxTableBytes);
    launch.table.resize(bytes.size() / 8);
    bytes.copy(reinterpret_cast<char*>(launch.table.data()), 8 * launch.table.size());
    table->values = launch.table.data();
    table->columns = answer[0];
    table->rows = table->columns == 0 ? 0 : launch.table.size() / table->columns;
  });
}

void GetMemoryStats(NpuSystem* system, int64_t chip, NpuMemoryStats* stats) {
  SessionOf(system).WithLane([&](const Connection& lane) {
    const Message answer = Ask(lane, Kind::kMemoryStats, {chip});
    stats->bytes_in_use = answer[0];
    stats->peak_bytes_in_use = answer[1];
    stats->largest_allocation = answer[2];
    stats->allocations = answer[3];
  });
}

}  // namespace

const NpuDriver& Client() {
  static constexpr NpuDriver kDriver = {
      sizeof(NpuDriver),
      NPU_DRIVER_VERSION,
      "socket",
      LastError,
      Entry<Open>,
      [](NpuSystem* system) { delete &SessionOf(system); },
      [](NpuSystem* system) { return SessionOf(system).target(); },
      Entry<Allocate>,
      Release,
      Entry<Write>,
      Entry<Read>,
      Entry<Load>,
      Release,
      Entry<Launch>,
      Entry<Wait>,
      [](NpuLaunch* launch) { RemoteOf(launch).is_cancelled = true; },
      Release,
      Entry<Counters>,
      Entry<GetMemoryStats>,
      nullptr,
  };
  return kDriver;
}

}  // namespace npu::driver::socket
