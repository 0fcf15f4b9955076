#include "visa/native/binary_reader.h"

#include <algorithm>
#include <array>
#include <limits>

#include "visa/native/generated/isa.h"

namespace npu {
namespace {

// Constants make binaries large, so the checksum takes this many bytes a step.
constexpr int kCrcStep = 16;
using CrcTables = std::array<std::array<uint32_t, 256>, kCrcStep>;

// tables[n][byte] is the remainder of that byte followed by n zeros.
constexpr CrcTables MakeCrcTables() {
  CrcTables tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}

constexpr CrcTables kCrcTables = MakeCrcTables();

uint64_t LittleEndian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

// Names reach Python and JSON, which take nothing else.
bool IsUtf8(std::string_view text) {
  constexpr uint32_t kMin[] = {0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.size();) {
    const uint8_t lead = text[i++];
    if (lead < 0x80) continue;
    const size_t more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    if (lead < 0xC0 || lead >= 0xF8 || more > text.size() - i) return false;
    uint32_t point = lead & (0x3F >> more);
    for (const uint8_t byte : text.substr(i, more)) {
      if ((byte & 0xC0) != 0x80) return false;
      point = point << 6 | (byte & 0x3F);
    }
    if (point < kMin[more] || point > 0x10FFFF || (point & ~0x7FFu) == 0xD800) return false;
    i += more;
  }
  return true;
}

}  // namespace

uint32_t Crc32(std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  for (; bytes.size() >= kCrcStep; bytes.remove_prefix(kCrcStep)) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (int i = kCrcStep - 1; i >= 0; --i) {
      const uint8_t carried = i < 4 ? crc >> (8 * i) : 0;
      next ^= kCrcTables[kCrcStep - 1 - i][static_cast<uint8_t>(bytes[i]) ^ carried];
    }
    crc = next;
  }
  for (const uint8_t byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ byte) & 0xFF];
  return ~crc;
}

BinaryReader::BinaryReader(std::string_view binary) : binary_(binary), position_(kEnvelopeBytes) {
  const std::string_view magic = kBinaryMagic;
  if (binary.substr(0, 4) != magic.substr(0, 4)) {
    Fail(ErrorCode::kInvalidArgument, "not an NPU binary");
  }
  if (binary.size() < kEnvelopeBytes) FailDamaged("it ends inside its header");
  version_ = LittleEndian(binary.substr(kVersionAt, 4));
  if (binary.substr(0, magic.size()) != magic || version_ == 0) {
    FailDamaged("its header is wrong; was it copied as text?");
  }
  if (version_ > kFormatVersion) {
    Fail(ErrorCode::kInvalidArgument, "the binary has format version ", version_,
         ", and this release reads up to ", kFormatVersion, "; upgrade libnpu or compile it again");
  }
  const uint64_t size = LittleEndian(binary.substr(kSizeAt, 8));
  if (size != binary.size()) {
    FailDamaged("it has ", binary.size(), " bytes, and should have ", size);
  }
  if (Crc32(binary.substr(kEnvelopeBytes)) != LittleEndian(binary.substr(kChecksumAt, 4))) {
    FailDamaged("its checksum is wrong");
  }
}

std::string_view BinaryReader::Take(uint64_t size) {
  if (size > remaining()) FailDamaged("it ends early");
  position_ += size;
  return binary_.substr(position_ - size, size);
}

void BinaryReader::Align(size_t alignment) {
  Take((alignment - position_ % alignment) % alignment);
}

uint8_t BinaryReader::Byte() { return Take(1)[0]; }

uint64_t BinaryReader::Unsigned() {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint64_t byte = Byte();
    if (shift == 63 && byte > 1) FailDamaged("a number exceeds 64 bits");
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
}

int64_t BinaryReader::Signed() {
  const uint64_t zigzag = Unsigned();
  return static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
}

uint64_t BinaryReader::Below(uint64_t limit, const char* what) {
  const uint64_t value = Unsigned();
  if (value >= limit) FailDamaged(what, " ", value, " is out of range");
  return value;
}

uint32_t BinaryReader::Count(const char* what) {
  return Below(std::min<uint64_t>(remaining(), std::numeric_limits<int32_t>::max()), what);
}

std::string BinaryReader::String() {
  const std::string_view text = Take(Unsigned());
  if (!IsUtf8(text)) FailDamaged("a string is not UTF-8");
  return std::string(text);
}

}  // namespace npu
