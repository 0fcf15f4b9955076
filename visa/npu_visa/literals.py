"""Names and elements as a listing writes them. What is printed here reads back bit for bit."""

from __future__ import annotations

import functools
import json
import math
import re
import sys

from npu_visa.dtypes import DType, Kind
from npu_visa.errors import AssemblyError

WORD = r"(?:[^\W\d]|%)[\w.]*"
_TRUTH = {"false": 0, "true": 1}
ELEMENT_WORDS = frozenset({"inf", "nan", *_TRUTH})
# Names are case-sensitive, but for those that the ISA gives out.
FIXED_NAME = re.compile(r"sram|r[0-9]+", re.IGNORECASE | re.ASCII)


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


@functools.lru_cache(maxsize=4096)
def format_name(name: str) -> str:
    """The name, in quotes if it would otherwise read as something else."""
    is_folded = FIXED_NAME.fullmatch(name) and not name.islower()
    is_plain = re.fullmatch(WORD, name) and name.lower() not in ELEMENT_WORDS and not is_folded
    return name if is_plain else quote(name)


def parse_integer(text: str) -> int:
    try:
        value = int(text, 0 if text.lstrip("+-")[:2].lower() in ("0x", "0b") else 10)
    except ValueError:
        raise AssemblyError(f"expected an integer, and found {text!r}") from None
    if not -(2**63) <= value < 2**64:
        raise AssemblyError(f"{text} does not fit in 64 bits")
    return value


@functools.lru_cache(maxsize=4096)
def format_element(dtype: DType, bits: int) -> str:
    """The shortest value that gives these bits, or else the bits in hexadecimal."""
    bits %= 2**dtype.bits
    if dtype.kind is Kind.SIGNED:
        return str(bits - (bits >> (dtype.bits - 1) << dtype.bits))
    if not dtype.is_float:
        return str(bits)
    value = _float_of(dtype, bits)
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    exact = (repr(candidate) for candidate in candidates if _reads_as(dtype, candidate, bits))
    return next(exact, f"0x{bits:0{2 * dtype.bytes}x}")


def parse_element(dtype: DType, text: str) -> int:
    """The bits of an element. A hexadecimal number is the bits themselves."""
    text = text.lower()
    if text.startswith("0x"):
        bits, least, most = parse_integer(text), 0, 2**dtype.bits - 1
    elif dtype.is_float:
        return _parse_float(dtype, text)
    else:
        bits = _TRUTH[text] if text in _TRUTH else parse_integer(text)
        least = -(2 ** (dtype.bits - 1)) if dtype.kind is Kind.SIGNED else 0
        most = least + 2**dtype.bits - 1
    if not least <= bits <= most:
        raise AssemblyError(f"{text} does not fit in {dtype}")
    return bits % 2**dtype.bits


def _parse_float(dtype: DType, text: str) -> int:
    try:
        value = float(text)
    except ValueError:
        raise AssemblyError(f"expected a number, and found {text!r}") from None
    bits = _bits_of(dtype, value)
    rounded, word = _float_of(dtype, bits), text.lstrip("+-")
    if word in ELEMENT_WORDS:
        is_kept = repr(abs(rounded)) == word
    else:
        is_kept = math.isfinite(rounded) and not _saturates(dtype, value)
    if not is_kept:
        raise AssemblyError(f"{text} does not fit in {dtype}")
    return bits


def _reads_as(dtype: DType, value: float, bits: int) -> bool:
    return _bits_of(dtype, value) == bits and not _saturates(dtype, value)


def _saturates(dtype: DType, value: float) -> bool:
    """Whether a type with no infinity or NaN to overflow to would clamp the value."""
    largest = _float_of(dtype, _bits_of(dtype, math.inf))
    return abs(value) > largest


def _float_of(dtype: DType, bits: int) -> float:
    import numpy as np  # Deferred: a listing with no floats needs none of it.

    with np.errstate(all="ignore"):
        return float(np.frombuffer(bits.to_bytes(dtype.bytes, sys.byteorder), dtype.numpy)[0])


def _bits_of(dtype: DType, value: float) -> int:
    import numpy as np

    with np.errstate(all="ignore"):
        return int.from_bytes(np.array(value).astype(dtype.numpy).tobytes(), sys.byteorder)
