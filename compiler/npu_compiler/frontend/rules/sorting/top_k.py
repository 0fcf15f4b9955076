"""Top-k: the start of a sort, of only those groups of elements that can hold the best."""

from __future__ import annotations

import json
from collections.abc import Callable

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.open_kernels import is_in_kernel
from npu_compiler.frontend.regions import ScalarFunction
from npu_compiler.frontend.rules.sorting.keys import integer_key
from npu_compiler.frontend.rules.sorting.loops import select_least
from npu_compiler.frontend.rules.sorting.sort import permute, sort_by, sort_with
from npu_compiler.frontend.rules.table import decomposes, implements, shape_of
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import I32

# Groups cost a few more kernels, so they must save much: of the whole array, and of each row.
_MIN_ELEMENTS_TO_GROUP = 2**17
_MIN_SHRINKAGE = 4
# A group is gathered, so it should fill a burst.
_MIN_GROUP = 16


def _best(op: ir.Operation, x: Tensor, count: int, axis: int, largest: bool) -> list[Tensor]:
    """The best elements in total order, and where they are. A tie goes to the lower position."""

    def key_of(elements: Tensor) -> Tensor:
        return ~integer_key(elements) if largest else integer_key(elements)

    length = x.shape[axis]
    # A round of selection makes two passes over the keys, and a step of merge exchange about four.
    if is_in_kernel(op) and count <= length.bit_length() ** 2:
        positions = select_least(key_of(x), count, axis)
        return [b.take_along(x, positions, axis), positions]
    # This size makes the two sorts about as long as each other.
    group = max(1 << (length // count).bit_length() // 2, _MIN_GROUP)
    rows = x.move_axis(axis, -1)
    if x.size >= _MIN_ELEMENTS_TO_GROUP and count * group * _MIN_SHRINKAGE <= length:
        rows, positions = _candidates(op, rows, key_of, count, group)
    else:
        positions = b.iota(rows.shape, -1)
    keys = [key_of(rows), positions]
    key, positions = sort_by(op, keys, keys, -1, count)
    values = b.from_total_order_key(~key if largest else key, x.dtype)
    return [values.move_axis(-1, axis), positions.move_axis(-1, axis)]


def _candidates(
    op: ir.Operation, rows: Tensor, key_of: Callable[[Tensor], Tensor], count: int, group: int
) -> tuple[Tensor, Tensor]:
    """Some elements that include each row's best `count`, and their positions.

    Cut a row into groups, and rank those by their best element. Any element outside the first
    `count` groups has so many ahead of it. What is left over from whole groups is always taken.
    """
    *batch, length = rows.shape
    whole = length - length % group
    groups = rows.slice(-1, 0, whole).reshape(*batch, whole // group, group)
    leaders = b.reduce("minimum", key_of(groups), [-1])
    (chosen,) = sort_by(op, [leaders], [b.iota(leaders.shape, -1)], -1, count)

    starts, shape, others = chosen * group, (*batch, count, group), list(range(len(batch)))
    last = len(batch)
    numbers = stablehlo.GatherDimensionNumbers.get([last + 1], [], others, others, [last], last + 1)
    sizes = [*(1 for _ in batch), group]
    taken = b.emit("gather", [rows, starts], shape, dimension_numbers=numbers, slice_sizes=sizes)

    def with_rest(picked: Tensor, everything: Tensor) -> Tensor:
        flat = picked.reshape(*batch, count * group)
        return b.concatenate([flat, everything.slice(-1, whole)], -1)

    positions = starts[..., None] + b.iota(shape, -1)
    return with_rest(taken, rows), with_rest(positions, b.iota(rows.shape, -1))


@decomposes("chlo.top_k mhlo.topk")
@implements("mhlo.topk TopK")
def top_k(op: ir.Operation, x: Tensor) -> list[Tensor]:
    if 0 in (shape := shape_of(op)):
        return [b.full(shape, 0, dtype) for dtype in (x.dtype, I32)]
    settings = attribute(op, "mhlo.attributes", op.attributes)
    largest = "largest" not in settings or settings["largest"].value
    return _best(op, x, shape[-1], -1, largest)


@implements("ApproxTopK PartialReduce")
def approximate_top_k(op: ir.Operation, *operands: Tensor) -> list[Tensor]:
    """The exact answer, which meets any recall target."""
    inputs, shape = operands[: len(operands) // 2], shape_of(op)
    if 0 in shape:
        return [b.full(shape, 0, x.dtype) for x in inputs]
    if (settings := attribute(op, "mhlo.backend_config")) is not None:
        axis = settings["reduction_dim"].value
    else:
        axis = json.loads(value_of(op, "backend_config"))["reduction_dim"]
    comparator = ScalarFunction(_called_function(op).regions[0].blocks[0])
    for direction in ("GT", "LT"):
        if comparator.expressions() == [(direction, 0, 1)]:
            values, positions = _best(op, inputs[0], shape[axis], axis, largest=direction == "GT")
            return [values, *(permute(x, positions, axis) for x in inputs[1:])]
    return [x.slice(axis, 0, shape[axis]) for x in sort_with(op, comparator, inputs, inputs, axis)]


def _called_function(op: ir.Operation) -> ir.OpView:
    module = op
    while module.parent is not None:
        module = module.parent
    symbols = ir.SymbolTable(module)
    called = [symbol.value for symbol in attribute(op, "called_computations", ())]
    if len(called) != 1 or called[0] not in symbols:
        raise unsupported(op, "it must name one comparator")
    return symbols[called[0]]
