"""Find the all-reduces of which each chip keeps only its own slice. They need half the traffic.

    %sum = all_reduce %x
    %y = dynamic_slice %sum, table[chip_id]     →     %y = reduce_scatter %x

XLA's partitioner writes the first form, as for every gradient of a sharded weight.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from npu_compiler.constants import constant_array
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.blocks import replace
from npu_compiler.frontend.rules.collectives import CHIPS
from npu_compiler.mlir import dtype_of, ir

_MAX_DEPTH = 16
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "and": np.bitwise_and,
    "clamp": lambda low, x, high: np.clip(x, low, high),
}


class _Unknown(Exception):
    """A value depends on more than the chip's number."""


def form_reduce_scatters(reductions: Iterable[ir.Operation], chips: int) -> None:
    for reduction in reductions:
        if len(reduction.results) != 1 or CHIPS not in reduction.attributes:
            continue
        users = [use.owner.operation for use in reduction.result.uses]
        if len(users) == 1 and users[0].name == "stablehlo.dynamic_slice":
            try:
                _form(reduction, users[0], chips)
            except _Unknown:
                continue


def _form(reduction: ir.Operation, piece: ir.Operation, chips: int) -> None:
    whole, part = reduction.result.type.shape, piece.result.type.shape
    axes = [axis for axis in range(len(whole)) if whole[axis] != part[axis]]
    groups = np.array(reduction.attributes["replica_groups"])
    if len(axes) != 1 or whole[axes[0]] != part[axes[0]] * groups.shape[1]:
        return
    if sorted(groups.flat) != list(range(chips)) or piece.block != reduction.block:
        return
    (axis,) = axes
    starts = np.broadcast_to(
        _on_each_chip(piece.operands[1 + axis], chips, _MAX_DEPTH)[:, 0], chips
    )
    # Whichever slice a chip takes, it gets that place in its group.
    groups = np.take_along_axis(groups, np.argsort(starts[groups], axis=1), axis=1)
    if (starts[groups] != np.arange(groups.shape[1]) * part[axis]).any():
        return
    attributes = b.attributes_of(reduction) | {
        "replica_groups": ir.DenseElementsAttr.get(np.ascontiguousarray(groups)),
        "scatter_dimension": axis,
    }
    with ir.InsertionPoint(reduction), reduction.location:
        operands = map(b.Tensor.of, reduction.operands)
        scatter = b.create("reduce_scatter", operands, [piece.result.type], 1, **attributes)
    reduction.regions[0].blocks[0].append_to(scatter.regions[0])
    replace(piece, scatter.results)
    reduction.erase()


def _on_each_chip(value: ir.Value, chips: int, depth: int) -> np.ndarray:
    """A row of its elements for each chip, or one for all. All are small and not negative."""
    if isinstance(value, ir.BlockArgument) or not depth or dtype_of(value.type).bits < 32:
        raise _Unknown
    op = value.owner.operation
    name = op.name.removeprefix("stablehlo.")
    if name == "npu.chip_id":
        return np.arange(chips)[:, None]
    if dtype_of(value.type).is_float or value.type.rank > 1:
        raise _Unknown
    operands = [_on_each_chip(operand, chips, depth - 1) for operand in op.operands]
    if name == "constant":
        rows = constant_array(op).astype(np.int64).reshape(1, -1)
    elif name == "iota":
        rows = np.arange(value.type.shape[0])[None]
    elif name in ("reshape", "convert", "mhlo.copy"):
        rows = operands[0]
    elif name == "dynamic_slice" and value.type.shape == [1]:
        table, index = operands
        rows = np.take_along_axis(table, np.minimum(index, table.shape[1] - 1), axis=1)
    elif name in ("divide", "remainder") and operands[1].all():
        rows = np.divmod(operands[0], operands[1])[name == "remainder"]
    elif name in _ARITHMETIC:
        rows = _ARITHMETIC[name](*operands)
    else:
        raise _Unknown
    if ((rows < 0) | (rows >= 2**31)).any():
        raise _Unknown
    return rows
