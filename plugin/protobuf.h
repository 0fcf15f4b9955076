// Just enough of the protocol buffer wire format for compile options, executables and profiles.
#ifndef PLUGIN_PROTOBUF_H_
#define PLUGIN_PROTOBUF_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace npu::plugin {

// A parsed message. It borrows the bytes that it was made from.
class Message {
 public:
  struct Field {
    uint64_t number = 0;
    uint64_t integer = 0;    // Of a varint.
    std::string_view bytes;  // Of any other type.
  };

  // Throws kInvalidArgument if they are malformed.
  explicit Message(std::string_view bytes);

  const std::vector<Field>& fields() const { return fields_; }
  // The last field with this number, or else an empty one.
  Field operator[](uint64_t number) const;

 private:
  std::vector<Field> fields_;
};

// The values of a repeated field that is packed.
std::vector<uint64_t> UnpackIntegers(std::string_view bytes);

void AppendField(std::string& message, uint64_t number, std::string_view bytes);
void AppendField(std::string& message, uint64_t number, uint64_t integer);

}  // namespace npu::plugin

#endif  // PLUGIN_PROTOBUF_H_
