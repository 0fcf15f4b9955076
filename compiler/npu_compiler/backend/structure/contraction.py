"""Dots, and what convolutions share with them: a product of two loads, summed over some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.canonical import canonicalize
from npu_compiler.backend.dialect.kernel import (
    MATMUL,
    Kernel,
    Node,
    free_axes,
    post_order,
    product_axes,
)
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.prices import prices_of
from npu_compiler.backend.rates import product_cycles
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.narrowing import array_operands
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.split_reduction import split_reduction
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import F32, F64, I32, DType

# The vector engine has the epilogue to run too, so it takes a product only if clearly faster.
_MATRIX_BIAS = 2
# Rates that are within this factor of each other say little, since tiles may suit one engine ill.
_CLOSE = 3


def contract(
    builder: Builder, lhs: Node, rhs: Node, dtype: DType, extents: Sequence[int], rank: int
) -> tuple[Node, list[int]]:
    """The sum of lhs * rhs over all the axes after the first `rank`, and its kernel's extents."""
    lhs, rhs = (
        x if x.dtype.is_float == dtype.is_float else builder.convert(x, dtype) for x in (lhs, rhs)
    )
    folded = frozenset(axis for axis in range(rank, len(extents)) if extents[axis] > 1)
    wide = dtype if dtype.bits >= 32 else F32 if dtype.is_float else I32
    if F64 in (lhs.dtype, rhs.dtype):
        wide = F64
    args = builder.convert(lhs, wide), builder.convert(rhs, wide)
    value = builder.fold("rdot" if folded else "vmul", wide, folded, *args)
    if folded and (narrow := array_operands(builder, lhs, rhs, wide, math.prod(extents[rank:]))):
        product = builder.fold(MATMUL, F32 if narrow[0].dtype.is_float else I32, folded, *narrow)
        if _suits_the_array(builder, product, value, extents, rank):
            value = product
    if _is_hard_to_divide(builder, lhs, rhs, folded, extents):
        value, extents = split_reduction(builder, value, extents, rank)
    return builder.convert(value, dtype), list(extents)


def _sides(lhs: Node, rhs: Node, folded: Axes, extents: Sequence[int]) -> list[int]:
    """The batch, m, n and k of a product."""
    free = free_axes(post_order([lhs, rhs]))
    groups = product_axes(folded, free[lhs], free[rhs])
    return [math.prod(extents[axis] for axis in axes) for axes in groups]


def _is_hard_to_divide(
    builder: Builder, lhs: Node, rhs: Node, folded: Axes, extents: Sequence[int]
) -> bool:
    """Whether cores that divided the result would idle, or all load much of the same."""
    batch, m, n, _ = _sides(lhs, rhs, folded, extents)
    cores, columns = builder.target.cores, builder.target.matrix.columns
    return batch < cores and max(m, n) < cores * max(min(m, n), columns)


def _suits_the_array(
    builder: Builder, product: Node, by_vector: Node, extents: Sequence[int], rank: int
) -> bool:
    """Whether the matrix engine should take the product, and not the vector engine.

    Their rates decide if they are far apart. Otherwise both kernels are priced.
    """
    (lhs, rhs), folded, target = product.args, product.folded, builder.target
    free = free_axes(post_order([lhs, rhs]))
    if not folded <= free[lhs] & free[rhs]:
        return False
    batch, m, n, k = _sides(lhs, rhs, folded, extents)
    bits = max(lhs.dtype.bits, rhs.dtype.bits)
    on_array = batch * product_cycles(target, (lhs.dtype, rhs.dtype), m, n, k)
    conversions = (m + n) * k if bits < 32 else 0
    on_vector = batch * (m * n * k + conversions) / target.vector.lanes
    is_close = on_vector < _CLOSE * on_array and on_array < _CLOSE * on_vector
    if not (is_close and builder.is_tiled) or on_array < target.hbm.latency_cycles:
        return bool(on_array <= _MATRIX_BIAS * on_vector)

    def alone(value: Node) -> Kernel:
        result = View.of(Tensor(value.dtype, tuple(extents[:rank])))
        kernel = Kernel([*extents], [builder.store(value, result, range(rank))]).copy()
        canonicalize(kernel)
        return kernel

    on_array, on_vector = prices_of([alone(product)], [alone(by_vector)], target)
    return on_array <= on_vector


@lowers("dot_general")
def dot_general(lowering: Lowering, op: ir.Operation, lhs: View, rhs: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    if not lhs.size:
        return lowering.zeros(op.result)
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    free = iter(range(len(numbers.lhs_batching_dimensions), len(shape)))

    def read(x: View, batching: list[int], contracting: list[int]) -> Node:
        axes = {dim: axis for axis, dim in enumerate(batching)}
        axes |= {dim: axis for axis, dim in enumerate(contracting, len(shape))}
        return lowering.read(x, [axes[d] if d in axes else next(free) for d in range(len(x.shape))])

    left = read(lhs, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    right = read(rhs, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    extents = [*shape, *(lhs.shape[dim] for dim in numbers.lhs_contracting_dimensions)]
    total, extents = contract(lowering, left, right, dtype, extents, len(shape))
    return lowering.compute(total, extents, len(shape))
