"""Read an array through padding and sliding windows, or write it into a larger one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import LOAD, Access, Kernel, Node, Window
from npu_compiler.backend.dialect.values import Integer, Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir
from npu_visa.isa import MAX_RANK


def read_windows(
    builder: Builder, x: View, indices: Sequence[Affine], extents: Sequence[int], fill: Integer
) -> Node:
    """x[indices], or `fill` where they lie outside x."""
    indices = [
        Affine(index.offset, tuple([term for term in index.terms if extents[term[0]] > 1]))
        for index in indices
    ]
    bounds = [index.bounds(extents) for index in indices]
    if any(high < 0 or low >= size or not size for (low, high), size in zip(bounds, x.shape)):
        return builder.splat(fill, x.dtype)
    is_window = [
        low < 0 or high >= size or _overlaps_itself(index, extents)
        for index, (low, high), size in zip(indices, bounds, x.shape)
    ]
    if sum(is_window) > MAX_RANK:
        # Each window takes an axis of a DMA. With too many, the padding is written out first.
        lows, shape = [-low for low, _ in bounds], [high - low + 1 for low, high in bounds]
        x = spread(builder, x, View.splat(fill, x.dtype), lows, [1] * len(lows), shape)
        indices = [Affine(index.offset + low, index.terms) for index, low in zip(indices, lows)]
        is_window = [False] * len(indices)
    x = builder.in_hbm(x)
    assert isinstance(x.base, Tensor)
    windows: list[Window] = []
    offset, terms = x.offset, []
    for index, stride, size, slides in zip(indices, x.strides, x.shape, is_window):
        if slides:
            windows.append(Window(index, stride, size))
        else:
            offset += index.offset * stride
            terms += [(axis, step * stride) for axis, step in index.terms]
    access = Access(Affine.of(offset, terms), tuple(windows), x.shifts)
    return Node(LOAD, x.dtype, (), builder.source, x.base, access, fill if windows else 0)


def _overlaps_itself(index: Affine, extents: Sequence[int]) -> bool:
    low, high = index.bounds(extents)
    return math.prod(extents[axis] for axis in index.axes) > high - low + 1


def read_padded(
    builder: Builder, x: View, lows: Sequence[int], shape: Sequence[int], fill: Integer
) -> Node:
    indices = [Affine(-low, ((dim, 1),)) for dim, low in enumerate(lows)]
    return read_windows(builder, x, indices, shape, fill)


def spread(
    builder: Builder,
    x: View,
    fill: View,
    lows: Sequence[int],
    steps: Sequence[int],
    shape: Sequence[int],
) -> View:
    """An array of `fill` with x[i] at lows + i * steps, where that is inside it."""
    firsts = [max(0, -(low // step)) for low, step in zip(lows, steps)]
    ends = [min(n, -((low - m) // step)) for n, m, low, step in zip(x.shape, shape, lows, steps)]
    background = fill.broadcast(shape)
    if any(end <= first for first, end in zip(firsts, ends)):
        return background
    part = x.slice(firsts, [end - first for first, end in zip(firsts, ends)])
    if part.size == background.size:
        return part
    starts = [low + first * step for low, first, step in zip(lows, firsts, steps)]
    is_solid = all(step == 1 or extent == 1 for step, extent in zip(steps, part.shape))
    if isinstance(fill.base, int) and is_solid and len(shape) <= MAX_RANK:
        return builder.compute(read_padded(builder, part, starts, shape, fill.base), shape)
    return View.of(update(builder, builder.copy(background), tuple(shape), part, starts, steps))


def update(
    builder: Builder,
    prior: Tensor | None,
    shape: tuple[int, ...],
    part: View,
    starts: Sequence[Integer],
    steps: Sequence[int] | None = None,
) -> Tensor:
    """A tensor with `part` at starts + i * steps. The rest is as in `prior`, or else unwritten."""
    result = Tensor(part.dtype, shape)
    store = builder.store(builder.read(part), View.of(result).slice(starts, part.shape, steps))
    builder.append(Kernel(list(part.shape), [store], {result: prior}))
    return result


def low_padding(op: ir.Operation, rank: int) -> list[int]:
    if "padding" not in op.attributes or not rank:
        return [0] * rank
    return [int(low) for low, _ in np.array(op.attributes["padding"]).reshape(rank, 2)]


def dilate(builder: Builder, x: View, factors: Sequence[int], fill: int) -> View:
    shape = tuple([max(0, (n - 1) * factor + 1) for n, factor in zip(x.shape, factors)])
    if shape == x.shape:
        return x
    return spread(builder, x, View.splat(fill, x.dtype), [0] * len(shape), factors, shape)
