#include "driver/socket/wire.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "visa/native/error.h"

namespace npu::driver::socket {
namespace {

// Enough for a launch of 4,096 buffers on each of 1,024 chips.
constexpr uint32_t kMaxNumbers = 1 << 22;
constexpr size_t kPiece = 1 << 20;

struct Header {
  Kind kind;
  uint32_t numbers;
  int64_t bytes;
};

union Control {
  cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
};

void Write(int descriptor, std::string_view bytes, int passed) {
  while (!bytes.empty()) {
    iovec piece = {const_cast<char*>(bytes.data()), bytes.size()};
    msghdr message{};
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    Control control{};
    if (passed >= 0) {
      message.msg_control = &control;
      message.msg_controllen = sizeof(control);
      control.header.cmsg_len = CMSG_LEN(sizeof(int));
      control.header.cmsg_level = SOL_SOCKET;
      control.header.cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(&control.header), &passed, sizeof(int));
    }
    const ssize_t sent = sendmsg(descriptor, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) throw Broken{"the connection has closed"};
    bytes.remove_prefix(sent);
    passed = -1;
  }
}

void TakeDescriptors(const msghdr& message, const Control& control, int* passed) {
  if (message.msg_controllen == 0 || control.header.cmsg_type != SCM_RIGHTS) return;
  for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= control.header.cmsg_len; ++i) {
    int descriptor;
    std::memcpy(&descriptor, control.bytes + CMSG_LEN(i * sizeof(int)), sizeof(int));
    if (passed && *passed < 0) {
      *passed = descriptor;
    } else {
      close(descriptor);
    }
  }
}

}  // namespace

int64_t Message::operator[](size_t index) const {
  if (index >= numbers.size()) throw Broken{"a message has too few numbers"};
  return numbers[index];
}

Connection::~Connection() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Connection::Send(Kind kind, const std::vector<int64_t>& numbers, std::string_view bytes,
                      int passed) const {
  const Header header = {kind, static_cast<uint32_t>(numbers.size()),
                         static_cast<int64_t>(bytes.size())};
  std::string start(reinterpret_cast<const char*>(&header), sizeof(header));
  for (const int64_t& number : numbers) start.append(reinterpret_cast<const char*>(&number), 8);
  if (bytes.size() < 4096) start += std::exchange(bytes, {});
  Write(descriptor_, start, passed);
  Write(descriptor_, bytes, -1);
}

Message Connection::Receive(int* passed) const {
  Header header;
  Read(&header.kind, sizeof(Kind), passed);
  if (header.kind < Kind::kHello || header.kind > Kind::kFailed) {
    throw Broken{"a message is of no kind that libnpu knows"};
  }
  Read(&header.numbers, sizeof(header.numbers));
  Read(&header.bytes, sizeof(header.bytes));
  if (header.numbers > kMaxNumbers || header.bytes < 0) throw Broken{"a message is too large"};
  Message message{header.kind, {}, header.bytes};
  // Memory is taken only as the bytes come.
  while (message.numbers.size() < header.numbers) {
    const size_t had = message.numbers.size();
    message.numbers.resize(std::min<size_t>(header.numbers, had + kPiece / 8));
    Read(&message.numbers[had], 8 * (message.numbers.size() - had));
  }
  return message;
}

void Connection::ReadExactly(const Message& message, void* data, int64_t bytes) const {
  if (message.bytes != bytes) {
    throw Broken{Concat("a message has ", message.bytes, " bytes, and not ", bytes)};
  }
  Read(data, bytes);
}

std::string Connection::ReadAtMost(const Message& message, int64_t max_bytes) const {
  if (message.bytes > max_bytes) {
    throw Broken{Concat("a message has ", message.bytes, " bytes, and may have ", max_bytes)};
  }
  std::string bytes;
  while (static_cast<int64_t>(bytes.size()) < message.bytes) {
    const size_t had = bytes.size();
    bytes.resize(std::min<size_t>(message.bytes, had + kPiece));
    Read(&bytes[had], bytes.size() - had);
  }
  return bytes;
}

void Connection::Read(void* data, size_t bytes, int* passed) const {
  for (iovec piece = {data, bytes}; piece.iov_len > 0;) {
    Control control{};
    msghdr message{};
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = &control;
    message.msg_controllen = sizeof(control);
    const ssize_t count = recvmsg(descriptor_, &message, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw Broken{"the connection has closed"};
    TakeDescriptors(message, control, passed);
    piece = {static_cast<char*>(piece.iov_base) + count, piece.iov_len - count};
  }
}

bool Connection::HasInput(int milliseconds) const {
  pollfd entry = {descriptor_, POLLIN, 0};
  return poll(&entry, 1, milliseconds) > 0;
}

void Connection::Shut() const { shutdown(descriptor_, SHUT_RDWR); }

}  // namespace npu::driver::socket
