#include "plugin/array_type.h"

#include <algorithm>
#include <utility>

#include "visa/native/error.h"

namespace npu::plugin {
namespace {

constexpr std::pair<PJRT_Buffer_Type, DType> kTypes[] = {
    {PJRT_Buffer_Type_PRED, DType::kPred},
    {PJRT_Buffer_Type_S2, DType::kI2},
    {PJRT_Buffer_Type_S4, DType::kI4},
    {PJRT_Buffer_Type_S8, DType::kI8},
    {PJRT_Buffer_Type_S16, DType::kI16},
    {PJRT_Buffer_Type_S32, DType::kI32},
    {PJRT_Buffer_Type_S64, DType::kI64},
    {PJRT_Buffer_Type_U2, DType::kU2},
    {PJRT_Buffer_Type_U4, DType::kU4},
    {PJRT_Buffer_Type_U8, DType::kU8},
    {PJRT_Buffer_Type_U16, DType::kU16},
    {PJRT_Buffer_Type_U32, DType::kU32},
    {PJRT_Buffer_Type_U64, DType::kU64},
    {PJRT_Buffer_Type_F16, DType::kF16},
    {PJRT_Buffer_Type_BF16, DType::kBf16},
    {PJRT_Buffer_Type_F32, DType::kF32},
    {PJRT_Buffer_Type_F64, DType::kF64},
    {PJRT_Buffer_Type_F8E3M4, DType::kF8e3m4},
    {PJRT_Buffer_Type_F8E4M3, DType::kF8e4m3},
    {PJRT_Buffer_Type_F8E4M3FN, DType::kF8e4m3fn},
    {PJRT_Buffer_Type_F8E4M3FNUZ, DType::kF8e4m3fnuz},
    {PJRT_Buffer_Type_F8E4M3B11FNUZ, DType::kF8e4m3b11fnuz},
    {PJRT_Buffer_Type_F8E5M2, DType::kF8e5m2},
    {PJRT_Buffer_Type_F8E5M2FNUZ, DType::kF8e5m2fnuz},
    {PJRT_Buffer_Type_F8E8M0FNU, DType::kF8e8m0fnu},
    {PJRT_Buffer_Type_F4E2M1FN, DType::kF4e2m1fn},
    {PJRT_Buffer_Type_C64, DType::kC64},
    {PJRT_Buffer_Type_C128, DType::kC128},
};

}  // namespace

ArrayType ArrayType::FromPjrt(PJRT_Buffer_Type type, const int64_t* dims, size_t rank) {
  if (type == PJRT_Buffer_Type_TOKEN) return {DType::kPred, {0}};
  if (std::any_of(dims, dims + rank, [](int64_t extent) { return extent < 0; })) {
    Fail(ErrorCode::kInvalidArgument, "an array cannot have a negative dimension");
  }
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return {ours, {dims, dims + rank}};
  }
  Fail(ErrorCode::kUnimplemented, "the NPU has no element type for PJRT's type number ", type);
}

PJRT_Buffer_Type ArrayType::pjrt_type() const {
  for (const auto& [theirs, ours] : kTypes) {
    if (ours == dtype) return theirs;
  }
  Fail(ErrorCode::kUnimplemented, "PJRT has no element type for ", NameOf(dtype));
}

int64_t ArrayType::bytes() const {
  if (std::count(dims.begin(), dims.end(), 0) > 0) return 0;
  int64_t total = SizeOf(dtype);
  for (const int64_t extent : dims) {
    if (__builtin_mul_overflow(total, extent, &total)) {
      Fail(ErrorCode::kResourceExhausted, ToString(), " is too large for any memory");
    }
  }
  return total;
}

std::string ArrayType::LayoutText() const {
  std::string axes;
  for (size_t i = dims.size(); i-- > 0;) axes += Concat(AxisAt(i), i == 0 ? "" : ",");
  return Concat("{", axes, "}");
}

std::string ArrayType::ToString() const {
  std::string extents;
  for (const int64_t extent : dims) extents += Concat(extents.empty() ? "" : ",", extent);
  return Concat(NameOf(dtype), "[", extents, "]", layout.empty() ? "" : LayoutText());
}

}  // namespace npu::plugin
