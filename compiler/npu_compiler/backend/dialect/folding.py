"""Scalar instructions whose results are known at compile time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from npu_compiler.backend.dialect.bits import wrap
from npu_visa.dtypes import I64

Name = TypeVar("Name")


def _divide(a: int, b: int) -> int:
    return -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_MEANINGS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": lambda a, b: a - _divide(a, b) * b,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "slt": operator.lt,
    "seq": operator.eq,
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "div": 1, "or": 0, "xor": 0}
_COMMUTATIVE = {"add", "mul", "or", "xor"}


def known_result(instruction: str, args: Sequence[int | Name]) -> int | Name | None:
    """The result as an integer or as one of `args`, or None if the instruction must run."""
    if instruction == "select" and isinstance(args[0], int):
        return args[1] if args[0] else args[2]
    if instruction not in _MEANINGS:
        return None
    a, b = args
    if isinstance(a, int) and isinstance(b, int):
        return wrap(int(_MEANINGS[instruction](a, b)), I64)
    if isinstance(a, int) and instruction in _COMMUTATIVE:
        a, b = b, a
    if b == _RIGHT_IDENTITIES.get(instruction):
        return a
    return 0 if (instruction, b) in (("mul", 0), ("rem", 1)) else None


def evaluate(instruction: str, args: Sequence[int]) -> int | None:
    """The result when every argument is known, or None if the instruction must still run."""
    if instruction == "sext" and 0 < args[1] <= 64:
        sign = 1 << args[1] - 1
        return (args[0] + sign) % (2 * sign) - sign
    return args[0] if instruction == "mov" else known_result(instruction, args)
