// The messages between `npu device` and its clients, who are on one machine.
//
// A message is a header, some 64-bit numbers, and some bytes. A client's first connection says
// hello, lasts as long as the client, and from then on only hands over lanes. A lane is a socket
// that carries one call at a time, so threads and host callbacks each have their own.
#ifndef DRIVER_SOCKET_WIRE_H_
#define DRIVER_SOCKET_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace npu::driver::socket {

inline constexpr int64_t kProtocol = 1;
inline constexpr int64_t kMaxTextBytes = 1 << 16;
inline constexpr int64_t kMaxBinaryBytes = int64_t{1} << 33;

// Each with its numbers, its bytes in brackets, and after the arrow those of its kDone.
enum class Kind : uint32_t {
  kHello = 0x4E505500,  // protocol -> the target's values [its name and keys, each ending in \0]
  kLane,                // It carries the lane's descriptor, and has no answer.
  kAllocate,            // chip, memory, bytes -> buffer
  kWrite,               // buffer, offset [data] ->
  kRead,                // buffer, offset, bytes -> [data]
  kLoad,                // [binary] -> program
  kLaunch,              // program, the five options, chip count, chips, buffers -> launch
  kWait,                // launch ->    Until the answer, the next three may go back and forth.
  kCancel,              // From the client, with no answer.
  kSend,                // From the server: chip, channel [data] -> code
  kReceive,             // From the server: chip, channel, bytes -> code [data]
  kCounters,            // launch [name] -> columns [values]
  kMemoryStats,         // chip -> the four figures
  kRelease,             // a buffer, a program or a launch ->
  kDone,
  kFailed,  // code [message]
};

// Why a connection cannot go on: it has closed, or broken the protocol.
struct Broken {
  std::string reason;
};

struct Message {
  // Throws Broken if there is none.
  int64_t operator[](size_t index) const;

  Kind kind;
  std::vector<int64_t> numbers;
  int64_t bytes;  // They are yet to be read.
};

// It owns a stream socket. Everything throws Broken.
class Connection {
 public:
  explicit Connection(int descriptor) : descriptor_(descriptor) {}
  Connection(Connection&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Connection& operator=(Connection&&) = delete;
  ~Connection();

  int descriptor() const { return descriptor_; }

  // `passed` is a descriptor to go with it.
  void Send(Kind kind, const std::vector<int64_t>& numbers = {}, std::string_view bytes = {},
            int passed = -1) const;
  // A descriptor that comes with it is put in `passed`, or else closed.
  Message Receive(int* passed = nullptr) const;
  // These read a message's bytes, having first checked how many it has.
  void ReadExactly(const Message& message, void* data, int64_t bytes) const;
  std::string ReadAtMost(const Message& message, int64_t max_bytes) const;

  // Whether a message, or the end, comes within this time.
  bool HasInput(int milliseconds) const;
  // Wakes whoever is blocked on it.
  void Shut() const;

 private:
  void Read(void* data, size_t bytes, int* passed = nullptr) const;

  int descriptor_;
};

}  // namespace npu::driver::socket

#endif  // DRIVER_SOCKET_WIRE_H_
