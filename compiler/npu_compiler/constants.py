"""The elements of a constant, which the bindings hand over only for some types."""

from __future__ import annotations

import math
import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import DType, Kind

# Of a constant whose text does not list its elements, so that a line cannot fill the host's memory.
MAX_IMPLIED_BYTES = 2**30

_PYTHON_BUFFER_TYPES = re.compile(r"pred|[iu](8|16|32|64)|f(16|32|64)")
# No other part of one op's bytecode is this long.
_MIN_RAW_BYTES = 2**16


def constant_array(op: ir.OpView | ir.Operation) -> np.ndarray:
    """The value of a `stablehlo.constant`, read-only. A splat has strides of zero."""
    result_type = op.results[0].type
    dtype, shape = dtype_of(result_type), tuple(result_type.shape)
    if _PYTHON_BUFFER_TYPES.fullmatch(dtype.name):
        return np.asarray(memoryview(op.attributes["value"])).view(dtype.numpy)
    size = math.prod(shape) * dtype.numpy.itemsize
    if size >= _MIN_RAW_BYTES and (raw := _raw_elements(op, size)):
        return np.ndarray(shape, dtype.numpy, raw)
    if dtype.kind is Kind.COMPLEX:
        # The bindings refuse to hand over a complex attribute. A detached op prints quickly.
        detached = op.clone(ip=False)
        return _parse_elements(detached.get_asm(assume_verified=True), dtype, shape)
    return _parse_elements(str(op.attributes["value"]), dtype, shape)


def bytes_of(array: np.ndarray) -> bytes:
    """The contents of a `constant_array`, with no copy if they are `bytes` already."""
    return array.base if isinstance(array.base, bytes) else array.tobytes()


def _raw_elements(op: ir.OpView | ir.Operation, size: int) -> bytes | None:
    """The writer of bytecode hands over a constant's elements in one piece. A splat has none."""
    pieces: list[bytes] = []
    op.clone(ip=False).operation.write_bytecode(SimpleNamespace(write=pieces.append))
    return next((piece for piece in pieces if len(piece) == size), None)


def _parse_elements(text: str, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """Decode `dense<...>`, which holds the raw bytes, nested lists or one repeated element."""
    start = text.index("dense<") + len("dense<")
    literal = text[start : text.index(">", start)]
    if literal.startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(literal[3:-1]), dtype.numpy)
    else:
        part = np.finfo(dtype.numpy).dtype if dtype.kind is Kind.COMPLEX else dtype.numpy
        words = re.findall(r"[^\s,()\[\]]+", literal)
        flat = np.array([_parse_number(word, part) for word in words], part).view(dtype.numpy)
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def _parse_number(word: str, numpy_type: np.dtype) -> Any:
    if word.startswith("0x"):  # The bits of a float that decimals would not pin down.
        return np.array(int(word, 16), f"u{numpy_type.itemsize}").view(numpy_type)[()]
    return numpy_type.type(float(word) if "." in word else int(word))
