#include "simulator/engines/snapshot.h"

#include <cstring>
#include <new>

namespace npu::engines {

const Tile& Snapshot::Take(const Tile& source, const Tile& shape) {
  // The source with each broadcast axis cut to one element, and a dense tile to hold that.
  Tile distinct = source;
  Tile& copy = *new (&copy_) Tile(source);
  distinct.rank = copy.rank = shape.rank;
  int64_t count = 1;
  for (int i = shape.rank - 1; i >= 0; --i) {
    const bool broadcast = source.strides[i] == 0;
    distinct.extents[i] = copy.extents[i] = broadcast ? 1 : shape.extents[i];
    copy.strides[i] = broadcast ? 0 : count;
    count *= distinct.extents[i];
  }

  const ByteRange span = SpanOf(source, shape);
  const int64_t span_bytes = span.end - span.begin;
  if (count < span_bytes / SizeOf(source.dtype)) {
    copy.data = Reserve(count * SizeOf(source.dtype));
    Copy(copy, distinct, nullptr);
  } else {
    // Without gaps, or with windows that overlap, the whole span is the smaller thing to keep.
    std::byte* const bytes = Reserve(span_bytes);
    std::memcpy(bytes, span.begin, span_bytes);
    copy = distinct;
    copy.data = bytes + (source.data - span.begin);
  }
  std::memcpy(copy.extents, shape.extents, sizeof copy.extents);
  return copy;
}

std::byte* Snapshot::Reserve(int64_t bytes) {
  if (bytes <= static_cast<int64_t>(sizeof small_)) return small_;
  large_.reset(new std::byte[bytes]);
  return large_.get();
}

}  // namespace npu::engines
