#include "simulator/operations/operation.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "visa/native/error.h"

namespace npu {
namespace {

// Limits far above what fits any memory. They keep the arithmetic on regions within 64 bits.
constexpr int64_t kMaxElements = int64_t{1} << 32;
constexpr int64_t kFarthest = kMaxBufferBytes;

std::string ListOf(const int64_t* values, int count) {
  std::string text = "[";
  for (int i = 0; i < count; ++i) text += Concat(i == 0 ? "" : ", ", values[i]);
  return text + "]";
}

std::string ExtentsOf(const Tile& tile) { return ListOf(tile.extents, tile.rank); }

bool IsNear(int64_t offset) { return -kFarthest <= offset && offset <= kFarthest; }

[[noreturn]] void FailTooLarge(const Tile& tile, int64_t offset) {
  Fail(ErrorCode::kOutOfRange, "the region at byte ", offset, " with extents ", ExtentsOf(tile),
       " and strides ", ListOf(tile.strides, tile.rank), " is out of range of any memory");
}

void ReadRegion(const Operand& operand, const Registers& registers, Tile& tile, Place& place) {
  const int rank = operand.rank;
  const Scalar* extents = operand.extents();
  const Scalar* strides = operand.strides();
  int64_t signs = 0;
  tile.rank = rank;
  for (int i = 0; i < rank; ++i) {
    signs |= tile.extents[i] = extents[i].Read(registers);
    tile.strides[i] = strides[i].Read(registers);
  }
  if (signs < 0) {
    Fail(ErrorCode::kInvalidArgument, "the extents ", ExtentsOf(tile), " include a negative one");
  }
  place.buffer = operand.buffer;
  place.offset = operand.value.Read(registers);
}

// Finds the elements and the bounding interval. With `folds`, axes of stride 0 do not count.
void Measure(const Tile& tile, bool folds, Place& place) {
  int64_t elements = 1;
  int64_t below = 0;
  int64_t above = 0;
  bool too_large = false;
  for (int i = 0; i < tile.rank; ++i) {
    if (folds && tile.strides[i] == 0) continue;
    if (tile.extents[i] == 0) {
      place.elements = 0;
      place.span = {};
      return;
    }
    int64_t reach;
    too_large |= __builtin_mul_overflow(elements, tile.extents[i], &elements);
    too_large |= __builtin_mul_overflow(tile.extents[i] - 1, tile.strides[i], &reach);
    too_large |= __builtin_add_overflow(below, std::min<int64_t>(reach, 0), &below);
    too_large |= __builtin_add_overflow(above, std::max<int64_t>(reach, 0), &above);
  }
  if (too_large || elements > kMaxElements || below < -kFarthest || above > kFarthest ||
      !IsNear(place.offset)) {
    FailTooLarge(tile, place.offset);
  }
  const int64_t size = SizeOf(tile.dtype);
  place.elements = elements;
  place.span = {place.offset + below * size, place.offset + (above + 1) * size};
}

// Cuts a loadpad's src down to the elements that are read, and moves the origin to match.
void ClipPaddedSource(Operation& operation) {
  const Tile& dst = operation.tiles[0];
  Tile& src = operation.tiles[1];
  int64_t offset = operation.places[1].offset;
  bool too_large = false;
  bool empty = false;
  for (int i = 0; i < src.rank; ++i) {
    // An origin beyond these limits reads nothing, as they do.
    const int64_t origin = std::clamp(operation.list[i], -dst.extents[i], src.extents[i]);
    const int64_t first = std::max<int64_t>(origin, 0);
    operation.list[i] = origin - first;
    src.extents[i] = std::min(src.extents[i] - first, dst.extents[i] + operation.list[i]);
    empty |= src.extents[i] == 0;

    int64_t skipped;
    too_large |= __builtin_mul_overflow(first, src.strides[i], &skipped);
    too_large |= __builtin_mul_overflow(skipped, SizeOf(src.dtype), &skipped);
    too_large |= __builtin_add_overflow(offset, skipped, &offset);
  }
  if (too_large && !empty) FailTooLarge(src, operation.places[1].offset);
  operation.places[1].offset = offset;
}

const Memory& MemoryOf(const AddressSpace& space, const Place& place) {
  return place.form == Form::kSram ? space.sram : space.buffers[place.buffer];
}

void CheckBounds(const AddressSpace& space, const Place& place) {
  const int64_t size = MemoryOf(space, place).size;
  if (place.span.begin < 0 || place.span.end > size) {
    Fail(ErrorCode::kOutOfRange, "bytes ", place.span.begin, " to ", place.span.end,
         " are out of range of ", NameOfMemory(space.program, place), ", which has ", size);
  }
}

void CheckEqualExtents(const Operation& operation) {
  const Tile& first = operation.tiles[0];
  for (int i = 1; i < operation.tile_count; ++i) {
    if (operation.places[i].form == Form::kSplat) continue;
    const Tile& other = operation.tiles[i];
    int64_t difference = 0;
    for (int axis = 0; axis < first.rank; ++axis) {
      difference |= first.extents[axis] ^ other.extents[axis];
    }
    if (difference != 0) {
      Fail(ErrorCode::kInvalidArgument, "the operands' extents differ: ", ExtentsOf(first), " and ",
           ExtentsOf(other));
    }
  }
}

// An axis with a single element has any stride one likes.
bool HasUnitStride(const Tile& tile) {
  for (int i = 0; i < tile.rank; ++i) {
    if (tile.strides[i] == 1 || tile.extents[i] <= 1) return true;
  }
  return tile.rank == 0;
}

MatmulShape CheckProduct(const Operation& operation) {
  const Tile& dst = operation.tiles[0];
  const Tile& lhs = operation.tiles[1];
  const Tile& rhs = operation.tiles[2];
  const int batch = static_cast<int>(operation.scalars[0]);
  const int m = (dst.rank + lhs.rank - rhs.rank - batch) / 2;
  const int n = dst.rank - batch - m;
  const int k = lhs.rank - batch - m;

  // Only an empty product can wrap, and its extents are not used.
  const auto agreed = [&](const int64_t* a, const int64_t* b, int count) {
    uint64_t product = 1;
    for (int i = 0; i < count; ++i) {
      if (a[i] != b[i]) {
        Fail(ErrorCode::kInvalidArgument, "lhs ", ExtentsOf(lhs), " times rhs ", ExtentsOf(rhs),
             " does not give dst ", ExtentsOf(dst));
      }
      product *= a[i];
    }
    return static_cast<int64_t>(product);
  };
  agreed(dst.extents, rhs.extents, batch);
  const MatmulShape product{agreed(dst.extents, lhs.extents, batch),
                            agreed(dst.extents + batch, lhs.extents + batch, m),
                            agreed(dst.extents + batch + m, rhs.extents + batch + k, n),
                            agreed(lhs.extents + batch + m, rhs.extents + batch, k)};

  for (int i = 0; i < operation.tile_count; ++i) {
    const Tile& tile = operation.tiles[i];
    if (!HasUnitStride(tile)) {
      Fail(ErrorCode::kInvalidArgument, "the matrix engine needs unit stride on one axis, but ",
           InfoOf(Opcode::kMatmul).operands[i].name, " has strides ",
           ListOf(tile.strides, tile.rank));
    }
  }
  return product;
}

void CheckContiguous(const Tile& tile, const Place& place) {
  if (place.elements == 0) return;
  int64_t expected = 1;
  for (int i = tile.rank - 1; i >= 0; expected *= tile.extents[i--]) {
    if (tile.extents[i] != 1 && tile.strides[i] != expected) {
      Fail(ErrorCode::kInvalidArgument, "the host takes only contiguous regions, not extents ",
           ExtentsOf(tile), " with strides ", ListOf(tile.strides, tile.rank));
    }
  }
}

void CheckShapes(Operation& operation) {
  switch (operation.opcode) {
    case Opcode::kMatmul:
      operation.product = CheckProduct(operation);
      break;
    case Opcode::kSend:
    case Opcode::kRecv:
      if (operation.places[0].is_packed) {
        Fail(ErrorCode::kInvalidArgument, "the host takes only whole bytes, not 4-bit elements");
      }
      CheckContiguous(operation.tiles[0], operation.places[0]);
      break;
    case Opcode::kLd:
    case Opcode::kSt:
      if (operation.places[0].elements != 1) {
        Fail(ErrorCode::kInvalidArgument, "the region must have one element, not extents ",
             ExtentsOf(operation.tiles[0]));
      }
      break;
    case Opcode::kPreload:
      if (operation.places[0].is_packed) {
        Fail(ErrorCode::kInvalidArgument, "a preload takes only whole bytes, not 4-bit elements");
      }
      CheckEqualExtents(operation);
      break;
    case Opcode::kLoadpad:
      break;
    default:
      CheckEqualExtents(operation);
  }
}

void ReadOperands(const Instruction& instruction, const OpcodeInfo& info,
                  const Registers& registers, Operation& operation) {
  int tiles = 0;
  int scalars = 0;
  for (int position = 0; position < info.operand_count; ++position) {
    const Operand& operand = instruction[position];
    if (operand.form == Form::kSram || operand.form == Form::kHbm) {
      if (operand.form == Form::kHbm) operation.hbm_tile = tiles;
      ReadRegion(operand, registers, operation.tiles[tiles], operation.places[tiles]);
      operation.places[tiles].form = operand.form;
      operation.tiles[tiles++].dtype = operand.dtype;
    } else if (operand.form == Form::kSplat) {
      operation.splats[tiles] = ToElement(operand.dtype, operand.value.Read(registers));
      operation.places[tiles] = {Form::kSplat, 0, 0, 1, {}};
      operation.tiles[tiles] = {reinterpret_cast<std::byte*>(&operation.splats[tiles])};
      operation.tiles[tiles++].dtype = operand.dtype;
    } else if (operand.form == Form::kScalars) {
      for (int i = 0; i < operand.rank; ++i) operation.list[i] = operand.list()[i].Read(registers);
    } else {
      operation.scalars[scalars++] = operand.value.Read(registers);
    }
  }
  operation.tile_count = tiles;
  operation.accumulates =
      (info.reduces || info.unit == Unit::kMatrix) && operation.scalars[scalars - 1] != 0;
}

}  // namespace

void Resolve(const Instruction& instruction, const Registers& registers, const AddressSpace& space,
             Operation& operation) {
  const OpcodeInfo& info = InfoOf(instruction.opcode);
  operation.opcode = info.plain;
  operation.is_multicast = info.plain != instruction.opcode;
  operation.unit = info.unit;
  ReadOperands(instruction, info, registers, operation);
  if (operation.opcode == Opcode::kLoadpad) ClipPaddedSource(operation);

  for (int i = 0; i < operation.tile_count; ++i) {
    Place& place = operation.places[i];
    if (place.form == Form::kSplat) continue;
    Measure(operation.tiles[i], info.reduces && i == 0, place);
    place.is_packed = place.form == Form::kHbm && IsPacked(operation.tiles[i].dtype);
    if (place.is_packed) {
      place.halves = place.span;
      place.span = BytesHolding(place.halves);
    }
    std::byte*& data = operation.tiles[i].data;
    data = MemoryOf(space, place).data;
    if (place.form == Form::kHbm && operation.IsIndexed()) continue;
    CheckBounds(space, place);
    if (data != nullptr && place.elements != 0 && !place.is_packed) data += place.offset;
  }
  CheckShapes(operation);
}

std::string NameOfMemory(const Program& program, const Place& place) {
  if (place.form == Form::kSram) return "SRAM";
  return Concat("buffer '", program.buffers[place.buffer].name, "'");
}

int64_t ReadElement(DType dtype, const std::byte* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, SizeOf(dtype));
  if (dtype == DType::kPred) return bits != 0;
  const int unused = 64 - BitsOf(dtype);
  bits <<= unused;
  return KindOf(dtype) == Kind::kSigned ? static_cast<int64_t>(bits) >> unused
                                        : static_cast<int64_t>(bits >> unused);
}

uint64_t ToElement(DType dtype, int64_t value) {
  return static_cast<uint64_t>(value) & ~uint64_t{0} >> (64 - BitsOf(dtype));
}

}  // namespace npu
