"""Reductions, over whole dimensions or over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.bits import bits_of, extremes, wrap
from npu_compiler.backend.dialect.kernel import LOAD, Kernel, Node, post_order
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.elementwise import instruction_for
from npu_compiler.backend.structure.movement import read_windows, spread
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.elementwise import INSTRUCTION_OF
from npu_compiler.mlir import ir
from npu_visa.dtypes import F32, DType

# Sharing a reduction costs a second kernel, so it must take many round trips to HBM.
_LATENCIES_TO_SHARE = 16


def identity_of(step: str, dtype: DType) -> int:
    least, greatest = extremes(dtype)
    special = {"vmax": least, "vmin": greatest, "vand": wrap(-1, dtype), "vmul": bits_of(1, dtype)}
    return special.get(step, 0)


def _step_of(op: ir.Operation, dtype: DType) -> str:
    name = op.regions[0].blocks[0].operations[0].operation.name
    return instruction_for(INSTRUCTION_OF[name], dtype)


def reduce_over(
    builder: Builder, step: str, value: Node, dtype: DType, axes: Sequence[int]
) -> Node:
    """Sums and products of narrow floats are given in f32, so that they round once."""
    rounds = dtype.is_float and dtype.bits < 32 and step in ("vadd", "vmul")
    value = builder.convert(value, F32 if rounds else dtype)
    if not axes:
        return value
    return Node("r" + step[1:], value.dtype, (value,), builder.source, folded=frozenset(axes))


def share_among_cores(builder: Builder, total: Node, extents: Sequence[int], rank: int) -> Node:
    """Cores divide up a result. If that is tiny beside what is folded, have each fold a part.

    What then folds the parts runs over one more axis, whose extent is the number of cores.
    """
    target, nodes = builder.target, post_order([total])
    loaded = sum(
        min(node.tensor.size, math.prod(extents[axis] for axis in node.access.axes))
        * node.dtype.bytes
        for node in nodes
        if node.op == LOAD
    )
    partial_bytes = target.cores * math.prod(extents[:rank]) * total.dtype.bytes
    is_long = loaded / target.hbm.bytes_per_cycle > _LATENCIES_TO_SHARE * target.hbm.latency_cycles
    divisible = [axis for axis in sorted(total.folded) if extents[axis] % target.cores == 0]
    if target.cores == 1 or not is_long or not divisible or loaded < 16 * partial_bytes:
        return total
    axis, part = divisible[0], len(extents)
    kernel = Kernel([*extents, target.cores], [])
    kernel.extents[axis] //= target.cores
    within = ((axis, 1),) if kernel.extents[axis] > 1 else ()
    if total.folded == {axis} and not within:
        return total
    for node in nodes:
        node.substitute({axis: Affine(0, (*within, (part, kernel.extents[axis])))})
    total.folded -= {part}
    partials = View.of(Tensor(total.dtype, (target.cores, *extents[:rank])))
    kernel.stores.append(builder.store(total, partials, [part, *range(rank)]))
    builder.append(kernel)
    again = total.op if len(total.args) == 1 else "radd"
    value = builder.read(partials, [part, *range(rank)])
    return Node(again, total.dtype, (value,), builder.source, folded=frozenset([part]))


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
    wide = value.dtype
    if (
        math.prod(extents[:rank]) * wide.bytes
        < builder.target.cores * builder.target.hbm.burst_bytes
    ):
        value = share_among_cores(builder, value, extents, rank)
    if init.base != identity_of(step, init.dtype) or init.dtype is not dtype:
        value = builder.node(step, wide, value, builder.convert(builder.read(init), wide))
    return builder.compute(builder.convert(value, dtype), [*extents, builder.target.cores], rank)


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


def low_padding(op: ir.Operation, rank: int) -> list[int]:
    if "padding" not in op.attributes or not rank:
        return [0] * rank
    return [int(low) for low, _ in np.array(op.attributes["padding"]).reshape(rank, 2)]


def dilate(builder: Builder, x: View, factors: Sequence[int], fill: int) -> View:
    shape = tuple([max(0, (n - 1) * factor + 1) for n, factor in zip(x.shape, factors)])
    if shape == x.shape:
        return x
    return spread(builder, x, View.splat(fill, x.dtype), [0] * len(shape), factors, shape)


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
