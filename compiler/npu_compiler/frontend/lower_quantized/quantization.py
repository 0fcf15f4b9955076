"""What a quantized type says, and the conversions between its integers and their real values."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.blocks import element_types, leaf_types
from npu_compiler.frontend.builder import Tensor
from npu_compiler.mlir import UnknownTypeError, dtype_of, ir
from npu_visa.dtypes import DTYPES, F32, I64, DType

# jaxlib has no bindings for the `quant` dialect, so its types are read as they print.
_UNIFORM = re.compile(
    r"""!quant\.uniform<
    (?P<sign>i|si|u|ui)(?P<bits>2|4|8|16|32) (<(?P<low>-?\d+):(?P<high>-?\d+)>)?
    :(?P<expressed>\w+) (:(?P<axis>\d+))?
    ,\ \{?(?P<parameters>[^{}]+)\}?>""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Quantization:
    """The stored integer i stands for (i - zero point) * scale."""

    storage: DType
    bounds: tuple[float, float]
    expressed: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None  # Along it, each slice has its own scale and zero point.

    @property
    def working_type(self) -> DType:
        """The expressed type, unless that is too narrow to count the stored integers."""
        digits = ml_dtypes.finfo(self.expressed.numpy).nmant + 1
        return self.expressed if digits >= self.storage.bits else F32


class Quantized(NamedTuple):
    stored: Tensor
    quantization: Quantization


def holds_quantized(mlir_type: ir.Type) -> bool:
    return any(
        str(getattr(leaf, "element_type", leaf)).startswith("!quant.")
        for leaf in leaf_types(mlir_type)
    )


def quantization_of(mlir_type: ir.Type) -> Quantization | None:
    """Of a quantized tensor type, and None of any other type, a tuple included."""
    if isinstance(mlir_type, ir.TupleType) or not holds_quantized(mlir_type):
        return None
    is_tensor = isinstance(mlir_type, ir.RankedTensorType)
    if not (is_tensor and (match := _UNIFORM.fullmatch(str(mlir_type.element_type)))):
        raise UnknownTypeError(
            "a quantized type must be a tensor of !quant.uniform, per tensor or per axis, "
            "stored in integers of 2, 4, 8, 16 or 32 bits"
        )
    storage = DTYPES[("u" if "u" in match["sign"] else "i") + match["bits"]]
    bounds = (int(match["low"]), int(match["high"])) if match["low"] else b.limits(storage)
    expressed = dtype_of(ir.Type.parse(match["expressed"]))
    pairs = [pair.partition(":") for pair in match["parameters"].split(",")]
    # MLIR keeps a scale as a double, but by the specification it has the expressed type.
    scales = np.array([_read_double(scale) for scale, _, _ in pairs]).astype(expressed.numpy)
    zero_points = tuple(int(zero_point or 0) for _, _, zero_point in pairs)
    axis = int(match["axis"]) if match["axis"] else None
    if axis is not None and mlir_type.shape[axis : axis + 1] != [len(pairs)]:
        raise UnknownTypeError(f"{len(pairs)} scales do not fit axis {axis}")
    if not np.all((scales > 0) & np.isfinite(scales)):
        raise UnknownTypeError(f"a scale must be positive and finite in {expressed}")
    if not all(bounds[0] <= zero_point <= bounds[1] for zero_point in zero_points):
        raise UnknownTypeError("a zero point must lie in the range of the stored integers")
    return Quantization(storage, bounds, expressed, tuple(map(float, scales)), zero_points, axis)


def _read_double(text: str) -> float:
    """MLIR prints the bits of some, such as 1234567.0."""
    if text.startswith("0x"):
        return float(struct.unpack(">d", int(text, 16).to_bytes(8))[0])
    return float(text)


def storage_type(mlir_type: ir.Type) -> ir.Type:
    """The type with stored integers in place of quantized elements."""
    if isinstance(mlir_type, ir.TupleType):
        return ir.TupleType.get_tuple([*map(storage_type, element_types(mlir_type))])
    quantization = quantization_of(mlir_type)
    return b.tensor_type(mlir_type.shape, quantization.storage) if quantization else mlir_type


def along(values: Sequence[float], axis: int | None, like: Tensor) -> Tensor:
    """One value for each slice of `like` along the axis, or one for all of it."""
    if axis is None or len(set(values)) == 1:
        return b.full(like.shape, values[0], like.dtype)
    return b.constant(np.array(values), like.dtype).broadcast(like.shape, [axis])


def dequantize(stored: Tensor, q: Quantization) -> Tensor:
    x = stored
    if any(q.zero_points):
        # The difference is exact, though it may not fit the storage type.
        x = x.astype(I64 if q.storage.bits == 32 else q.working_type)
        x -= along(q.zero_points, q.axis, x)
    x = x.astype(q.working_type)
    return (x * along(q.scales, q.axis, x)).astype(q.expressed)


def quantize(real: Tensor, q: Quantization) -> Tensor:
    x = real.astype(q.working_type)
    x /= along(q.scales, q.axis, x)
    if any(q.zero_points):
        x += along(q.zero_points, q.axis, x)
    # The conversion saturates, so only a range narrower than the type's is left to clamp to.
    stored = b.apply("round_nearest_even", x).astype(q.storage)
    (low, high), (least, greatest) = q.bounds, b.limits(q.storage)
    stored = b.maximum(stored, low) if low > least else stored
    return b.minimum(stored, high) if high < greatest else stored
