"""Ops that only move data. Most are views, and cost nothing until a kernel reads them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from npu_compiler.backend.dialect.bits import integer_range
from npu_compiler.backend.dialect.graph import Keep
from npu_compiler.backend.dialect.values import Integer, Register
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.host import materialize_in, update_on_host
from npu_compiler.backend.structure.padding import read_padded, spread, update
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View, index_type
from npu_compiler.mlir import KEEP, ir
from npu_visa.dtypes import PRED, U64

# A concatenation of at most this many parts may be an expression, which its users can fuse.
_MAX_SELECTED_PARTS = 4
# Slices of slices gather registers. Beyond this many, they are added up into one.
_MAX_SHIFTS = 8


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
    if len(x.shifts) > _MAX_SHIFTS and isinstance(shift := lowering.sum(0, x.shifts), Register):
        x = x._replace(shifts=((shift, 1),))
    return x.slice(_clamped_starts(lowering, starts, x.shape, shape), shape)


@lowers("dynamic_update_slice")
def dynamic_update_slice(
    lowering: Lowering, op: ir.Operation, x: View, part: View, *starts: View
) -> View:
    if part.size in (0, x.size):
        return part if part.size else x
    prior = materialize_in(lowering, x, lowering.space_of(op.result))
    if part.base is prior:
        # Staging the part is cheaper than losing the right to update in place.
        part = View.of(lowering.copy(part))
    offsets = _clamped_starts(lowering, starts, x.shape, part.shape)
    write = update_on_host if prior.is_on_host else update
    return View.of(write(lowering, prior, x.shape, part, offsets))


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
    on_host = op.result in lowering.on_host
    is_given = largest.base in lowering.graph.arguments
    if len(parts) <= _MAX_SELECTED_PARTS and is_given and not on_host:
        # No producer could write this part into place, so let the users read it where it lies.
        return _selected(lowering, parts, corners, dim, shape)
    result = None
    for part, corner in zip(parts, corners):
        result = (update_on_host if on_host else update)(lowering, result, shape, part, corner)
    assert result is not None
    return View.of(result)


def _selected(
    builder: Builder, parts: list[View], corners: list[list[int]], dim: int, shape: tuple[int, ...]
) -> View:
    """A concatenation as one expression: each part padded to the whole, and chosen by position."""
    position = builder.read(View.counting(index_type(shape[dim]), (shape[dim],)), [dim])
    value = read_padded(builder, parts[0], corners[0], shape, 0)
    for part, corner in zip(parts[1:], corners[1:]):
        is_before = builder.node("vlt", PRED, position, builder.splat(corner[dim], position.dtype))
        later = read_padded(builder, part, corner, shape, 0)
        value = builder.node("vselect", part.dtype, is_before, value, later)
    return builder.compute(value, shape)
