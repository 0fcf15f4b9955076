"""Loops, reductions and products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from npu_compiler.frontend.builder.arithmetic import limits
from npu_compiler.frontend.builder.movement import with_extent
from npu_compiler.frontend.builder.tensor import Tensor, apply, create, emit, scalar, tensor_type
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import DType

# From the arguments of a region to its results.
RegionBuilder = Callable[..., Sequence[Tensor]]


def fill_region(region: ir.Region, argument_types: Sequence[ir.Type], body: RegionBuilder) -> None:
    block = region.blocks.append(*argument_types)
    with ir.InsertionPoint(block):
        create("return", body(*map(Tensor.of, block.arguments)), [])


def while_loop(
    test: Callable[..., Tensor], body: RegionBuilder, initial: Sequence[Tensor]
) -> list[Tensor]:
    types = [x.value.type for x in initial]
    loop = create("while", initial, types, 2)
    fill_region(loop.regions[0], types, lambda *carried: [test(*carried)])
    fill_region(loop.regions[1], types, body)
    return [Tensor.of(result) for result in loop.results]


def repeat(count: int, body: RegionBuilder, initial: Sequence[Tensor]) -> list[Tensor]:
    """`carried = body(i, *carried)` for each i in range(count)."""
    if count <= 1:
        return list(body(scalar(0), *initial) if count else initial)
    return while_loop(
        lambda i, *_: i < count,
        lambda i, *carried: [i + 1, *body(i, *carried)],
        [scalar(0), *initial],
    )[1:]


def identity(fold: str, dtype: DType) -> float:
    """What one of the core's folds, such as "maximum", leaves every element unchanged by."""
    if fold in ("maximum", "minimum"):
        return limits(dtype)[fold == "minimum"]
    return {"multiply": 1, "and": -1}.get(fold, 0)


def folding(
    name: str, fold: str, x: Tensor, init: Tensor | None, shape: Sequence[int], **attributes: object
) -> Tensor:
    """A `reduce` or a `reduce_window`, whose region is one of the core's folds."""
    init = init or scalar(identity(fold, x.dtype), x.dtype)
    op = create(name, [x, init], [tensor_type(shape, x.dtype)], 1, **attributes)
    fill_region(op.regions[0], [init.value.type] * 2, lambda a, b: [apply(fold, a, b)])
    return Tensor.of(op.result)


def reduce(
    fold: str, x: Tensor, axes: Iterable[int], init: Tensor | None = None, keep: bool = False
) -> Tensor:
    """With `keep`, the folded axes stay, with extent 1."""
    folded = sorted(axis % x.rank for axis in axes)
    shape = [extent for axis, extent in enumerate(x.shape) if axis not in folded]
    result = folding("reduce", fold, x, init, shape, dimensions=folded)
    if keep:
        return result.reshape(*(1 if axis in folded else n for axis, n in enumerate(x.shape)))
    return result


def running(fold: str, x: Tensor, axis: int) -> Tensor:
    """Fold each element with all before it. The work is quadratic in the axis's extent."""
    padding = np.zeros((x.rank, 2), np.int64)
    padding[axis, 0] = x.shape[axis] - 1
    return folding(
        "reduce_window",
        fold,
        x,
        None,
        x.shape,
        window_dimensions=with_extent((1,) * x.rank, axis, x.shape[axis]),
        padding=ir.DenseElementsAttr.get(padding),
    )


def matmul(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The leading axes of lhs are a batch. rhs has the same batch, or none."""
    batch = list(range(rhs.rank - 2))
    numbers = stablehlo.DotDimensionNumbers.get(batch, batch, [lhs.rank - 1], [rhs.rank - 2])
    shape = (*lhs.shape[:-1], rhs.shape[-1])
    return emit("dot_general", [lhs, rhs], shape, dot_dimension_numbers=numbers)


def adjoint(matrices: Tensor) -> Tensor:
    return matrices.move_axis(-1, -2).conj()
