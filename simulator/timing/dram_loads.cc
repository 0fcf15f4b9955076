#include "simulator/timing/dram_loads.h"

#include <algorithm>

namespace npu::timing {
namespace {

// About 40 MB of loads.
constexpr size_t kMaxHeld = 1 << 20;
// A few samples stand for all the ways in which unknown rows may fall. Long ones need fewer.
constexpr int64_t kSamples = 16, kSampledRows = 2048;

// SplitMix64, whose values look independent even for consecutive arguments.
uint64_t Scramble(uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

}  // namespace

// Buffers lie one after another, and each starts on a row.
DramLoads::DramLoads(const Program& program)
    : program_(program), part_(program.target), row_bytes_(part_.row_bytes()) {
  uint64_t row = 0;
  for (const BufferSpec& buffer : program.buffers) {
    first_rows_.push_back(row % kMaxBufferBytes);
    if (buffer.space == Space::kHbm) row += row_bytes_.Ceil(buffer.bytes);
  }
}

DramAccess DramLoads::OfRegion(uint32_t buffer, const Footprint& region, int64_t bytes,
                               bool writes) {
  Shape shape{region, bytes, writes};
  return Find(buffer, shape);
}

DramAccess DramLoads::OfRandomRows(uint32_t buffer, const Footprint& first, int64_t rows,
                                   int64_t bytes, bool writes, uint64_t draw) {
  const int64_t size = program_.buffers[buffer].bytes, burst = part_.burst_bytes.value();
  Shape shape{first, bytes, writes, rows};
  if (Span& span = shape.footprint.span; span.begin < 0) span = {0, span.size()};
  const int64_t room = std::max<int64_t>(size - shape.footprint.span.end, 0);
  shape.pitch = CeilDiv(first.run, burst) * burst;
  shape.places = room / shape.pitch + 1;
  shape.seed = Scramble(draw) % std::min(CeilDiv(kSampledRows, rows), kSamples);
  DramAccess access = Find(buffer, shape);
  // A sample that is used again must not find its rows open, unless all the table's rows can be.
  if (const int64_t spanned = row_bytes_.Floor(room); spanned > part_.banks.value()) {
    access.shift += Scramble(~draw) % spanned;
  }
  return access;
}

DramAccess DramLoads::Find(uint32_t buffer, Shape& shape) {
  Span& span = shape.footprint.span;
  const int64_t rows = row_bytes_.Floor(span.begin), skipped = rows * row_bytes_.value();
  span = {span.begin - skipped, span.end - skipped};

  const std::lock_guard lock(mutex_);
  if (held_ > kMaxHeld) {
    loads_.clear();
    held_ = 0;
  }
  std::shared_ptr<const DramLoad>& load = loads_[shape];
  if (!load) {
    DramWalk walk(part_, shape.writes);
    for (int64_t i = 0; i < shape.count; ++i) {
      const int64_t place = Scramble(i * kSamples + shape.seed) % shape.places;
      if (!walk.Add(shape.footprint, place * shape.pitch)) break;
    }
    load = std::make_shared<DramLoad>(walk.Finish(shape.bytes));
    held_ += load->banks.size() + sizeof(Shape) / sizeof(DramLoad::Bank);
  }
  return {load, first_rows_[buffer] + rows};
}

size_t DramLoads::Hash::operator()(const Shape& shape) const {
  const Span span = shape.footprint.span;
  uint64_t hash = shape.writes;
  for (const uint64_t part :
       {span.begin, span.end, shape.footprint.run, shape.bytes, shape.places}) {
    hash = hash * 0x100000001b3 + part;
  }
  return hash * kSamples + shape.seed;
}

}  // namespace npu::timing
