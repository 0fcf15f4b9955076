#include "plugin/layout.h"

#include <cstring>
#include <type_traits>

#include "simulator/error.h"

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
  for (size_t i = 0; i < type.dims.size(); ++i) {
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

Strides RowMajorStrides(const ArrayType& type) {
  Strides strides(type.dims.size());
  // An empty array's other dimensions may be too large to multiply.
  int64_t stride = type.bytes() == 0 ? 0 : SizeOf(type.dtype);
  for (size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= type.dims[axis];
  }
  return strides;
}

Strides StridesOf(const ArrayType& type, const PJRT_Buffer_MemoryLayout* layout) {
  if (layout == nullptr || type.bytes() == 0) return RowMajorStrides(type);
  const size_t rank = type.dims.size();
  if (layout->type != PJRT_Buffer_MemoryLayout_Type_Tiled || layout->tiled.num_tiles != 0 ||
      layout->tiled.minor_to_major_size != rank) {
    Fail(ErrorCode::kUnimplemented, "a layout of ", type.ToString(),
         " can only be an order of its dimensions");
  }
  Strides strides(rank);
  int64_t stride = SizeOf(type.dtype);
  for (size_t i = 0; i < rank; ++i) {
    const int64_t axis = layout->tiled.minor_to_major[i];
    strides.at(axis) = stride;
    stride *= type.dims[axis];
  }
  return strides;
}

void CopyToHbm(const ArrayType& type, const std::byte* from, const Strides& strides,
               std::byte* to) {
  if (!IsPacked(type.dtype)) return CopyArray(type, from, strides, to, RowMajorStrides(type));
  std::vector<std::byte> elements(2 * type.hbm_bytes());
  CopyArray(type, from, strides, elements.data(), RowMajorStrides(type));
  for (size_t i = 0; i < elements.size(); ++i) WriteHalf(to, i, elements[i]);
}

void CopyFromHbm(const ArrayType& type, const std::byte* from, std::byte* to,
                 const Strides& strides) {
  if (!IsPacked(type.dtype)) return CopyArray(type, from, RowMajorStrides(type), to, strides);
  std::vector<std::byte> elements(type.bytes());
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = ReadHalf(from, i);
  CopyArray(type, elements.data(), RowMajorStrides(type), to, strides);
}

}  // namespace npu::plugin
