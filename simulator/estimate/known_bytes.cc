#include "simulator/estimate/known_bytes.h"

#include <algorithm>
#include <iterator>

namespace npu::estimate {

bool KnownBytes::Read(Span span, std::byte* bytes) const {
  auto line = lines_.end();
  for (int64_t at = span.begin; at < span.end; ++at) {
    if (at == span.begin || at % kLineBytes == 0) line = lines_.find(at / kLineBytes);
    if (line != lines_.end() && (line->second.known >> at % kLineBytes & 1)) {
      *bytes++ = line->second.bytes[at % kLineBytes];
    } else if (initial_ != nullptr && !overwritten_.Overlaps({at, at + 1})) {
      *bytes++ = initial_[at];
    } else {
      return false;
    }
  }
  return true;
}

void KnownBytes::Write(Span span, const std::byte* bytes) {
  Line* line = nullptr;
  for (int64_t at = span.begin; at < span.end; ++at) {
    if (at == span.begin || at % kLineBytes == 0) line = &lines_[at / kLineBytes];
    line->known |= uint64_t{1} << at % kLineBytes;
    line->bytes[at % kLineBytes] = *bytes++;
  }
}

void KnownBytes::Forget(Span span) {
  if (span.empty()) return;
  overwritten_ = Hull(overwritten_, span);
  auto line = lines_.lower_bound(span.begin / kLineBytes);
  while (line != lines_.end() && line->first * kLineBytes < span.end) {
    const int64_t base = line->first * kLineBytes;
    const int64_t first = std::max<int64_t>(span.begin - base, 0);
    const int64_t count = std::min(span.end - base, kLineBytes) - first;
    line->second.known &= ~(~uint64_t{0} >> (kLineBytes - count) << first);
    line = line->second.known == 0 ? lines_.erase(line) : std::next(line);
  }
}

}  // namespace npu::estimate
