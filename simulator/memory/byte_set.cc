#include "simulator/memory/byte_set.h"

#include <algorithm>

namespace npu {

void ByteSet::Add(Span span) {
  for (uint64_t at = span.begin; at < static_cast<uint64_t>(span.end);) {
    const size_t number = at / kPageBits;
    if (number >= pages_.size()) pages_.resize(number + 1);
    if (!pages_[number]) pages_[number] = std::make_unique<Page>();
    const uint64_t bit = at % kWordBits;
    const uint64_t count = std::min<uint64_t>(kWordBits - bit, span.end - at);
    (*pages_[number])[at / kWordBits % kPageWords] |= ~uint64_t{0} >> (kWordBits - count) << bit;
    at += count;
  }
}

std::optional<int64_t> ByteSet::First(Span span, bool present) const {
  const uint64_t end = span.end;
  for (uint64_t at = span.begin; at < end;) {
    const size_t number = at / kPageBits;
    if (number >= pages_.size() || !pages_[number]) {
      if (!present) return at;
      at = (number + 1) * kPageBits;
      continue;
    }
    const uint64_t word = (*pages_[number])[at / kWordBits % kPageWords];
    if (const uint64_t wanted = (present ? word : ~word) >> at % kWordBits) {
      at += __builtin_ctzll(wanted);
      if (at < end) return at;
    }
    at += kWordBits - at % kWordBits;
  }
  return std::nullopt;
}

}  // namespace npu
