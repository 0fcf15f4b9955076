"""The MLIR type of each kind of value."""

from __future__ import annotations

import re
from typing import Any

from npu_compiler.backend.dialect.kernel import Node
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef
from npu_compiler.backend.dialect.values import (
    Partition,
    Register,
    SramBuffer,
    SramPlacement,
    Tensor,
    Value,
    Variable,
)
from npu_compiler.backend.syntax.attributes import Malformed
from npu_compiler.mlir import dtype_of, ir, spelling_of
from npu_visa import rules
from npu_visa.dtypes import DType
from npu_visa.isa import Types
from npu_visa.program import Space

_REGISTERS = {Register: "index", Variable: "!npu.variable"}
# An expression's type is its element type, within these.
_EXPRESSIONS = {Node: "{}", MemRef: "!npu.memref<{}>", Broadcast: "!npu.broadcast<{}>"}
_IN_SRAM = "#npu.sram<address = {}, cores = {}, period = {}, block = {}>"
_BUFFER = 'memref<{}xi8, "sram">'


def type_of(value: Any) -> str:
    if isinstance(value, Tensor):
        shape = "x".join([*map(str, value.shape), spelling_of(value.dtype)])
        if not value.in_sram:
            space = "" if value.space is Space.HBM else f', "{value.space.value}"'
            return f"tensor<{shape}{space}>"
        (cores, period, block), address = value.in_sram
        return f"tensor<{shape}, {_IN_SRAM.format(address, cores, period, block)}>"
    if isinstance(value, SramBuffer):
        return _BUFFER.format(value.bytes)
    return _REGISTERS.get(type(value)) or _EXPRESSIONS[type(value)].format(spelling_of(value.dtype))


def value_of(mlir_type: ir.Type) -> Value:
    """A new value of this type."""
    text = str(mlir_type)
    if isinstance(mlir_type, ir.RankedTensorType) and mlir_type.has_static_shape:
        tensor = Tensor(_element_type(mlir_type.element_type), tuple(mlir_type.shape))
        if given := re.search(_IN_SRAM.format(*[r"(\d{1,18})"] * 4), text):
            address, *partition = map(int, given.groups())
            tensor.in_sram = (
                SramPlacement(Partition(*partition), address) if all(partition) else None
            )
        tensor.space = next((s for s in Space if text.endswith(f'"{s.value}">')), Space.HBM)
        if tensor.bytes <= rules.MAX_BUFFER_BYTES and type_of(tensor) == text:
            return tensor
    if size := re.fullmatch(_BUFFER.format(r"(\d+)"), text):
        return SramBuffer(int(size[1]))
    for cls, spelling in _REGISTERS.items():
        if text == spelling:
            return cls()
    raise Malformed(f"no value has the type {text}")


def element_type_of(cls: type, mlir_type: ir.Type) -> DType:
    """That of an expression of this class."""
    form = _EXPRESSIONS[cls]
    if not (inner := re.fullmatch(form.format(r"(\w+)"), str(mlir_type))):
        raise Malformed(f"its result must be like {form.format('f32')}, not {mlir_type}")
    try:
        return _element_type(ir.Type.parse(inner[1]))
    except ir.MLIRError:
        raise Malformed(f"the chip has no type {inner[1]}") from None


def _element_type(mlir_type: ir.Type) -> DType:
    if (dtype := dtype_of(mlir_type)) not in rules.ACCEPTED[Types.ANY]:
        raise Malformed(f"no engine has the type {mlir_type}")
    return dtype
