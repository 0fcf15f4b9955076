"""Single elements as the scalar unit holds them: 64 bits, extended by the type's sign."""

from __future__ import annotations

from functools import cache

import numpy as np

from npu_visa.dtypes import DTYPES, DType, Kind


def wrap(value: int, dtype: DType) -> int:
    """Keep the type's low bits."""
    value &= (1 << dtype.bits) - 1
    is_extended = dtype.kind is Kind.SIGNED or dtype.bits == 64
    return value - (1 << dtype.bits) if is_extended and value >> (dtype.bits - 1) else value


def bits_of_element(element: np.ndarray, dtype: DType) -> int:
    return wrap(int.from_bytes(element.tobytes(), "little"), dtype)


@cache
def bits_of(number: float, dtype: DType) -> int:
    if not dtype.is_float:
        return wrap(int(number), dtype)
    return bits_of_element(np.array(number).astype(dtype.numpy), dtype)


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind is Kind.SIGNED:
        return -(1 << (dtype.bits - 1)), (1 << (dtype.bits - 1)) - 1
    return 0, (1 << dtype.bits) - 1


@cache
def extremes(dtype: DType) -> tuple[int, int]:
    """The bits of the least and of the greatest value. Some 8-bit floats have no infinity."""
    if not dtype.is_float:
        low, high = integer_range(dtype)
        return wrap(low, dtype), wrap(high, dtype)
    if dtype.bits > 8:
        return bits_of(-np.inf, dtype), bits_of(np.inf, dtype)
    values = np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    return int(np.nanargmin(values)), int(np.nanargmax(values))


@cache
def holds(wide: DType, narrow: DType) -> bool:
    """Whether every number of `narrow`, which has at most 16 bits, converts to `wide` exactly."""
    if narrow.bits > min(wide.bits, 16) or (narrow.is_float and not wide.is_float):
        return False
    low, high = integer_range(narrow)
    if not wide.is_float:
        least, greatest = integer_range(wide)
        return least <= low and high <= greatest
    numbers = np.arange(low, high + 1)
    if narrow.is_float:
        numbers = numbers.astype(f"u{narrow.bytes}").view(narrow.numpy)
    with np.errstate(all="ignore"):
        exact = numbers.astype(np.float32)
        return np.array_equal(exact.astype(wide.numpy).astype(np.float32), exact, equal_nan=True)


def identity_of(step: str, dtype: DType) -> int:
    """The bits that a reduction by the vector instruction `step` starts from."""
    least, greatest = extremes(dtype)
    special = {"vmax": least, "vmin": greatest, "vand": wrap(-1, dtype), "vmul": bits_of(1, dtype)}
    return special.get(step, 0)


def unsigned_like(dtype: DType) -> DType:
    return DTYPES[f"u{dtype.bits}"]
