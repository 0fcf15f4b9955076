#include "plugin/protobuf.h"

#include "visa/native/error.h"

namespace npu::plugin {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

std::string_view TakeBytes(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) Fail(ErrorCode::kInvalidArgument, "a protocol buffer is cut short");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t TakeVarint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(TakeBytes(rest, 1)[0]);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  Fail(ErrorCode::kInvalidArgument, "a protocol buffer has an integer of over 64 bits");
}

Message::Field TakeField(std::string_view& rest) {
  const uint64_t key = TakeVarint(rest);
  const uint64_t number = key >> 3;
  switch (key & 7) {
    case kVarint:
      return {number, TakeVarint(rest), {}};
    case kFixed64:
      return {number, 0, TakeBytes(rest, 8)};
    case kDelimited:
      return {number, 0, TakeBytes(rest, TakeVarint(rest))};
    case kFixed32:
      return {number, 0, TakeBytes(rest, 4)};
  }
  Fail(ErrorCode::kInvalidArgument, "a protocol buffer has a field of unknown type");
}

void AppendVarint(std::string& message, uint64_t value) {
  for (; value >= 0x80; value >>= 7) message.push_back(static_cast<char>(value | 0x80));
  message.push_back(static_cast<char>(value));
}

}  // namespace

Message::Message(std::string_view bytes) {
  while (!bytes.empty()) fields_.push_back(TakeField(bytes));
}

Message::Field Message::operator[](uint64_t number) const {
  for (auto field = fields_.rbegin(); field != fields_.rend(); ++field) {
    if (field->number == number) return *field;
  }
  return {};
}

std::vector<uint64_t> UnpackIntegers(std::string_view bytes) {
  std::vector<uint64_t> values;
  while (!bytes.empty()) values.push_back(TakeVarint(bytes));
  return values;
}

void AppendField(std::string& message, uint64_t number, std::string_view bytes) {
  AppendVarint(message, number << 3 | kDelimited);
  AppendVarint(message, bytes.size());
  message.append(bytes);
}

void AppendField(std::string& message, uint64_t number, uint64_t integer) {
  AppendVarint(message, number << 3 | kVarint);
  AppendVarint(message, integer);
}

}  // namespace npu::plugin
