"""Reductions, over whole dimensions or over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.bits import identity_of
from npu_compiler.backend.dialect.kernel import LOAD, Node, post_order
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.elementwise import instruction_for
from npu_compiler.backend.structure.padding import dilate, low_padding, read_windows
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.split_reduction import split_reduction
from npu_compiler.backend.structure.views import View
from npu_compiler.elementwise import INSTRUCTION_OF
from npu_compiler.mlir import ir
from npu_visa.dtypes import F32, DType

# With fewer rows than this for each core, the cores may split the reduction instead.
_MIN_ROWS = 4


def _step_of(op: ir.Operation, dtype: DType) -> str:
    name = op.regions[0].blocks[0].operations[0].operation.name
    return instruction_for(INSTRUCTION_OF[name], dtype)


def reduce_over(
    builder: Builder, step: str, value: Node, dtype: DType, axes: Sequence[int]
) -> Node:
    """Fold by the instruction `step`. Narrow floats sum and multiply in f32, to round once."""
    rounds = dtype.is_float and dtype.bits < 32 and step in ("vadd", "vmul")
    value = builder.convert(value, F32 if rounds else dtype)
    if not axes:
        return value
    return builder.fold("r" + step.removeprefix("v"), value.dtype, axes, value)


def _fold(
    builder: Builder,
    step: str,
    value: Node,
    init: View,
    dtype: DType,
    extents: Sequence[int],
    rank: int,
) -> View:
    """Fold all the axes after the first `rank`."""
    folded = [axis for axis in range(rank, len(extents)) if extents[axis] > 1]
    value = reduce_over(builder, step, value, dtype, folded)
    wide, target = value.dtype, builder.target
    # A core needs a burst of the result to itself, or just a few rows if it reads along them.
    loads = (node for node in post_order([value]) if node.op == LOAD)
    is_by_rows = any(node.access.distances.get(axis) == 1 for node in loads for axis in folded)
    least = _MIN_ROWS if is_by_rows else target.hbm.burst_bytes / wide.bytes
    if math.prod(extents[:rank]) < target.cores * least:
        value, extents = split_reduction(builder, value, extents, rank)
    if init.base != identity_of(step, init.dtype) or init.dtype is not dtype:
        value = builder.node(step, wide, value, builder.convert(builder.read(init), wide))
    return builder.compute(builder.convert(value, dtype), extents, rank)


def fold_first_axis(builder: Builder, step: str, x: View) -> View:
    """Reduce by the vector instruction `step`."""
    x = x.transpose([*range(1, len(x.shape)), 0])
    identity = View.splat(identity_of(step, x.dtype), x.dtype)
    return _fold(builder, step, builder.read(x), identity, x.dtype, x.shape, len(x.shape) - 1)


@lowers("reduce")
def reduce(lowering: Lowering, op: ir.Operation, x: View, init: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    if not x.size:
        scalar = init if init.dtype is dtype else lowering.map("vconvert", dtype, init)
        return scalar.broadcast(shape)
    folded = sorted(integers(op, "dimensions"))
    x = x.transpose([dim for dim in range(len(x.shape)) if dim not in folded] + folded)
    return _fold(lowering, _step_of(op, dtype), lowering.read(x), init, dtype, x.shape, len(shape))


@lowers("reduce_window")
def reduce_window(lowering: Lowering, op: ir.Operation, x: View, init: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    rank, step = len(shape), _step_of(op, dtype)
    ones, fill = [1] * rank, identity_of(step, x.dtype)
    strides, gaps = integers(op, "window_strides", ones), integers(op, "window_dilations", ones)
    indices = [
        Affine(-low, ((dim, strides[dim]), (rank + dim, gaps[dim])))
        for dim, low in enumerate(low_padding(op, rank))
    ]
    extents = [*shape, *integers(op, "window_dimensions")]
    x = dilate(lowering, x, integers(op, "base_dilations", ones), fill)
    value = read_windows(lowering, x, indices, extents, fill)
    return _fold(lowering, step, value, init, dtype, extents, rank)
