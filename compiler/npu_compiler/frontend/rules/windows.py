"""Sliding windows: cumulative ones, long ones, those with any region, and their gradient."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import integers_of, padding_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.regions import ScalarFunction
from npu_compiler.frontend.rules.reduction import inputs_and_inits
from npu_compiler.frontend.rules.table import decomposes, shape_of
from npu_compiler.mlir import dtype_of, ir

# A scan folds blocks of this length directly, at a cost that is quadratic in it.
_SCAN_BLOCK = 16
# Doubling makes a pass through HBM for each step. One costs about as much as this many taps.
_TAPS_PER_PASS = 16
# Up to this many overlapping windows are written out, and so fuse. More make a loop.
_MAX_UNROLLED_WINDOWS = 9


class _Window(NamedTuple):
    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    gaps: list[int]  # Between the elements of the input.
    lows: list[int]
    highs: list[int]

    @staticmethod
    def of(op: ir.Operation, rank: int) -> _Window:
        names = "window_dimensions", "window_strides", "window_dilations", "base_dilations"
        sizes, strides, dilations, base = (integers_of(op, name, [1] * rank) for name in names)
        return _Window(sizes, strides, dilations, [n - 1 for n in base], *padding_of(op, rank))

    def pad(self, x: Tensor, fill: Tensor | float) -> Tensor:
        return b.pad(x, fill, self.lows, self.highs, self.gaps)

    def scanned_axis(self, shape: b.Shape) -> int | None:
        """The axis along which each window takes in all that precedes, or all that follows."""
        axes = [axis for axis, size in enumerate(self.sizes) if size > 1]
        if len(axes) != 1 or any(self.gaps) or {*self.strides, *self.dilations} != {1}:
            return None
        (axis,) = axes
        none = [0] * len(shape)
        reach = [*none[:axis], shape[axis] - 1, *none[axis + 1 :]]
        is_one_sided = (self.lows, self.highs) in ((reach, none), (none, reach))
        return axis if is_one_sided and self.sizes[axis] == shape[axis] else None

    def is_short(self) -> bool:
        """Whether folding every tap of every window is cheaper than doubling."""
        passes = sum(size.bit_length() for size in self.sizes if size > 1)
        return math.prod(self.sizes) <= math.prod(self.strides) * max(passes, 1) * _TAPS_PER_PASS


@decomposes("reduce_window")
def reduce_window(op: ir.Operation, *operands: Tensor) -> list[Tensor] | None:
    step, first, shape = ScalarFunction.of(op), operands[0], shape_of(op)
    window, fold = _Window.of(op, first.rank), step.fold()
    axis = window.scanned_axis(first.shape)
    is_direct = window.is_short() if axis is None else first.shape[axis] <= 2 * _SCAN_BLOCK
    if fold and not first.is_complex and is_direct:
        return None
    inputs, inits = inputs_and_inits(op, operands)
    if fold == "add" and first.is_complex:
        (z,), (init,) = inputs, inits
        return [b.make_complex(_sum(op, z.real, init.real), _sum(op, z.imag, init.imag))]
    if not fold or first.is_complex:
        padded = [window.pad(x, init) for x, init in zip(inputs, inits, strict=True)]
        return step(*inits, *_slide(step, padded, window, shape))

    x, init = b.widen(inputs[0]), b.widen(inits[0])
    if axis is None:
        padded = [window.pad(x, b.identity(fold, x.dtype))]
        (folded,) = _slide(lambda p, q: [b.apply(fold, p, q)], padded, window, shape)
    elif window.lows[axis]:
        folded = _scan(fold, x, axis)
    else:
        folded = _scan(fold, x.reverse(axis), axis).reverse(axis)
    if init.known() != b.identity(fold, x.dtype):
        folded = b.apply(fold, init, folded)
    return [folded.astype(inputs[0].dtype)]


def _sum(op: ir.Operation, x: Tensor, init: Tensor) -> Tensor:
    """The op's windows, summing x instead."""
    result_type = b.tensor_type(shape_of(op), x.dtype)
    copy = b.create(op.name, [x, init], [result_type], 1, **b.attributes_of(op))
    b.fill_region(copy.regions[0], [init.value.type] * 2, lambda p, q: [p + q])
    return Tensor.of(copy.result)


