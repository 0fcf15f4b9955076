"""Operands that are hard to get right. All are given as their bits, in unsigned integers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from npu_visa.dtypes import DType

# Exponents differ by so little that sums round, and seldom absorb a term.
_EXPONENT_SPREAD = 3


def bits_of(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def noise(rng: np.random.Generator, dtype: DType, count: int) -> np.ndarray:
    """Every pattern of bits is as likely as any other."""
    return rng.integers(2**dtype.bits, size=count, dtype=f"u{dtype.bytes}")


def ordinary(rng: np.random.Generator, dtype: DType, count: int) -> np.ndarray:
    """Floats near 1, or integers of any size. Their significands are of every length.

    One that is a bit longer than a type holds is a tie, as is often the product of two short ones.
    """
    if not dtype.is_float:
        shifts = rng.integers(dtype.bits, size=(2, count), dtype=f"u{dtype.bytes}")
        values = noise(rng, dtype, count) >> shifts[0] << shifts[1] // 2
        return _narrowed(np.where(rng.random(count) < 0.25, -values, values), dtype)
    fraction_bits = ml_dtypes.finfo(dtype.numpy).nmant
    scales = 2.0 ** np.arange(-_EXPONENT_SPREAD, _EXPONENT_SPREAD)
    heads = rng.choice(_floats(dtype, [*scales, *-scales]), count) >> fraction_bits << fraction_bits
    cut = rng.integers(fraction_bits + 1, size=count, dtype=heads.dtype)
    fractions = noise(rng, dtype, count) % 2**fraction_bits
    return heads | np.where(rng.random(count) < 0.25, fractions, fractions >> cut << cut)


@functools.cache
def edges(dtype: DType) -> np.ndarray:
    """Zeros, subnormals, halves, limits, infinities and NaNs; or limits and counts of shifts."""
    top = 2 ** (dtype.bits - 1)
    if dtype.is_float:
        normal = 2 ** ml_dtypes.finfo(dtype.numpy).nmant
        infinity = top - normal
        half, one, tie = map(int, _floats(dtype, [0.5, 1, 2.5]))
        sizes = [0, 1, normal - 1, normal, half, one, one + 1, tie]
        sizes += infinity - 1, infinity, infinity + 1, top - 1
        values = [*sizes, *(size + top for size in sizes)]
    else:
        values = [0, 1, 2, -1, -2, top, top - 1, dtype.bits - 1, dtype.bits]
    return np.array(sorted({value % 2**dtype.bits for value in values}), f"u{dtype.bytes}")


def operands(rng: np.random.Generator, dtypes: Sequence[DType], count: int) -> list[np.ndarray]:
    """An array of each type. Their edges meet in every combination, as far as there is room."""
    sizes = [len(edges(dtype)) for dtype in dtypes]
    crossed = min(math.prod(sizes), count * 3 // 4)
    picks = np.unravel_index(rng.choice(math.prod(sizes), crossed, replace=False), sizes)
    wild = (count - crossed) // 4
    order = rng.permutation(count)
    parts = (
        (edges(dtype)[pick], noise(rng, dtype, wild), ordinary(rng, dtype, count - crossed - wild))
        for dtype, pick in zip(dtypes, picks)
    )
    return [np.concatenate(each)[order] for each in parts]


def _floats(dtype: DType, values: Sequence[float]) -> np.ndarray:
    """A value that the type has nothing near to, as a negative one may be, becomes 1."""
    rounded = np.array(values).astype(dtype.numpy)
    return bits_of(np.where(np.isfinite(rounded), rounded, np.ones(1, dtype.numpy)))


def _narrowed(values: np.ndarray, dtype: DType) -> np.ndarray:
    return values & (2**dtype.bits - 1)
