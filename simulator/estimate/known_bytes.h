// The few bytes of a memory whose values a timing-only launch knows.
#ifndef SIMULATOR_ESTIMATE_KNOWN_BYTES_H_
#define SIMULATOR_ESTIMATE_KNOWN_BYTES_H_

#include <cstddef>
#include <cstdint>
#include <map>

#include "simulator/memory/footprint.h"
#include "simulator/operations/operation.h"

namespace npu::estimate {

class KnownBytes {
 public:
  KnownBytes() = default;
  // Knows all of `initial`, if that has data, until it is overwritten. Does not copy it.
  explicit KnownBytes(Memory initial) : initial_(initial.data) {}

  // Returns false if any byte is unknown.
  bool Read(Span span, std::byte* bytes) const;
  void Write(Span span, const std::byte* bytes);
  void Forget(Span span);

  bool empty() const { return initial_ == nullptr && lines_.empty(); }
  int64_t bytes_held() const { return lines_.size() * kLineBytes; }

 private:
  static constexpr int64_t kLineBytes = 64;

  struct Line {
    uint64_t known = 0;  // A bit for each byte.
    std::byte bytes[kLineBytes];
  };

  const std::byte* initial_ = nullptr;
  Span overwritten_ = {};          // Within this, `initial_` no longer counts.
  std::map<int64_t, Line> lines_;  // By their number.
};

}  // namespace npu::estimate

#endif  // SIMULATOR_ESTIMATE_KNOWN_BYTES_H_