def _scan(fold: str, x: Tensor, axis: int) -> Tensor:
    """Scan within blocks, scan the blocks' totals, and fold those in: linear work."""
    length, neutral = x.shape[axis], b.identity(fold, x.dtype)
    if length <= 2 * _SCAN_BLOCK:
        return b.running(fold, x, axis)
    count = -(-length // _SCAN_BLOCK)
    padded = b.pad_axis(x, neutral, axis, 0, count * _SCAN_BLOCK - length)
    blocks = padded.reshape(*b.with_extent(x.shape, axis, count, _SCAN_BLOCK))
    within = b.running(fold, blocks, axis + 1)
    totals = within.slice(axis + 1, _SCAN_BLOCK - 1).reshape(*b.with_extent(x.shape, axis, count))
    before = b.pad_axis(_scan(fold, totals, axis), neutral, axis, 1, -1)
    spread = before.broadcast(blocks.shape, [i for i in range(blocks.rank) if i != axis + 1])
    return b.apply(fold, spread, within).reshape(*padded.shape).slice(axis, 0, length)


def _slide(
    step: b.RegionBuilder, padded: Sequence[Tensor], window: _Window, shape: b.Shape
) -> Sequence[Tensor]:
    """Fold each window, an axis at a time. Starting from the last keeps row-major order."""
    for axis in reversed(range(len(shape))):
        padded = _slide_along(step, padded, window, axis, shape[axis])
    return padded


def _slide_along(
    step: b.RegionBuilder, runs: Sequence[Tensor], window: _Window, axis: int, count: int
) -> Sequence[Tensor]:
    """Each of `runs` is the fold of `span` elements. Doubling them takes log(size) steps."""
    stride, span, remaining = window.strides[axis], window.dilations[axis], window.sizes[axis]
    start = 0
    total: Sequence[Tensor] = []
    while remaining:
        if remaining % 2 or remaining == 2:
            part = [x.slice(axis, start, start + (count - 1) * stride + 1, stride) for x in runs]
            total = step(*total, *part) if total else part
            start, remaining = start + span, remaining - 1
        else:
            earlier, later = (
                [x.slice(axis, *ends) for x in runs] for ends in ((0, -span), (span,))
            )
            runs, span, remaining = step(*earlier, *later), 2 * span, remaining // 2
    return total


@decomposes("select_and_scatter")
def select_and_scatter(op: ir.Operation, x: Tensor, source: Tensor, init: Tensor) -> Tensor:
    """Find the position that each window selects. Then each position collects from its windows."""
    window, init = _Window.of(op, x.rank), init.astype(dtype_of(op.result.type))
    if not source.size:
        return init.broadcast(x.shape)
    prefers = ScalarFunction.of(op, 0)

    def select(value: Tensor, at: Tensor, other: Tensor, other_at: Tensor) -> list[Tensor]:
        (stays,) = prefers(value, other)
        if any(window.lows) or any(window.highs):  # Padding, at -1, is never selected.
            stays = (other_at < 0) | (stays & (at >= 0))
        return [b.where(stays, value, other), b.where(stays, at, other_at)]

    positions = b.positions(x.shape)
    padded = [window.pad(x, 0), window.pad(positions, -1)]
    _, selected = _slide(select, padded, window, source.shape)
    return _collect(ScalarFunction.of(op, 1), positions, selected, source, init, window)


def _collect(
    step: b.RegionBuilder,
    positions: Tensor,
    selected: Tensor,
    source: Tensor,
    init: Tensor,
    window: _Window,
) -> Tensor:
    """Cut the padded input into cells of one stride. Cell c lies in windows c - reach + 1 to c."""
    reach = [-(-size // stride) for size, stride in zip(window.sizes, window.strides, strict=True)]
    margins = [windows - 1 for windows in reach]
    cells = tuple(count + margin for count, margin in zip(source.shape, margins, strict=True))
    covered = [count * stride for count, stride in zip(cells, window.strides, strict=True)]
    highs = [n - low - m for n, low, m in zip(covered, window.lows, positions.shape, strict=True)]
    split: list[int] = []
    cell_axes = []
    for count, stride in zip(cells, window.strides, strict=True):
        cell_axes.append(len(split))
        split += [count, stride] if stride > 1 else [count]
    here = b.pad(positions, -2, window.lows, highs).reshape(*split)
    offers = [b.pad(selected, -1, margins, margins), b.pad(source, 0, margins, margins)]

    def accept(total: Tensor, shifted: Sequence[Tensor]) -> Tensor:
        target, value = (x.broadcast(split, cell_axes) for x in shifted)
        return b.where(target.eq(here), step(total, value)[0], total)

    def accept_nth(n: Tensor, total: Tensor) -> list[Tensor]:
        starts = {i: n / math.prod(reach[i + 1 :]) % reach[i] for i in range(len(reach))}
        return [accept(total, [b.dynamic_slice(x, starts, cells) for x in offers])]

    total = init.broadcast(split)
    if math.prod(reach) > _MAX_UNROLLED_WINDOWS:
        (total,) = b.repeat(math.prod(reach), accept_nth, [total])
    else:
        for starts in itertools.product(*map(range, reach)):
            key = tuple(slice(start, start + n) for start, n in zip(starts, cells, strict=True))
            total = accept(total, [x[key] for x in offers])
    return b.pad(total.reshape(*covered), init, [-n for n in window.lows], [-n for n in highs])
