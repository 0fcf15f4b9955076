"""What is known of a whole array: that it counts along a line, or changes level across one."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from npu_compiler.backend.constants import evaluate
from npu_compiler.backend.dialect.bits import integer_range
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.mark_bands.levels import SCORE, Level, apply, either, exactly, is_score
from npu_compiler.backend.mark_bands.lines import Digit, Line
from npu_visa.dtypes import DType

_MAX_STRIPES = 8
_COMPARISONS = ("veq", "vne", "vlt", "vle")


class Ramp(NamedTuple):
    """An array that counts, as an iota does: line + offset, or the magnitude of that."""

    line: Line
    offset: int
    is_absolute: bool = False

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = (end + self.offset for end in self.line.bounds)
        return (0, max(-low, high)) if self.is_absolute else (low, high)


class Stripes(NamedTuple):
    """An array that is constant in stripes, as a mask is.

    The first level holds where the line is below the first edge, the second up to the next, and so
    on.
    """

    levels: tuple[Level | None, ...]
    line: Line = Line()
    edges: tuple[int, ...] = ()

    @staticmethod
    def of(levels: Sequence[Level | None], line: Line, edges: Sequence[int]) -> Stripes:
        """In one form: the line's first scale is positive, and every edge makes a difference."""
        if line.terms and line.terms[0][1] < 0:
            levels, line, edges = levels[::-1], line.times(-1), [1 - edge for edge in edges[::-1]]
        low, high = line.bounds
        first, last = bisect_right(edges, low), bisect_right(edges, high)
        changes = [i for i in range(first, last) if levels[i] != levels[i + 1]]
        kept = (levels[first], *(levels[i + 1] for i in changes))
        return Stripes(kept, line if changes else Line(), tuple([edges[i] for i in changes]))

    @property
    def anywhere(self) -> Level | None:
        """What is known of an element whose position is not."""
        return reduce(either, self.levels)

    def at(self, position: int) -> Level | None:
        return self.levels[bisect_right(self.edges, position)]

    def spans(self) -> Iterable[tuple[int, int, Level | None]]:
        """The first and the last position of each stripe, and its level."""
        low, high = self.line.bounds
        return zip((low, *self.edges), (*(edge - 1 for edge in self.edges), high), self.levels)


Fact = Ramp | Stripes


def uniform(level: Level | None) -> Stripes:
    return Stripes((level,))


UNKNOWN = uniform(None)


def as_stripes(fact: Fact) -> Stripes:
    return uniform(SCORE) if isinstance(fact, Ramp) else fact


def moved(fact: Fact, line: Line | None, offset: int = 0) -> Fact:
    """The same values, where `line` + `offset` is what the fact's own line was."""
    if line is None:
        return uniform(as_stripes(fact).anywhere)
    if isinstance(fact, Ramp):
        return fact._replace(line=line, offset=fact.offset + offset)
    return Stripes.of(fact.levels, line, [edge - offset for edge in fact.edges])


def if_it_fits(ramp: Ramp, dtype: DType) -> Fact:
    """The ramp, if this type holds it exactly. A count that wraps or rounds is no ramp."""
    low, high = ramp.bounds
    if dtype.is_float:
        reach = 2 ** {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}.get(dtype.name, -1)
        return ramp if max(-low, high) <= reach else uniform(SCORE if dtype.bits > 8 else None)
    least, greatest = integer_range(dtype)
    return ramp if least <= low and high <= greatest and dtype.bits > 1 else UNKNOWN


def combine(op: str, dtype: DType, args: Sequence[Fact]) -> Fact:
    """The result of an elementwise instruction."""
    if any(isinstance(arg, Ramp) for arg in args) and (fact := _of_ramps(op, dtype, args)):
        return fact
    stripes = [as_stripes(arg) for arg in args]
    line = max((each.line for each in stripes), key=lambda line: len(line.terms))
    if not line.terms:
        return uniform(apply(op, dtype, [each.levels[0] for each in stripes]))
    stripes = [each if each.line == line else uniform(each.anywhere) for each in stripes]
    edges = sorted({edge for each in stripes for edge in each.edges})
    positions = edges[0] - 1, *edges
    levels = [apply(op, dtype, [each.at(position) for each in stripes]) for position in positions]
    result = Stripes.of(levels, line, edges)
    return result if len(result.levels) <= _MAX_STRIPES else uniform(result.anywhere)


