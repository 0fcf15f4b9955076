"""Reductions with several operands, or with a region that the vector engine cannot fold by."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of, integers_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.regions import ScalarFunction
from npu_compiler.frontend.rules.table import decomposes, shape_of
from npu_compiler.mlir import dtype_of, ir


def inputs_and_inits(
    op: ir.Operation, operands: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Both in the types of the results, which may be wider than those of the operands."""
    dtypes = [dtype_of(result.type) for result in op.results] * 2
    converted = [x.astype(dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    return converted[: len(op.results)], converted[len(op.results) :]


@decomposes("reduce")
def reduce(op: ir.Operation, *operands: Tensor) -> list[Tensor] | None:
    step, axes = ScalarFunction.of(op), sorted(integers_of(op, "dimensions"))
    fold = step.fold()
    if fold and not operands[0].is_complex:
        return None
    inputs, inits = inputs_and_inits(op, operands)
    if not inputs[0].size:
        return [init.broadcast(shape_of(op)) for init in inits]
    if fold == "add":
        (z,), (init,) = inputs, inits
        real = b.reduce(fold, z.real, axes, init.real)
        return [b.make_complex(real, b.reduce(fold, z.imag, axes, init.imag))]
    if extreme := _extreme_sought_by(step):
        return _arg_extreme(extreme, axes, *inputs, *inits)
    if logic := _logic_of(step):
        (x,), (init,) = inputs, inits
        return [b.reduce(logic, x.ne(0), axes, init.ne(0)).astype(x.dtype)]
    return _tree(step, inputs, inits, axes, shape_of(op))


def _logic_of(step: ScalarFunction) -> str | None:
    """ "and" or "or", if it is `select(x != 0 and y != 0, 1, 0)` or the like."""

    def is_number(value: ir.Value, number: int) -> bool:
        return (known := Tensor.of(value).known()) is not None and bool(known == number)

    def tested(value: ir.Value) -> ir.Value:
        test = Tensor.of(value).defined_by("compare")
        is_truth = test and enum_of(test, "comparison_direction") == "NE"
        return test.operands[0] if test and is_truth and is_number(test.operands[1], 0) else value

    choice = Tensor.of(step.results[0]).defined_by("select")
    if len(step.results) == 1 and choice and all(map(is_number, list(choice.operands)[1:], (1, 0))):
        for name in "and", "or":
            logic = Tensor.of(choice.operands[0]).defined_by(name)
            if logic and {*map(tested, logic.operands)} == {*step.parameters}:
                return name
    return None


def _tree(
    step: b.RegionBuilder,
    inputs: list[Tensor],
    inits: list[Tensor],
    axes: list[int],
    shape: b.Shape,
) -> list[Tensor]:
    """Combine neighbours until one is left. Keeping the order spares `step` from commuting."""
    source = inputs[0].shape
    kept = [axis for axis in range(len(source)) if axis not in axes]
    axis = axes[0] if axes else 0
    length = math.prod(source[folded] for folded in axes)
    order, merged = [*kept[:axis], *axes, *kept[axis:]], (*shape[:axis], length, *shape[axis:])
    level = [x.transpose(order).reshape(*merged) for x in inputs]
    tail: Sequence[Tensor] = []
    while length:
        if length % 2:
            last = [x.slice(axis, length - 1, length).reshape(*shape) for x in level]
            tail = step(*last, *tail) if tail else last
        length //= 2
        if length:
            evens, odds = ([x.slice(axis, i, 2 * length, 2) for x in level] for i in (0, 1))
            level = list(step(*evens, *odds))
    return list(step(*inits, *tail))


def _extreme_sought_by(step: ScalarFunction) -> str | None:
    """Recognise the region of argmax or argmin: NaN wins, and a tie goes to the lower index."""
    if len(step.parameters) != 4 or len(step.ops) > 12:
        return None
    value, index, other_value, other_index = range(4)
    tie = ("and", ("EQ", value, other_value), ("LT", index, other_index))
    for direction, extreme in (("GT", "maximum"), ("LT", "minimum")):
        wins = ("or", (direction, value, other_value), ("NE", value, value))
        best = ("select", wins, value, other_value)
        if step.expressions() == [best, ("select", ("or", wins, tie), index, other_index)]:
            return extreme
    return None


def _arg_extreme(
    extreme: str, axes: list[int], x: Tensor, indices: Tensor, init: Tensor, init_index: Tensor
) -> list[Tensor]:
    """Two plain reductions: the best value, then the least index that holds it."""
    nowhere = b.limits(indices.dtype)[1]

    def if_best(value: Tensor, best: Tensor, index: Tensor) -> Tensor:
        is_best = value.eq(best) | b.is_nan(value) if value.dtype.is_float else value.eq(best)
        return b.where(is_best, index, nowhere)

    best = b.reduce(extreme, x, axes, init)
    spread = best.broadcast(x.shape, [axis for axis in range(x.rank) if axis not in axes])
    found = b.reduce("minimum", if_best(x, spread, indices), axes)
    return [best, b.minimum(found, if_best(init, best, init_index))]
