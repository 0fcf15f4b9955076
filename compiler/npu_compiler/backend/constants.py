"""The numbers that a kernel's constants stand for. Analyses read them; no result comes of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npu_compiler.backend.dialect.kernel import SPLAT, Node
from npu_visa.dtypes import DType

_MEANINGS: dict[str, Callable[..., Any]] = {
    "vconvert": lambda a: a,
    "vneg": np.negative,
    "vabs": np.abs,
    "vsqrt": np.sqrt,
    "vrsqrt": lambda a: 1 / np.sqrt(a),
    "vexp": np.exp,
    "vexp2": np.exp2,
    "vlog": np.log,
    "vadd": np.add,
    "vsub": np.subtract,
    "vmul": np.multiply,
    "vdiv": np.divide,
    "vpow": np.power,
    "vmax": np.maximum,
    "vmin": np.minimum,
    "veq": np.equal,
    "vne": np.not_equal,
    "vlt": np.less,
    "vle": np.less_equal,
    "vand": lambda a, b: int(a) & int(b),
    "vor": lambda a, b: int(a) | int(b),
    "vxor": lambda a, b: int(a) ^ int(b),
}
# A float holds every integer below this.
_EXACT_INTEGERS = 2**53
_MAX_DEPTH = 6


def number_of(bits: int, dtype: DType) -> float | None:
    if not dtype.is_float:
        return float(bits) if abs(bits) < _EXACT_INTEGERS else None
    data = (bits % (1 << dtype.bits)).to_bytes(dtype.bytes, "little")
    return float(np.frombuffer(data, dtype.numpy)[0])


def evaluate(op: str, dtype: DType, numbers: Sequence[float]) -> float | None:
    """What an instruction gives, up to the last bits of a function. None if that is not known."""
    if op not in _MEANINGS or (dtype.is_float and dtype.bits <= 8):
        return None
    with np.errstate(all="ignore"):
        exact = float(_MEANINGS[op](*numbers))
        rounded = float(np.array(exact).astype(dtype.numpy))
    is_right = dtype.is_float or (rounded == exact and abs(exact) < _EXACT_INTEGERS)
    return rounded if is_right else None


def constant_of(node: Node, depth: int = _MAX_DEPTH) -> float | None:
    """The node's value, if it is a splat or a short formula of splats."""
    if node.op == SPLAT:
        return number_of(node.bits, node.dtype) if isinstance(node.bits, int) else None
    if node.op not in _MEANINGS or not depth:
        return None
    numbers = []
    for arg in node.args:
        if (number := constant_of(arg, depth - 1)) is None:
            return None
        numbers.append(number)
    return evaluate(node.op, node.dtype, numbers)
