// What a binary is built from: its envelope, and the numbers and strings inside it.
#ifndef VISA_NATIVE_BINARY_READER_H_
#define VISA_NATIVE_BINARY_READER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "visa/native/error.h"

namespace npu {

// The magic, the version, the checksum of all that follows the envelope, and the file's size.
inline constexpr size_t kVersionAt = 8;
inline constexpr size_t kChecksumAt = 12;
inline constexpr size_t kSizeAt = 16;
inline constexpr size_t kEnvelopeBytes = 24;

template <typename... Parts>
[[noreturn]] void FailDamaged(const Parts&... parts) {
  Fail(ErrorCode::kInvalidArgument, "damaged binary: ", parts...);
}

// The checksum of zlib and PNG.
uint32_t Crc32(std::string_view bytes);

// Throws an `Error` rather than pass the end, or return a number outside its range.
class BinaryReader {
 public:
  // Checks the magic, version, size and checksum. The binary must outlive the reader.
  explicit BinaryReader(std::string_view binary);

  uint32_t version() const { return version_; }
  size_t remaining() const { return binary_.size() - position_; }

  std::string_view Take(uint64_t size);
  void Align(size_t alignment);
  uint8_t Byte();
  uint64_t Unsigned();
  int64_t Signed();
  uint64_t Below(uint64_t limit, const char* what);
  // The length of a list. Every item takes a byte at least, which bounds it.
  uint32_t Count(const char* what);
  std::string String();

 private:
  std::string_view binary_;
  size_t position_;
  uint32_t version_ = 0;
};

}  // namespace npu

#endif  // VISA_NATIVE_BINARY_READER_H_
