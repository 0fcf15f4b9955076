"""Ops that only move data. Most are views, and cost nothing until a kernel reads them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.bits import integer_range
from npu_compiler.backend.dialect.graph import Keep
from npu_compiler.backend.dialect.kernel import LOAD, Access, Kernel, Node, Window
from npu_compiler.backend.dialect.values import Integer, Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import COUNTER, View
from npu_compiler.mlir import KEEP, ir
from npu_visa.dtypes import I32, PRED, U64
from npu_visa.isa import MAX_RANK

# A concatenation of at most this many parts may be an expression, which its users can fuse.
_MOST_SELECTED_PARTS = 4


@lowers("broadcast_in_dim")
def broadcast_in_dim(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return x.broadcast(lowering.type_of(op.result)[1], integers(op, "broadcast_dimensions"))


@lowers("reshape")
def reshape(lowering: Lowering, op: ir.Operation, x: View) -> View:
    shape = lowering.type_of(op.result)[1]
    return x.reshape(shape) or lowering.dense(x, shape)


@lowers("transpose")
def transpose(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return x.transpose(integers(op, "permutation"))


@lowers("reverse")
def reverse(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return x.reverse(integers(op, "dimensions"))


@lowers("slice")
def static_slice(lowering: Lowering, op: ir.Operation, x: View) -> View:
    shape = lowering.type_of(op.result)[1]
    return x.slice(integers(op, "start_indices"), shape, integers(op, "strides"))


@lowers("optimization_barrier", effectful=True)
def optimization_barrier(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    if KEEP in op.attributes:
        for view in operands:
            lowering.append(Keep(lowering.materialize(view), lowering.source))
    return list(operands)


@lowers("dynamic_slice")
def dynamic_slice(lowering: Lowering, op: ir.Operation, x: View, *starts: View) -> View:
    shape = lowering.type_of(op.result)[1]
    return x.slice(_clamped_starts(lowering, starts, x.shape, shape), shape)


@lowers("dynamic_update_slice")
def dynamic_update_slice(
    lowering: Lowering, op: ir.Operation, x: View, part: View, *starts: View
) -> View:
    if part.size in (0, x.size):
        return part if part.size else x
    prior = lowering.materialize(x)
    if part.base is prior:
        # Staging the part is cheaper than losing the right to update in place.
        part = View.of(lowering.copy(part))
    offsets = _clamped_starts(lowering, starts, x.shape, part.shape)
    return View.of(_update(lowering, prior, x.shape, part, offsets))


def _clamped_starts(
    builder: Builder, starts: Sequence[View], outer: Sequence[int], inner: Sequence[int]
) -> list[Integer]:
    def clamp(start: View, limit: int) -> Integer:
        value = builder.scalar(start)
        if start.dtype is U64:  # Its upper half looks negative in a register.
            value = builder.arithmetic("select", builder.arithmetic("slt", value, 0), limit, value)
        elif integer_range(start.dtype)[0] < 0:
            value = builder.arithmetic("max", value, 0)
        return builder.arithmetic("min", value, limit)

    return [clamp(start, a - b) if a > b else 0 for start, a, b in zip(starts, outer, inner)]


def _update(
    builder: Builder,
    prior: Tensor | None,
    shape: tuple[int, ...],
    part: View,
    starts: Sequence[Integer],
    steps: Sequence[int] | None = None,
) -> Tensor:
    result = Tensor(part.dtype, shape)
    store = builder.store(builder.read(part), View.of(result).slice(starts, part.shape, steps))
    builder.append(Kernel(list(part.shape), [store], {result: prior}))
    return result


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
    x = builder.in_hbm(x)
    assert isinstance(x.base, Tensor)
    windows: list[Window] = []
    offset, terms = x.offset, []
    for index, (low, high), stride, size in zip(indices, bounds, x.strides, x.shape):
        if low < 0 or high >= size or _overlaps_itself(index, extents):
            windows.append(Window(index, stride, size))
        else:
            offset += index.offset * stride
            terms += [(axis, step * stride) for axis, step in index.terms]
    access = Access(Affine.of(offset, terms), tuple(windows), x.shifts)
    return Node(LOAD, x.dtype, (), builder.source, x.base, access, fill if windows else 0)


def _overlaps_itself(index: Affine, extents: Sequence[int]) -> bool:
    low, high = index.bounds(extents)
    points = 1
    for axis, _ in index.terms:
        points *= extents[axis]
    return points > high - low + 1


def _read_padded(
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
        return builder.compute(_read_padded(builder, part, starts, shape, fill.base), shape)
    return View.of(_update(builder, builder.copy(background), tuple(shape), part, starts, steps))


@lowers("pad")
def pad(lowering: Lowering, op: ir.Operation, x: View, fill: View) -> View:
    steps = [gap + 1 for gap in integers(op, "interior_padding")]
    shape = lowering.type_of(op.result)[1]
    return spread(lowering, x, fill, integers(op, "edge_padding_low"), steps, shape)


@lowers("concatenate")
def concatenate(lowering: Lowering, op: ir.Operation, *operands: View) -> View:
    dim, shape = op.attributes["dimension"].value, lowering.type_of(op.result)[1]
    parts = [part for part in operands if part.size]
    if len(parts) == 1:
        return parts[0]
    offsets = accumulate((part.shape[dim] for part in parts), initial=0)
    corners = [[offset if d == dim else 0 for d in range(len(shape))] for offset in offsets]
    largest = max(parts, key=lambda part: part.size)
    if len(parts) <= _MOST_SELECTED_PARTS and largest.base in lowering.graph.arguments:
        # No producer could write this part into place, so let the users read it where it lies.
        position = lowering.read(View(COUNTER, I32, (shape[dim],), (1,)), [dim])
        value = _read_padded(lowering, parts[0], corners[0], shape, 0)
        for part, corner in zip(parts[1:], corners[1:]):
            is_before = lowering.node("vlt", PRED, position, lowering.splat(corner[dim], I32))
            later = _read_padded(lowering, part, corner, shape, 0)
            value = lowering.node("vselect", part.dtype, is_before, value, later)
        return lowering.compute(value, shape)
    result = None
    for part, corner in zip(parts, corners):
        result = _update(lowering, result, shape, part, corner)
    assert result is not None
    return View.of(result)
