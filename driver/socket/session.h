// One client of `npu device`: its objects, and the calls that it makes on them.
#ifndef DRIVER_SOCKET_SESSION_H_
#define DRIVER_SOCKET_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <variant>

#include "driver/socket/wire.h"
#include "driver/system.h"

namespace npu::driver::socket {

// Objects are known by numbers that mean nothing in any other session.
class Session {
 public:
  // The system is the simulator's.
  explicit Session(std::shared_ptr<const System> system) : system_(std::move(system)) {}

  // Answers the lane's calls until it closes or breaks the protocol.
  void Serve(const Connection& lane) noexcept;

 private:
  struct Launch;
  using Object = std::variant<std::shared_ptr<Buffer>, std::shared_ptr<LoadedProgram>,
                              std::shared_ptr<Launch>>;

  void Answer(const Connection& lane, const Message& call);
  void Write(const Connection& lane, const Message& call);
  void Read(const Connection& lane, const Message& call);
  std::shared_ptr<Launch> Start(const Message& call);
  void Wait(const Connection& lane, Launch& launch) const;
  void SendCounters(const Connection& lane, const Message& call);

  int64_t Keep(Object object);
  template <typename T>
  std::shared_ptr<T> Find(int64_t id);

  const std::shared_ptr<const System> system_;
  std::mutex mutex_;
  std::map<int64_t, Object> objects_;
  int64_t last_id_ = 0;
};

// Tells the other end why its connection is being closed, if it is there to hear.
void Refuse(const Connection& connection, const std::string& reason) noexcept;

}  // namespace npu::driver::socket

#endif  // DRIVER_SOCKET_SESSION_H_
