// A set of a memory's bytes: a bitmap whose pages are made when they are first needed.
#ifndef SIMULATOR_MEMORY_BYTE_SET_H_
#define SIMULATOR_MEMORY_BYTE_SET_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "simulator/memory/footprint.h"

namespace npu {

class ByteSet {
 public:
  void Add(Span span);

  std::optional<int64_t> FirstPresent(Span span) const { return First(span, true); }
  std::optional<int64_t> FirstAbsent(Span span) const { return First(span, false); }

  // Calls visit(Span) for each stretch of members within `span`.
  template <typename Visit>
  void ForEachRun(Span span, Visit&& visit) const {
    while (const std::optional<int64_t> begin = FirstPresent(span)) {
      span.begin = FirstAbsent({*begin, span.end}).value_or(span.end);
      visit(Span{*begin, span.begin});
    }
  }

 private:
  static constexpr int64_t kWordBits = 64;
  static constexpr int64_t kPageWords = 512;
  static constexpr int64_t kPageBits = kPageWords * kWordBits;
  using Page = std::array<uint64_t, kPageWords>;

  std::optional<int64_t> First(Span span, bool present) const;

  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace npu

#endif  // SIMULATOR_MEMORY_BYTE_SET_H_
