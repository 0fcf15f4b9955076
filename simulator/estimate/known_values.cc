#include "simulator/estimate/known_values.h"

#include <algorithm>
#include <cstring>

#include "simulator/operations/execute.h"

namespace npu::estimate {
namespace {

// Beyond this, a memory keeps only single elements, so that a large iota takes no host memory.
constexpr int64_t kMaxBytesHeld = 1 << 20;

// The same elements, row-major at `data`. Broadcast axes stay so.
Tile Dense(const Tile& tile, std::byte* data, int64_t& elements) {
  Tile dense = tile;
  dense.data = data;
  elements = 1;
  for (int axis = tile.rank - 1; axis >= 0; --axis) {
    if (tile.strides[axis] == 0) continue;
    dense.strides[axis] = elements;
    elements *= tile.extents[axis];
  }
  return dense;
}

// Calls visit(offset in `a`, offset in `b`), in bytes, for each index at which `a` has a new
// element. Stops, and returns false, once `visit` does.
template <typename Visit>
bool AllElements(const Tile& a, const Tile& b, Visit&& visit, int axis = 0, int64_t in_a = 0,
                 int64_t in_b = 0) {
  if (axis == a.rank) return visit(in_a * SizeOf(a.dtype), in_b * SizeOf(b.dtype));
  const int64_t extent = a.strides[axis] == 0 ? 1 : a.extents[axis];
  for (int64_t i = 0; i < extent; ++i) {
    if (!AllElements(a, b, visit, axis + 1, in_a + i * a.strides[axis],
                     in_b + i * b.strides[axis])) {
      return false;
    }
  }
  return true;
}

// In bytes and in row-major order, with the repeats of a broadcast.
std::vector<int64_t> OffsetsOf(const Tile& tile) {
  std::vector<int64_t> offsets = {0};
  for (int axis = tile.rank - 1; axis >= 0; --axis) {
    const size_t inner = offsets.size();
    offsets.resize(inner * tile.extents[axis]);
    for (size_t i = inner; i < offsets.size(); ++i) {
      offsets[i] = offsets[i - inner] + tile.strides[axis] * SizeOf(tile.dtype);
    }
  }
  return offsets;
}

Span ElementAt(const Tile& tile, int64_t offset) { return {offset, offset + SizeOf(tile.dtype)}; }

}  // namespace

KnownValues::KnownValues(int cores, const std::vector<Memory>& buffers)
    : srams_(cores), buffers_(buffers.begin(), buffers.end()) {}

std::optional<Tile> KnownValues::Fetch(int core, const Operation& operation, int index) {
  const Tile& tile = operation.tiles[index];
  const Place& place = operation.places[index];
  if (place.form == Form::kSplat || place.elements == 0) return tile;
  const KnownBytes& known = BytesOf(core, place);
  if (known.empty() || place.is_packed) return std::nullopt;

  int64_t elements;
  const Tile dense = Dense(tile, staging_[index], elements);
  const auto read = [&](int64_t from, int64_t to) {
    return known.Read(ElementAt(tile, place.offset + from), dense.data + to);
  };
  if (elements > kMaxElements || !AllElements(tile, dense, read)) return std::nullopt;
  return dense;
}

void KnownValues::Apply(int core, const Operation& operation, bool exact, Span written) {
  if (!operation.Writes()) return;
  const Tile& dst = operation.tiles[0];
  const Place& place = operation.places[0];
  KnownBytes& known = BytesOf(core, place);
  if (!IsSmall(operation)) return known.Forget(written);

  const bool has_room = place.elements == 1 || known.bytes_held() < kMaxBytesHeld;
  if (operation.opcode == Opcode::kScatter) {
    if (!(exact && has_room && ApplyScatter(core, operation))) known.Forget(written);
  } else if (exact && has_room && Evaluate(core, operation)) {
    int64_t elements;
    const Tile result = Dense(dst, staging_[0], elements);
    AllElements(dst, result, [&](int64_t to, int64_t from) {
      known.Write(ElementAt(dst, place.offset + to), result.data + from);
      return true;
    });
  } else if (!known.empty()) {
    operation.FootprintOf(0).ForEachRun([&](Span run) { known.Forget(run); });
  }
}

bool KnownValues::IsSmall(const Operation& operation) {
  for (int i = 0; i < operation.tile_count; ++i) {
    if (operation.places[i].is_packed) return false;
    const bool is_float = KindOf(operation.tiles[i].dtype) == Kind::kFloat;
    if (operation.places[i].elements > (is_float ? kMaxFloats : kMaxElements)) return false;
  }
  return true;
}

KnownBytes& KnownValues::BytesOf(int core, const Place& place) {
  return place.form == Form::kSram ? srams_[core] : buffers_[place.buffer];
}

bool KnownValues::Evaluate(int core, const Operation& operation) {
  if (operation.opcode == Opcode::kRecv) return false;
  if (operation.opcode == Opcode::kGather) return EvaluateGather(core, operation);
  if (operation.opcode == Opcode::kSt) {
    const uint64_t bits = ToElement(operation.tiles[0].dtype, operation.scalars[0]);
    std::memcpy(staging_[0], &bits, sizeof bits);
    return true;
  }
  std::optional<Tile> tiles[Operation::kMaxTiles];
  for (int i = operation.accumulates ? 0 : 1; i < operation.tile_count; ++i) {
    if (!(tiles[i] = Fetch(core, operation, i))) return false;
  }
  int64_t elements;
  tiles[0] = Dense(operation.tiles[0], staging_[0], elements);
  Operation staged = operation;
  for (int i = 0; i < operation.tile_count; ++i) staged.tiles[i] = *tiles[i];
  Execute(staged, nullptr);
  return true;
}

// Calls visit(offset in `sram`, bytes of the buffer) for each element of a gather or scatter,
// in row-major order. Returns false if the indices are unknown, or once `visit` does.
template <typename Visit>
bool KnownValues::AllIndexed(int core, const Operation& operation, const Tile& sram, Visit visit) {
  const std::optional<Tile> index = Fetch(core, operation, 2);
  if (!index) return false;
  const Tile& hbm = operation.tiles[operation.hbm_tile];
  const int64_t first = operation.places[operation.hbm_tile].offset;
  const std::vector<int64_t> near = OffsetsOf(sram), far = OffsetsOf(hbm), at = OffsetsOf(*index);
  for (size_t i = 0; i < near.size(); ++i) {
    const int64_t number = ReadElement(index->dtype, index->data + at[i]);
    if (number < 0 && operation.opcode == Opcode::kScatter) continue;
    if (!visit(near[i], ElementAt(hbm, first + far[i] + number * SizeOf(hbm.dtype)))) return false;
  }
  return true;
}

bool KnownValues::EvaluateGather(int core, const Operation& operation) {
  int64_t elements;
  const Tile result = Dense(operation.tiles[0], staging_[0], elements);
  const KnownBytes& known = BytesOf(core, operation.places[1]);
  return AllIndexed(core, operation, result,
                    [&](int64_t to, Span from) { return known.Read(from, result.data + to); });
}

bool KnownValues::ApplyScatter(int core, const Operation& operation) {
  const std::optional<Tile> src = Fetch(core, operation, 1);
  KnownBytes& known = BytesOf(core, operation.places[0]);
  return src && AllIndexed(core, operation, *src, [&](int64_t from, Span to) {
           known.Write(to, src->data + from);
           return true;
         });
}

}  // namespace npu::estimate