def _number_in(fact: Fact) -> float | None:
    level = None if isinstance(fact, Ramp) else fact.anywhere
    is_plain = level is not None and level == Level(level.number) and abs(level.number) < 2**53
    return level.number if level is not None and is_plain else None


def _of_ramps(op: str, dtype: DType, args: Sequence[Fact]) -> Fact | None:
    first, numbers = args[0], [_number_in(arg) for arg in args]
    if op in ("vconvert", "vabs") and isinstance(first, Ramp):
        return if_it_fits(first._replace(is_absolute=first.is_absolute or op == "vabs"), dtype)
    if op in _COMPARISONS and numbers != [None, None]:
        return _compared(op, dtype, args, numbers)
    ramps = [
        Ramp(Line(), int(number)) if number is not None and number.is_integer() else arg
        for arg, number in zip(args, numbers)
    ]
    plain = [ramp for ramp in ramps if isinstance(ramp, Ramp) and not ramp.is_absolute]
    if len(plain) < len(args):
        return None
    if op in _COMPARISONS:
        return _compared(op, dtype, [_weighed(plain, (1, -1)), UNKNOWN], [None, 0])
    if op == "vmul" and (constants := [ramp for ramp in plain if not ramp.line.terms]):
        other = plain[1] if constants[0] is plain[0] else plain[0]
        return if_it_fits(_weighed([other], (constants[0].offset,)), dtype)
    weights = {"vneg": (-1,), "vadd": (1, 1), "vsub": (1, -1)}.get(op)
    return None if weights is None else if_it_fits(_weighed(plain, weights), dtype)


def _weighed(ramps: Sequence[Ramp], weights: Sequence[int]) -> Ramp:
    pairs = [*zip(ramps, weights)]
    line = Line.of(term for ramp, weight in pairs for term in ramp.line.times(weight).terms)
    return Ramp(line, sum(ramp.offset * weight for ramp, weight in pairs))


def _compared(op: str, dtype: DType, args: Sequence[Fact], numbers: Sequence[float | None]) -> Fact:
    """A ramp against a number. The outcome can change only where the two meet."""
    (ramp,) = (arg for arg in args if isinstance(arg, Ramp))
    (bound,) = (number for number in numbers if number is not None)
    crossings = {math.floor(bound), math.floor(-bound)} if ramp.is_absolute else {math.floor(bound)}
    edges = sorted({crossing + side for crossing in crossings for side in (0, 1)})
    levels = []
    for count in (edges[0] - 1, *edges):
        value = abs(count) if ramp.is_absolute else count
        levels.append(exactly(evaluate(op, dtype, [value if n is None else n for n in numbers])))
    return Stripes.of(levels, ramp.line, [edge - ramp.offset for edge in edges])


def of_constant(tensor: Tensor, data: bytes) -> Fact:
    """The fact that a constant's data shows.

    A vector may count, and a stack of equal matrices may be constant along each diagonal.
    """
    dtype, shape = tensor.dtype, [extent for extent in tensor.shape if extent > 1]
    if dtype.is_packed or not shape or len(data) != tensor.size * dtype.bytes:
        return UNKNOWN
    rows, columns = [1, *shape][-2:]
    bits = np.frombuffer(data, f"u{dtype.bytes}").reshape(-1, rows, columns)
    # The first two rows rule out nearly every other constant, however large.
    for part in (bits[:1, :2], bits):
        if (part[:, 1:, 1:] != part[:, :-1, :-1]).any() or (part[1:] != part[:1]).any():
            return UNKNOWN
    with np.errstate(all="ignore"):
        values = np.concatenate([bits[0, :0:-1, 0], bits[0, 0]]).view(dtype.numpy).astype(float)
    if not dtype.is_float and np.abs(values).max() >= 2**53:
        return UNKNOWN
    down = [(Digit(0, columns, rows), -1)] if rows > 1 else []
    line = Line.of([(Digit(0, 1, columns), 1), *down])
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    if len(changes) < _MAX_STRIPES:
        levels = [exactly(float(values[i])) for i in (0, *changes)]
        return Stripes.of(levels, line, [int(i) - rows + 1 for i in changes])
    if not np.isfinite(values).all():
        return UNKNOWN
    step, origin = float(values[1] - values[0]), float(values[rows - 1])
    if step.is_integer() and origin.is_integer() and (np.diff(values) == step).all():
        return if_it_fits(Ramp(line.times(int(step)), int(origin)), dtype)
    return uniform(SCORE) if is_score(exactly(float(np.abs(values).max()))) else UNKNOWN
