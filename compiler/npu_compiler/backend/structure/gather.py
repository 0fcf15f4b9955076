"""Gather: the vector engine turns indices into offsets for indexed DMA."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.bits import integer_range, wrap
from npu_compiler.backend.dialect.kernel import LOAD, Node
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View, index_type
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import DType


def index_columns(indices: View, vector_dim: int) -> list[View]:
    """One view for each component of the index vectors."""
    if vector_dim == len(indices.shape):
        return [indices]
    return [indices.pick(vector_dim, k) for k in range(indices.shape[vector_dim])]


def walk_of(
    x: View,
    shape: Sequence[int],
    window_axes: Sequence[int],
    collapsed: Sequence[int],
    batching: dict[int, int],
) -> View:
    """x as a gather's result walks it, before the indices are added."""
    sliced = [dim for dim in range(len(x.shape)) if dim not in collapsed and dim not in batching]
    strides = [0] * len(shape)
    for dim, axis in (*zip(sliced, window_axes), *batching.items()):
        strides[axis] = x.strides[dim]
    return x._replace(shape=tuple(shape), strides=tuple(strides))


def batching_axes(
    operand_dims: Sequence[int], index_dims: Sequence[int], vector_dim: int, axes: Sequence[int]
) -> dict[int, int]:
    """Map each batching dimension of the operand to the axis that walks it."""
    return {dim: axes[d - 1 if d > vector_dim else d] for dim, d in zip(operand_dims, index_dims)}


def offset_type(tensor: Tensor) -> DType:
    return index_type(max(tensor.bytes, tensor.size))


def clamp_index(builder: Builder, index: Node, limit: int) -> Node:
    low, high = integer_range(index.dtype)
    if low < 0:
        index = builder.node("vmax", index.dtype, index, builder.splat(0, index.dtype))
    bound = builder.splat(wrap(min(limit, high), index.dtype), index.dtype)
    return builder.node("vmin", index.dtype, index, bound)


def offset_of(
    builder: Builder, starts: Sequence[Node], strides: Sequence[int], dtype: DType
) -> Node:
    terms = []
    for start, stride in zip(starts, strides):
        term = builder.convert(start, dtype)
        if stride != 1:
            term = builder.node("vmul", dtype, term, builder.splat(stride, dtype))
        terms.append(term)
    if not terms:
        return builder.splat(0, dtype)
    return reduce(lambda a, b: builder.node("vadd", dtype, a, b), terms)


def _in_rows(
    lowering: Lowering, x: View, indexed: Sequence[int], sizes: Sequence[int], elements: int
) -> View:
    """x, or a copy with its indexed dimensions outermost, if that saves more than it costs.

    Picking columns of a matrix would otherwise pay a whole burst for each element.
    """
    order = [*indexed, *(dim for dim in range(len(x.shape)) if dim not in indexed)]
    packed = x._replace(strides=tuple(_strides_in(order, x.shape)))
    burst, width = lowering.target.hbm.burst_bytes, x.dtype.bytes

    def traffic(view: View) -> float:
        run = 1
        for stride, size in sorted(zip(map(abs, view.strides), sizes)):
            if stride == run:
                run *= size
        return elements / run * math.ceil(run * width / burst) * burst

    # The copy is a kernel more, which waits for HBM twice.
    waits = 4 * lowering.target.hbm.latency_cycles * lowering.target.hbm_rate
    if not lowering.is_tiled or traffic(x) <= traffic(packed) + 4 * x.size * width + waits:
        return x
    return lowering.dense(x.transpose(order)).transpose([*map(order.index, range(len(order)))])


def _strides_in(order: Sequence[int], shape: Sequence[int]) -> list[int]:
    """The strides of an array whose dimensions lie in this order, outermost first."""
    strides = row_major_strides([shape[dim] for dim in order])
    return [strides[order.index(dim)] for dim in range(len(shape))]


@lowers("gather")
def gather(lowering: Lowering, op: ir.Operation, x: View, indices: View) -> View:
    shape = lowering.type_of(op.result)[1]
    if x.is_splat:
        return x._replace(shape=shape, strides=(0,) * len(shape))
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    # A collapsed dimension may have a size of 0, and still gives an element.
    sizes = [max(size, 1) for size in integers(op, "slice_sizes")]
    vector_dim = numbers.index_vector_dim
    index_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    batching = batching_axes(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, vector_dim, index_axes
    )
    dtype = x.dtype
    if narrower := lowering.narrower_of(x.base, dtype):
        # Fetch the narrow elements, and widen those.
        x = x._replace(base=narrower.tensor, dtype=narrower.dtype)
    x = _in_rows(lowering, lowering.in_hbm(x), numbers.start_index_map, sizes, math.prod(shape))
    assert isinstance(x.base, Tensor)
    starts = [
        clamp_index(lowering, lowering.read(column, index_axes), x.shape[dim] - sizes[dim])
        for column, dim in zip(index_columns(indices, vector_dim), numbers.start_index_map)
    ]
    strides = [x.strides[dim] for dim in numbers.start_index_map]
    offset = offset_of(lowering, starts, strides, offset_type(x.base))
    walk = walk_of(x, shape, numbers.offset_dims, numbers.collapsed_slice_dims, batching)
    value = Node(LOAD, x.dtype, (offset,), lowering.source, x.base, walk.access())
    rows = lowering.compute(value, shape)
    return rows if rows.dtype is dtype else lowering.map("vconvert", dtype, rows)
