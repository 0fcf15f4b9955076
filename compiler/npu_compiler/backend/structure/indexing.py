"""Gather and scatter: the vector engine turns indices into offsets for indexed DMA."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from npu_compiler.backend.dialect.bits import integer_range, wrap
from npu_compiler.backend.dialect.kernel import LOAD, NO_AXES, STORE, Kernel, Node, post_order
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.elementwise import lift_region
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import I32, I64, PRED, DType


def _index_columns(indices: View, vector_dim: int) -> list[View]:
    """One view for each component of the index vectors."""
    if vector_dim == len(indices.shape):
        return [indices]
    return [indices.pick(vector_dim, k) for k in range(indices.shape[vector_dim])]


def _walk(
    x: View,
    shape: Sequence[int],
    window_axes: Sequence[int],
    collapsed: Sequence[int],
    batching: dict[int, int],
) -> View:
    """x as the iteration space walks it, before the indices are added."""
    sliced = [dim for dim in range(len(x.shape)) if dim not in collapsed and dim not in batching]
    strides = [0] * len(shape)
    for dim, axis in (*zip(sliced, window_axes), *batching.items()):
        strides[axis] = x.strides[dim]
    return x._replace(shape=tuple(shape), strides=tuple(strides))


def _batching_axes(
    operand_dims: Sequence[int], index_dims: Sequence[int], vector_dim: int, axes: Sequence[int]
) -> dict[int, int]:
    return {dim: axes[d - (d > vector_dim)] for dim, d in zip(operand_dims, index_dims)}


def _offset_type(tensor: Tensor) -> DType:
    return I64 if tensor.bytes >> 31 else I32


def _clamp(builder: Builder, index: Node, limit: int) -> Node:
    low, high = integer_range(index.dtype)
    if low < 0:
        index = builder.node("vmax", index.dtype, index, builder.splat(0, index.dtype))
    bound = builder.splat(wrap(min(limit, high), index.dtype), index.dtype)
    return builder.node("vmin", index.dtype, index, bound)


def _offset(builder: Builder, starts: Sequence[Node], strides: Sequence[int], dtype: DType) -> Node:
    terms = []
    for start, stride in zip(starts, strides):
        term = builder.convert(start, dtype)
        if stride != 1:
            term = builder.node("vmul", dtype, term, builder.splat(stride, dtype))
        terms.append(term)
    if not terms:
        return builder.splat(0, dtype)
    return reduce(lambda a, b: builder.node("vadd", dtype, a, b), terms)


@lowers("gather")
def gather(lowering: Lowering, op: ir.Operation, x: View, indices: View) -> View:
    shape = lowering.type_of(op.result)[1]
    if x.is_splat:
        return x._replace(shape=shape, strides=(0,) * len(shape))
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    sizes, vector_dim = integers(op, "slice_sizes"), numbers.index_vector_dim
    index_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    batching = _batching_axes(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, vector_dim, index_axes
    )
    x = lowering.in_hbm(x)
    assert isinstance(x.base, Tensor)
    starts = [
        _clamp(lowering, lowering.read(column, index_axes), x.shape[dim] - max(sizes[dim], 1))
        for column, dim in zip(_index_columns(indices, vector_dim), numbers.start_index_map)
    ]
    strides = [x.strides[dim] for dim in numbers.start_index_map]
    offset = _offset(lowering, starts, strides, _offset_type(x.base))
    walk = _walk(x, shape, numbers.offset_dims, numbers.collapsed_slice_dims, batching)
    value = Node(LOAD, x.dtype, (offset,), lowering.source, x.base, walk.access())
    return lowering.compute(value, shape)


@lowers("scatter")
def scatter(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape = updates[0].shape
    if 0 in shape:
        return list(inputs)
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    window_axes, vector_dim = numbers.update_window_dims, numbers.index_vector_dim
    index_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    batching = _batching_axes(
        numbers.input_batching_dims, numbers.scatter_indices_batching_dims, vector_dim, index_axes
    )
    block = op.regions[0].blocks[0]
    dtypes = [lowering.type_of(value)[0] for value in op.results]
    priors = [lowering.materialize(_as_type(lowering, x, t)) for x, t in zip(inputs, dtypes)]
    outputs = [Tensor(dtype, inputs[0].shape) for dtype in dtypes]
    whole = View.of(outputs[0])
    access = _walk(whole, shape, window_axes, numbers.inserted_window_dims, batching).access()

    unsliced = {*numbers.inserted_window_dims, *batching}
    sliced = [dim for dim in range(len(whole.shape)) if dim not in unsliced]
    sizes = {dim: shape[axis] for dim, axis in zip(sliced, window_axes)}
    dims = numbers.scattered_dims_to_operand_dims
    columns = [lowering.read(column, index_axes) for column in _index_columns(indices, vector_dim)]
    limits = [whole.shape[dim] - sizes.get(dim, 1) for dim in dims]
    offset = _offset_or_drop(lowering, columns, limits, [whole.strides[d] for d in dims], priors[0])

    zero = lowering.splat(0, offset.dtype)
    inside = lowering.node("vmax", offset.dtype, offset, zero)
    olds = [Node(LOAD, t.dtype, (inside,), lowering.source, t, access) for t in outputs]
    news = [lowering.convert(lowering.read(u), t) for u, t in zip(updates, dtypes)]
    values = lift_region(lowering, block, olds + news)

    serial = NO_AXES
    is_unique = "unique_indices" in op.attributes and op.attributes["unique_indices"].value
    if not is_unique and not set(olds).isdisjoint(post_order(values)):
        serial = frozenset(a for a in index_axes if shape[a] > 1) - set(batching.values())
    # The offsets are stored, so that every index axis is one that the stores run over.
    extents = [extent if axis in index_axes else 1 for axis, extent in enumerate(shape)]
    stored = lowering.read(lowering.compute(offset, extents))
    inside.args = stored, zero
    stores = [
        Node(STORE, tensor.dtype, (value, stored), lowering.source, tensor, access)
        for tensor, value in zip(outputs, values)
    ]
    lowering.append(Kernel(list(shape), stores, dict(zip(outputs, priors)), serial))
    return [View.of(tensor) for tensor in outputs]


def _as_type(builder: Builder, x: View, dtype: DType) -> View:
    return x if x.dtype is dtype else builder.map("vconvert", dtype, x)


def _offset_or_drop(
    builder: Builder, columns: list[Node], limits: list[int], strides: list[int], tensor: Tensor
) -> Node:
    """A window that does not lie wholly inside gets -1, and is dropped whole, as XLA drops it."""
    dtype = _offset_type(tensor)
    starts = [_clamp(builder, column, limit) for column, limit in zip(columns, limits)]
    offset = _offset(builder, starts, strides, dtype)
    for column, start in zip(columns, starts):
        is_inside = builder.node("veq", PRED, column, start)
        offset = builder.node("vselect", dtype, is_inside, offset, builder.splat(-1, dtype))
    return offset
