"""Integer ops on the scalar unit, where loop counters, conditions and offsets live."""

from __future__ import annotations

from collections.abc import Callable

from npu_compiler.backend.dialect.bits import wrap
from npu_compiler.backend.dialect.values import Integer
from npu_visa.dtypes import PRED, U64, DType, Kind

# Emits one scalar instruction, and gives its result.
Emit = Callable[..., Integer]

_ARITHMETIC = {"vadd": "add", "vsub": "sub", "vmul": "mul", "vdiv": "div", "vrem": "rem"}
_CLOSED = {"vmin": "min", "vmax": "max", "vand": "and", "vor": "or", "vxor": "xor"}
_OTHERS = {"vselect", "vneg", "vconvert", "veq", "vne", "vlt", "vle"}


def has_scalar_form(op: str, *dtypes: DType) -> bool:
    # The scalar unit orders its 64 bits as signed, so u64 stays on the vector engine.
    are_integers = not any(dtype.is_float or dtype is U64 for dtype in dtypes)
    return are_integers and (op in _ARITHMETIC or op in _CLOSED or op in _OTHERS)


def scalar_form(emit: Emit, op: str, dtype: DType, args: list[Integer]) -> Integer:
    """What the vector instruction `op` gives for one element of type `dtype`."""
    match op:
        case "vselect":
            return emit("select", *args)
        case "veq":
            return emit("seq", *args)
        case "vne":
            return emit("xor", emit("seq", *args), 1)
        case "vlt":
            return emit("slt", *args)
        case "vle":
            return emit("xor", emit("slt", *reversed(args)), 1)
        case "vconvert" if dtype is PRED:
            return emit("xor", emit("seq", *args, 0), 1)
        case "vconvert":
            return _narrow(emit, args[0], dtype)
        case "vneg":
            return _narrow(emit, emit("sub", 0, *args), dtype)
    if op in _CLOSED:
        return emit(_CLOSED[op], *args)
    return _narrow(emit, emit(_ARITHMETIC[op], *args), dtype)


def _narrow(emit: Emit, value: Integer, dtype: DType) -> Integer:
    if isinstance(value, int):
        return wrap(value, dtype)
    if dtype.bits == 64:
        return value
    if dtype.kind is Kind.SIGNED:
        return emit("sext", value, dtype.bits)
    return emit("and", value, (1 << dtype.bits) - 1)
