"""Scatter: indexed stores, after an indexed load if the updates combine with what is there.

Updates that may repeat an index cannot share a round trip to HBM. Where the combiner allows it,
repeats are merged within small groups first, so that a whole group goes at once.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import LOAD, STORE, Kernel, Node, post_order
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.elementwise import lift_region
from npu_compiler.backend.structure.gather import (
    batching_axes,
    clamp_index,
    index_columns,
    offset_of,
    offset_type,
    walk_of,
)
from npu_compiler.backend.structure.padding import read_windows
from npu_compiler.backend.structure.reduction import identity_of, reduce_over
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import I32, PRED

_REGROUPABLE = ("vadd", "vmul", "vmin", "vmax", "vand", "vor", "vxor")
_LARGEST_GROUP = 32


class _Rows(NamedTuple):
    """Updates whose first axes pick a row, and whose others walk its window."""

    updates: list[View]
    # Where each row goes in the result, or -1 to drop it.
    offsets: View
    window_strides: tuple[int, ...]
    # Whether two rows are either in the same place or wholly apart.
    is_aligned: bool


@lowers("scatter")
def scatter(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if not updates[0].size:
        return list(inputs)
    outputs = [Tensor(*lowering.type_of(value)) for value in op.results]
    priors = [
        lowering.materialize(x if x.dtype is t.dtype else lowering.map("vconvert", t.dtype, x))
        for x, t in zip(inputs, outputs)
    ]
    rows = _rows(lowering, op, max(outputs, key=lambda t: t.bytes), indices, list(updates))

    olds, news = ([lowering.splat(0, t.dtype) for t in outputs] for _ in range(2))
    values = lift_region(lowering, op.regions[0].blocks[0], olds + news)
    is_unique = "unique_indices" in op.attributes and op.attributes["unique_indices"].value
    serial_rank = 0
    if not is_unique and not set(olds).isdisjoint(post_order(values)):
        serial_rank = len(rows.offsets.shape)
        step, group = values[0], _group_size(lowering, rows)
        if group > 1 and step.op in _REGROUPABLE and set(step.args) == {*olds, *news}:
            rows, serial_rank = _merge_repeats(lowering, rows, step, group), 1

    shape = rows.updates[0].shape
    strides = (0,) * len(rows.offsets.shape) + rows.window_strides
    access = View(outputs[0], outputs[0].dtype, shape, strides).access()
    offset = lowering.read(rows.offsets)
    inside = lowering.node("vmax", offset.dtype, offset, lowering.splat(0, offset.dtype))
    for tensor, old, new, update in zip(outputs, olds, news, rows.updates):
        old.become(Node(LOAD, tensor.dtype, (inside,), lowering.source, tensor, access))
        new.become(lowering.convert(lowering.read(update), tensor.dtype))
    stores = [
        Node(STORE, tensor.dtype, (value, offset), lowering.source, tensor, access)
        for tensor, value in zip(outputs, values)
    ]
    serial = frozenset(axis for axis in range(serial_rank) if shape[axis] > 1)
    lowering.append(Kernel(list(shape), stores, dict(zip(outputs, priors)), serial))
    return [View.of(tensor) for tensor in outputs]


def _rows(
    builder: Builder, op: ir.Operation, result: Tensor, indices: View, updates: list[View]
) -> _Rows:
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    window_dims, vector_dim = numbers.update_window_dims, numbers.index_vector_dim
    rank = len(updates[0].shape) - len(window_dims)
    order = [dim for dim in range(len(updates[0].shape)) if dim not in window_dims] + window_dims
    updates = [update.transpose(order) for update in updates]
    shape, whole, dtype = updates[0].shape, View.of(result), offset_type(result)
    batching = batching_axes(
        numbers.input_batching_dims, numbers.scatter_indices_batching_dims, vector_dim, range(rank)
    )
    walk = walk_of(whole, shape, range(rank, len(shape)), numbers.inserted_window_dims, batching)

    unsliced = {*numbers.inserted_window_dims, *batching}
    sizes = dict(zip((d for d in range(len(whole.shape)) if d not in unsliced), shape[rank:]))
    dims = numbers.scattered_dims_to_operand_dims
    columns = [builder.read(column) for column in index_columns(indices, vector_dim)]
    starts = [
        clamp_index(builder, column, whole.shape[dim] - sizes.get(dim, 1))
        for column, dim in zip(columns, dims)
    ]
    offset = offset_of(builder, starts, [whole.strides[dim] for dim in dims], dtype)
    if batching:
        batch_offset = builder.read(View.counting(dtype, shape[:rank], walk.strides[:rank]))
        offset = builder.node("vadd", dtype, offset, batch_offset)
    # A window that does not lie wholly inside is dropped whole, as XLA drops it.
    for column, start in zip(columns, starts):
        is_inside = builder.node("veq", PRED, column, start)
        offset = builder.node("vselect", dtype, is_inside, offset, builder.splat(-1, dtype))
    is_aligned = all(sizes.get(dim, 1) in (1, whole.shape[dim]) for dim in dims)
    return _Rows(updates, builder.compute(offset, shape[:rank]), walk.strides[rank:], is_aligned)


def _group_size(builder: Builder, rows: _Rows) -> int:
    """Merging costs each row a pass over its group, and saves it most of a round trip."""
    if not rows.is_aligned:
        return 1
    target, count = builder.target, rows.offsets.size
    window = rows.updates[0].size // count
    balance = math.isqrt(target.hbm.latency_cycles * target.vector.lanes * target.cores // window)
    return min(balance, count, _LARGEST_GROUP)


def _merge_repeats(builder: Builder, rows: _Rows, step: Node, group: int) -> _Rows:
    """In each group, the first row with an offset gets the total, and the others are dropped."""
    count, window = rows.offsets.size, rows.updates[0].shape[len(rows.offsets.shape) :]
    flat_shape = count, *window
    updates = rows.updates[0].reshape(flat_shape) or builder.dense(rows.updates[0], flat_shape)
    offsets = builder.dense(rows.offsets, [count])

    # The axes are the group, the row within it, the window, and the row that it is compared with.
    extents = [divide_up(count, group), group, *window, group]
    other = len(extents) - 1
    own_row, other_row = (Affine(0, ((0, group), (axis, 1))) for axis in (1, other))

    def compare() -> tuple[Node, Node]:
        """New nodes each time, since two kernels must not share any."""
        own, others = (
            read_windows(builder, offsets, [r], extents, -1) for r in (own_row, other_row)
        )
        return own, builder.node("veq", PRED, own, others)

    _, is_same = compare()
    identity = identity_of(step.op, step.dtype)
    position = [other_row, *map(Affine.axis, range(2, other))]
    update = builder.convert(read_windows(builder, updates, position, extents, 0), step.dtype)
    share = builder.node(
        "vselect", step.dtype, is_same, update, builder.splat(identity, step.dtype)
    )
    total = builder.convert(reduce_over(builder, step.op, share, step.dtype, [other]), step.dtype)
    totals = builder.compute(total, extents, other)

    offset, is_same = compare()
    number, other_number = (builder.read(View.counting(I32, (group,)), [a]) for a in (1, other))
    rival = builder.node("vselect", I32, is_same, other_number, number)
    is_first = builder.node("veq", PRED, reduce_over(builder, "vmin", rival, I32, [other]), number)
    kept = builder.node("vselect", offset.dtype, is_first, offset, builder.splat(-1, offset.dtype))
    return rows._replace(updates=[totals], offsets=builder.compute(kept, extents, 2))
