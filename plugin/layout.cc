#include "plugin/layout.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <numeric>
#include <type_traits>

#include "visa/native/error.h"

namespace npu::plugin {
namespace {

struct Axis {
  int64_t extent;
  int64_t from_stride;
  int64_t to_stride;
};

// `Size` is an integer, or a constant that lets each memcpy become one move.
template <typename Size>
void CopyRuns(const Axis* axis, const Axis* last, Size run, const std::byte* from, std::byte* to) {
  const auto [extent, from_stride, to_stride] = *axis;
  for (int64_t i = 0; i < extent; ++i) {
    if (axis == last) {
      std::memcpy(to + i * to_stride, from + i * from_stride, run);
    } else {
      CopyRuns(axis + 1, last, run, from + i * from_stride, to + i * to_stride);
    }
  }
}

template <size_t kBytes>
constexpr std::integral_constant<size_t, kBytes> kRun;

void CopyArray(const ArrayType& type, const std::byte* from, const Strides& from_strides,
               std::byte* to, const Strides& to_strides) {
  if (type.bytes() == 0) return;
  std::vector<Axis> axes;
  for (size_t position = 0; position < type.dims.size(); ++position) {
    const int64_t i = type.AxisAt(position);
    if (type.dims[i] > 1) axes.push_back({type.dims[i], from_strides[i], to_strides[i]});
  }
  int64_t run = SizeOf(type.dtype);
  while (!axes.empty() && axes.back().from_stride == run && axes.back().to_stride == run) {
    run *= axes.back().extent;
    axes.pop_back();
  }
  if (axes.empty()) axes.push_back({1, 0, 0});

  const auto copy = [&](auto size) { CopyRuns(&axes.front(), &axes.back(), size, from, to); };
  switch (run) {
    case 1:
      return copy(kRun<1>);
    case 2:
      return copy(kRun<2>);
    case 4:
      return copy(kRun<4>);
    default:
      return copy(run);
  }
}

}  // namespace

Strides StridesOf(const ArrayType& type) {
  Strides strides(type.dims.size());
  // An empty array's other dimensions may be too large to multiply.
  int64_t stride = type.bytes() == 0 ? 0 : SizeOf(type.dtype);
  for (size_t position = strides.size(); position-- > 0;) {
    const int64_t axis = type.AxisAt(position);
    strides[axis] = type.dims[axis] == 1 ? 0 : stride;
    stride *= type.dims[axis];
  }
  return strides;
}

bool HaveSameLayout(const ArrayType& a, const ArrayType& b) {
  return a.layout == b.layout || StridesOf(a) == StridesOf(b);
}

ArrayType WithLayout(ArrayType type, const PJRT_Buffer_MemoryLayout* layout) {
  if (layout == nullptr) return type;
  if (layout->type != PJRT_Buffer_MemoryLayout_Type_Tiled || layout->tiled.num_tiles != 0) {
    Fail(ErrorCode::kUnimplemented, "a layout of ", type.ToString(),
         " can only be an order of its dimensions, with no tiles or strides");
  }
  const int64_t* minor_to_major = layout->tiled.minor_to_major;
  const size_t count = layout->tiled.minor_to_major_size;
  if (count == 0 && type.bytes() == 0) return type;  // A token, which has an axis only here.
  std::vector<int64_t> axes(type.dims.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::is_permutation(axes.begin(), axes.end(), minor_to_major, minor_to_major + count)) {
    Fail(ErrorCode::kInvalidArgument, "a layout of ", type.ToString(), " must name each axis once");
  }
  type.layout.assign(std::reverse_iterator(minor_to_major + count),
                     std::reverse_iterator(minor_to_major));
  if (type.layout == axes) type.layout.clear();
  return type;
}

void CopyToHbm(const ArrayType& type, const std::byte* from, const Strides& strides,
               std::byte* to) {
  if (!IsPacked(type.dtype)) return CopyArray(type, from, strides, to, StridesOf(type));
  std::vector<std::byte> elements(2 * type.hbm_bytes());
  CopyArray(type, from, strides, elements.data(), StridesOf(type));
  for (size_t i = 0; i < elements.size(); ++i) WriteHalf(to, i, elements[i]);
}

void CopyFromHbm(const ArrayType& type, const std::byte* from, std::byte* to,
                 const Strides& strides) {
  if (!IsPacked(type.dtype)) return CopyArray(type, from, StridesOf(type), to, strides);
  std::vector<std::byte> elements(type.bytes());
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = ReadHalf(from, i);
  CopyArray(type, elements.data(), StridesOf(type), to, strides);
}

}  // namespace npu::plugin
