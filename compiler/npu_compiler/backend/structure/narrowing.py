"""The narrowest operands that give the matrix engine the same numbers as a product's own.

    %w = convert %v : i8 to f32
    %y = dot (convert %x : bf16 to f32), %w        →        matmul(load %x, vconvert bf16 (load %v))

Only exact conversions are undone or added, so no term of the sum changes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npu_compiler.backend.dialect.bits import holds, integer_range
from npu_compiler.backend.dialect.kernel import LOAD, Node
from npu_compiler.backend.structure.builder import Builder
from npu_visa.dtypes import BF16, F8E4M3FN, F32, I32, PRED, DType, accumulator_of

# The array multiplies no float by an integer, so the integer becomes the first that holds it.
_FLOATS = (F8E4M3FN, BF16, F32)


def array_operands(
    builder: Builder, lhs: Node, rhs: Node, total: DType, terms: int
) -> tuple[Node, Node] | None:
    """The narrowest equivalent operands that the matrix engine takes.

    There are none if it cannot add so many `terms` as a sum of the type `total` would.
    """
    for pair in _equivalents(builder, lhs, rhs, total, terms):
        if builder.target.matrix.speed_of(*(x.dtype for x in pair)):
            return pair
    builder.array_takes(lhs.dtype, rhs.dtype)
    return None


def _equivalents(
    builder: Builder, lhs: Node, rhs: Node, total: DType, terms: int
) -> Iterator[tuple[Node, Node]]:
    """Pairs of operands that give the same sum, the narrowest first.

    The program's own come last, for an array that lacks the narrower types.
    """
    left, right = _narrowest(builder, lhs), _narrowest(builder, rhs)
    for a, b in (left, right), (lhs, rhs):
        if accumulator_of(a.dtype, b.dtype) is I32:
            wraps_alike = not total.is_float and total.bits == I32.bits
            if wraps_alike or terms * _magnitude(a) * _magnitude(b) <= integer_range(I32)[1]:
                yield a, b
    if total is not F32:
        return
    bits = max(8, *(_as_float(x.dtype).bits for x in (left, right)))

    def choose(wide: Node, narrow: Node) -> Node:
        if not narrow.dtype.is_float and wide.dtype.bits <= bits:
            return wide  # The program's own conversion is as fast, and may have other users.
        return builder.convert(narrow, _as_float(narrow.dtype))

    yield choose(lhs, left), choose(rhs, right)
    yield lhs, rhs


def _narrowest(builder: Builder, x: Node) -> Node:
    if x.op == "vconvert" and holds(x.dtype, x.args[0].dtype):
        return _narrowest(builder, x.args[0])
    narrower = builder.narrower_of(x.tensor, x.dtype) if x.op == LOAD else None
    # Padding keeps its bits, which is right only where they mean 0 in both types.
    if narrower is None or (x.access.windows and (x.bits or not holds(narrower.dtype, PRED))):
        return x
    return replace(x, tensor=narrower.tensor, dtype=narrower.dtype)


def _magnitude(x: Node) -> int:
    return max(map(abs, integer_range(x.dtype)))


def _as_float(dtype: DType) -> DType:
    return dtype if dtype.is_float else next(each for each in _FLOATS if holds(each, dtype))
