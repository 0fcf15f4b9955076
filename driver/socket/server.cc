#include "driver/socket/server.h"

#include <system_error>
#include <utility>

#include "driver/simulator.h"
#include "driver/socket/session.h"
#include "visa/native/error.h"
#include "visa/native/target_keys.h"

namespace npu::driver::socket {
namespace {

constexpr size_t kMaxClients = 1024, kMaxLanes = 256;

void Greet(const Connection& client, const Target& target) {
  const Message hello = client.Receive();
  if (hello.kind != Kind::kHello || hello.bytes != 0) throw Broken{"a client must say hello"};
  if (hello[0] != kProtocol) {
    throw Broken{Concat("it speaks version ", kProtocol, " of the protocol, and the client ",
                        hello[0], "; use one release of libnpu for both")};
  }
  std::string names = target.name + '\0';
  std::vector<int64_t> values;
  for (const auto& [key, value] : KeysOf(target)) {
    names += key + '\0';
    values.push_back(value);
  }
  client.Send(Kind::kDone, values, names);
}

// When the client goes, its launches are cancelled and then its objects freed.
void ServeClient(const Connection& client, const std::shared_ptr<const System>& system) noexcept {
  try {
    Greet(client, system->target());
    Session session(system);
    Workers lanes(kMaxLanes);
    while (true) {
      int passed = -1;
      try {
        const Message message = client.Receive(&passed);
        if (message.kind != Kind::kLane || message.bytes != 0 || passed < 0) {
          throw Broken{"after hello, the first connection only hands over lanes"};
        }
      } catch (...) {
        const Connection unused(passed);
        throw;
      }
      lanes.Start(Connection(passed), [&](const Connection& lane) { session.Serve(lane); });
    }
  } catch (const Broken& broken) {
    Refuse(client, broken.reason);
  } catch (const std::exception& error) {
    Refuse(client, error.what());
  }
}

}  // namespace

Workers::~Workers() {
  for (const Worker& worker : workers_) worker.connection.Shut();
  for (Worker& worker : workers_) worker.thread.join();
}

void Workers::Start(Connection connection, std::function<void(const Connection&)> serve) {
  workers_.remove_if(
      [](Worker& worker) { return worker.has_ended && (worker.thread.join(), true); });
  if (workers_.size() == limit_)
    return Refuse(connection, Concat("it takes ", limit_, " connections"));
  Worker& worker = workers_.emplace_back(std::move(connection));
  try {
    worker.thread = std::thread([&worker, serve = std::move(serve)] {
      serve(worker.connection);
      worker.has_ended = true;
    });
  } catch (const std::system_error& error) {
    Refuse(worker.connection, error.what());
    workers_.pop_back();
  }
}

Server::Server(const Target& target)
    : system_(std::make_shared<const System>("", target)), clients_(std::in_place, kMaxClients) {
  ShareSimulator();
}

void Server::Attach(int descriptor) {
  clients_.value().Start(Connection(descriptor),
                         [this](const Connection& client) { ServeClient(client, system_); });
}

void Server::Retire(int64_t chip, std::string message) const {
  driver::Retire(system_->handle(), chip, std::move(message));
}

}  // namespace npu::driver::socket
