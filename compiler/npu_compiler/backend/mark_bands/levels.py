"""What is known of a single element: enough to follow a mask's fill through a softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from npu_compiler.backend.constants import evaluate
from npu_compiler.backend.softmax import MIN_FILL
from npu_visa.dtypes import DType


class Trust(Enum):
    EXACT = auto()
    # It is exact, if what it was added to or multiplied by is finite.
    IF_FINITE = auto()
    # It is off by a score.
    ROUGH = auto()


class Level(NamedTuple):
    """An abstract value: the number that an element has, and how far that can be trusted."""

    number: float
    trust: Trust = Trust.EXACT


# A value that no mask has been applied to. An unknown one, which is None, may hold a fill.
SCORE = Level(0.0, Trust.ROUGH)
# A score is taken to be smaller than this, and so well apart from any fill.
_MAX_SCORE = MIN_FILL / 4
_BOUNDED = ("vtanh", "vlogistic", "vsin", "vcos", "verf")
_ARITHMETIC = ("vconvert", "vneg", "vabs", "vadd", "vsub", "vmul", "vdiv", "vmax", "vmin")


def exactly(number: float | None) -> Level | None:
    return None if number is None or math.isnan(number) else Level(number)


def is_number(level: Level | None, number: float) -> bool:
    return level is not None and level.number == number and level.trust is not Trust.ROUGH


def is_score(level: Level | None) -> bool:
    return level is not None and abs(level.number) < _MAX_SCORE


def is_fill(level: Level | None) -> bool:
    return level is not None and level.number <= -MIN_FILL


def either(a: Level | None, b: Level | None) -> Level | None:
    """What is known of an element that is one or the other."""
    if a is None or b is None:
        return None
    if a == b:
        return a
    if is_number(a, b.number) and is_number(b, a.number):
        return Level(a.number, Trust.IF_FINITE)
    if is_fill(a) and is_fill(b):
        return Level(max(a.number, b.number), Trust.ROUGH)
    return SCORE if is_score(a) and is_score(b) else None


def apply(op: str, dtype: DType, args: Sequence[Level | None]) -> Level | None:
    """The result of an elementwise instruction."""
    if op == "vselect":
        test, if_true, if_false = args
        if test is None or test.trust is not Trust.EXACT:
            return either(if_true, if_false)
        return if_true if test.number else if_false
    known = [arg for arg in args if arg is not None]
    if len(known) == len(args) and all(arg.trust is Trust.EXACT for arg in known):
        return exactly(evaluate(op, dtype, [arg.number for arg in known]))
    if dtype.is_float:
        return _inexactly(op, dtype, args) if dtype.bits > 8 else None
    if op in ("vand", "vmul") and Level(0) in args:
        return Level(0)
    if dtype.bits == 1:
        return Level(1) if op == "vor" and Level(1) in args else SCORE
    return SCORE if op == "vconvert" and args[0] == SCORE else None


def _inexactly(op: str, dtype: DType, args: Sequence[Level | None]) -> Level | None:
    first = args[0]
    if (op in ("vmul", "vdiv") and is_number(first, 0)) or (op == "vmul" and is_number(args[1], 0)):
        return Level(0, Trust.IF_FINITE)
    if op in ("vexp", "vexp2"):
        return Level(0, Trust.IF_FINITE) if is_fill(first) else None
    if op in _BOUNDED or (op == "vmax" and SCORE in args and any(map(is_fill, args))):
        return SCORE
    for term in {"vadd": args, "vsub": args[:1]}.get(op, ()):
        if is_number(term, -math.inf):
            return Level(-math.inf, Trust.IF_FINITE)
    if op in ("vmul", "vdiv") and SCORE in (args if op == "vmul" else args[:1]):
        # A score may have any scale but that of a fill.
        scale = args[1] if first == SCORE else first
        if scale is None or scale == SCORE:
            return SCORE
        magnitude = abs(scale.number)
        return (
            SCORE
            if (magnitude < _MAX_SCORE if op == "vmul" else magnitude > 1 / _MAX_SCORE)
            else None
        )
    known = [arg for arg in args if arg is not None]
    if len(known) < len(args) or op not in _ARITHMETIC:
        return None
    is_rough = any(arg.trust is Trust.ROUGH for arg in known)
    if op in ("vmul", "vdiv") and is_rough and not _is_scaled_fill(op, known):
        return SCORE if op == "vmul" and all(map(is_score, known)) else None
    result = exactly(evaluate(op, dtype, [arg.number for arg in known]))
    if result is None or (is_rough and is_score(result)):
        # What is left of two fills that cancel is no score.
        return SCORE if all(map(is_score, known)) else None
    return Level(result.number, Trust.ROUGH if is_rough else Trust.IF_FINITE)


def _is_scaled_fill(op: str, args: list[Level]) -> bool:
    orders = (args, args[::-1]) if op == "vmul" else (args,)
    return any(is_fill(fill) and scale.trust is Trust.EXACT for fill, scale in orders)
