// Simulated chips, for the clients whose connections it is given.
#ifndef DRIVER_SOCKET_SERVER_H_
#define DRIVER_SOCKET_SERVER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "driver/socket/wire.h"
#include "driver/system.h"

namespace npu::driver::socket {

// A thread for each of some connections. Destroying it shuts them, and waits for the threads.
class Workers {
 public:
  explicit Workers(size_t limit) : limit_(limit) {}
  ~Workers();

  // Refuses the connection if there are too many.
  void Start(Connection connection, std::function<void(const Connection&)> serve);

 private:
  struct Worker {
    explicit Worker(Connection connection) : connection(std::move(connection)) {}

    Connection connection;
    std::atomic<bool> has_ended = false;
    std::thread thread;
  };

  const size_t limit_;
  std::list<Worker> workers_;
};

class Server {
 public:
  explicit Server(const Target& target);

  // Takes over the descriptor of a client that may be trusted with the chips. One thread calls it.
  void Attach(int descriptor);
  // Ends every session. Nothing may be attached afterwards.
  void Close() { clients_.reset(); }
  // Fails the launches that wait for this chip's part.
  void Retire(int64_t chip, std::string message) const;

 private:
  std::shared_ptr<const System> system_;
  std::optional<Workers> clients_;
};

}  // namespace npu::driver::socket

#endif  // DRIVER_SOCKET_SERVER_H_
