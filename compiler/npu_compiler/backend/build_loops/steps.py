"""The tile instruction for each step of a loop nest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.dialect.affine import Affine, row_major_strides
from npu_compiler.backend.dialect.kernel import (
    IOTA,
    LOAD,
    MATMUL,
    STORE,
    Node,
    Window,
    product_axes,
)
from npu_compiler.backend.dialect.partition import local_access
from npu_compiler.backend.dialect.schedule import Cut, Schedule
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef, TileArgument
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.nest.buffers import assign_buffers
from npu_compiler.backend.nest.loops import Layout, Loop, Step
from npu_compiler.backend.rates import prefers_swapped
from npu_visa.dtypes import DType
from npu_visa.isa import MULTICASTS


class MulticastGroup(NamedTuple):
    """The cores along a cut that are at work on this trip."""

    cut: Cut
    # A multicast's last operands.
    members: tuple[Integer, ...]


@dataclass(frozen=True, slots=True)
class Position:
    """Where the loops stand: each axis's tile and its size."""

    indices: list[Integer]
    sizes: list[Integer]
    groups: Sequence[MulticastGroup] = ()


class StepLowering:
    def __init__(
        self, code: CodeBuilder, nest: Loop, extents: list[int], schedule: Schedule
    ) -> None:
        self._code, self._extents, self._tiles = code, extents, schedule.tiles
        self._strides: dict[Layout, tuple[dict[Affine, int], dict[int, int]]] = {}
        assigned = assign_buffers(nest)
        slots = dict(zip(dict.fromkeys(assigned.values()), schedule.predicted.slots, strict=True))
        allocated = {}
        for buffer, count in slots.items():
            step = buffer.first_writer
            size = math.prod(map(self._full_span, step.layout)) * step.node.dtype.bytes
            allocated[buffer] = code.allocate(size, count)
        self._buffers = {step: allocated[buffer] for step, buffer in assigned.items()}
        self._rotating = {step for step, buffer in assigned.items() if slots[buffer] > 1}

    def advance(self, step: Step) -> None:
        """Let the step's next value go in another slot, if its buffer has several."""
        if step in self._rotating:
            self._code.advance(self._buffers[step])

    def issue(self, step: Step, here: Position, accumulate: Integer = 0) -> None:
        node = step.node
        self._code.source = node.source
        if node.tensor.in_sram:
            if step.view is not node:
                self._unpack(step, here)
        elif node.op == LOAD and not node.args:
            self._load(step, here)
        elif node.op in (LOAD, STORE):
            self._transfer(step, here)
        elif node.op == MATMUL:
            self._product(step, here, accumulate)
        elif node.op == IOTA:
            self._iota(step, here)
        elif node.folded:
            dims = self._dims(sorted(step.free | node.folded))
            self._code.issue(node.op, *self._arguments(step, dims, here), accumulate)
        else:
            dims = [dim for dim in step.layout if self._full_span(dim) > 1]
            self._code.issue(node.op, *self._arguments(step, dims, here))

    def fill(self, step: Step, bits: int, here: Position) -> None:
        dtype = step.node.dtype
        tile = self._in_sram(step, dtype, self._dims(sorted(step.free)), here)
        self._code.issue("vmov", tile, Broadcast(dtype, bits))

    def _dims(self, axes: Iterable[int]) -> list[Affine]:
        return [Affine.axis(axis) for axis in axes if self._tiles[axis] > 1]

    def _full_span(self, dim: Affine) -> int:
        return 1 + sum(scale * (self._tiles[axis] - 1) for axis, scale in dim.terms)

    def _spans(self, dims: Iterable[Affine], here: Position) -> tuple[Integer, ...]:
        spans = []
        for dim in dims:
            if len(dim.terms) == 1 and dim.terms[0][1] == 1:
                spans.append(here.sizes[dim.terms[0][0]])
            else:
                terms = [(here.sizes[axis], scale) for axis, scale in dim.terms]
                spans.append(self._code.sum(1 - sum(scale for _, scale in terms), terms))
        return tuple(spans)

    def _in_sram(
        self, step: Step, dtype: DType, dims: Sequence[Affine], here: Position, own: bool = False
    ) -> MemRef:
        """The step's tile, walked by single axes or, if `own`, by dimensions of its layout."""
        if step.view:
            steps = dict(local_access(step.view).flat.terms)
            strides = tuple([steps.get(dim.terms[0][0], 0) if dim.terms else 0 for dim in dims])
            return self._resident(step.view, self._spans(dims, here), strides, here)._replace(
                dtype=dtype
            )
        if step.layout not in self._strides:
            pitches = row_major_strides([self._full_span(dim) for dim in step.layout])
            by_axis: dict[int, int] = {}
            for dim, pitch in zip(step.layout, pitches):
                for axis, scale in dim.terms:
                    by_axis[axis] = by_axis.get(axis, 0) + scale * pitch
            self._strides[step.layout] = dict(zip(step.layout, pitches)), by_axis
        by_dim, by_axis = self._strides[step.layout]
        if own:
            strides = tuple([by_dim.get(dim, 0) for dim in dims])
        else:
            strides = tuple([by_axis.get(dim.terms[0][0], 0) for dim in dims])
        return MemRef(dtype, self._buffers[step], None, 0, self._spans(dims, here), strides)

    def _arguments(
        self, step: Step, dims: Sequence[Affine], here: Position
    ) -> list[MemRef | Broadcast]:
        """The result, if it is a tile, and then the operands."""
        node = step.node
        arguments: list[MemRef | Broadcast] = []
        # A map of one tile keeps that tile's layout, and walks it whole.
        is_map = not node.folded and node.op not in (LOAD, STORE)
        own = is_map and all(operand.layout == step.layout for operand in step.inputs)
        if node.op != STORE:
            arguments.append(self._in_sram(step, node.dtype, dims, here, own))
        for arg, operand in zip(node.args, step.operands):
            if isinstance(operand, Step):
                arguments.append(self._in_sram(operand, arg.dtype, dims, here, own))
            else:
                arguments.append(Broadcast(arg.dtype, self._code.value(operand.bits)))
        return arguments

    def _terms(self, index: Affine, here: Position, unit: int = 1) -> list[tuple[Integer, int]]:
        """What the tile's corner adds to an index."""
        return [(here.indices[axis], self._tiles[axis] * step * unit) for axis, step in index.terms]

    def _in_hbm(
        self, node: Node, extents: tuple[Integer, ...], strides: tuple[int, ...], here: Position
    ) -> MemRef:
        access, width = node.access, node.dtype.bytes
        terms = self._code.shifts(access, width) + self._terms(access.flat, here, width)
        address = self._code.linear(access.flat.offset * width, terms)
        return MemRef(node.dtype, node.tensor, *address, extents, strides)

    def _resident(
        self,
        node: Node,
        extents: tuple[Integer, ...],
        strides: tuple[int, ...],
        here: Position,
        skipped: Sequence[tuple[Integer, int]] = (),
    ) -> MemRef:
        """A tile of a resident tensor, within this core's part of it."""
        assert node.tensor.in_sram is not None
        access, width, partition = local_access(node), node.dtype.bytes, node.tensor.in_sram[0]
        terms = [*self._code.shifts(access), *self._terms(access.flat, here), *skipped]
        if partition.is_exclusive:
            terms.append((self._code.core, -partition.block))
        factors: dict[Integer, int] = {}
        for value, factor in terms:
            factors[value] = factors.get(value, 0) + factor * width
        address = self._code.linear(access.flat.offset * width, factors.items())
        return MemRef(node.dtype, self._code.residents[node.tensor], *address, extents, strides)

    def _unpack(self, step: Step, here: Position) -> None:
        """Copy a tile of a resident tensor, as `loadpad` would from HBM."""
        code, node, access = self._code, step.node, local_access(step.node)
        windows = {Affine(0, window.position.terms): window for window in access.windows}
        dims = [dim for dim in step.layout if dim in windows or self._full_span(dim) > 1]
        tile = self._in_sram(step, node.dtype, dims, here, own=True)
        if any(not _lies_inside(window, self._extents) for window in access.windows):
            code.issue("vmov", tile, Broadcast(node.dtype, code.value(node.bits)))
        extents, read, written = [*tile.extents], [], []
        for window in access.windows:
            origin = code.sum(window.position.offset, self._terms(window.position, here))
            start = code.compute("max", origin, 0)
            read.append((start, window.stride))
            if (dim := Affine(0, window.position.terms)).terms:
                at = dims.index(dim)
                end = code.compute("min", code.compute("add", origin, extents[at]), window.size)
                extents[at] = code.compute("max", code.compute("sub", end, start), 0)
                stride = tile.strides[at]
                assert isinstance(stride, int)
                written.append((code.compute("sub", start, origin), stride))
            elif not 0 <= window.position.offset < window.size:
                return
        if 0 in extents:
            return
        steps = {Affine.axis(axis): stride for axis, stride in access.flat.terms}
        strides = tuple([windows[dim].stride if dim in windows else steps[dim] for dim in dims])
        moves = [(count, stride * node.dtype.bytes) for count, stride in written]
        shift, offset = code.linear(tile.offset, [(tile.shift or 0, 1), *moves])
        inside = tile._replace(shift=shift, offset=offset, extents=tuple(extents))
        code.issue("vmov", inside, self._resident(node, inside.extents, strides, here, read))

    def _load(self, step: Step, here: Position) -> None:
        node = step.node
        # DMA runs in HBM's order, so that it makes whole bursts.
        walks = [
            (stride, Affine.axis(axis), None)
            for axis, stride in node.access.flat.terms
            if self._tiles[axis] > 1
        ]
        windows = [(w.stride, Affine(0, w.position.terms), w) for w in node.access.windows]
        ordered = sorted([*walks, *windows], key=lambda walk: -abs(walk[0]))
        tile = self._in_sram(step, node.dtype, [dim for _, dim, _ in ordered], here, own=True)
        extents = tuple([w.size if w else span for (_, _, w), span in zip(ordered, tile.extents)])
        source = self._in_hbm(node, extents, tuple([walk[0] for walk in ordered]), here)
        if not windows:
            self._issue_load("load", node, here, tile, source)
            return
        origin = tuple(
            self._code.sum(w.position.offset, self._terms(w.position, here)) if w else 0
            for _, _, w in ordered
        )
        fill = Broadcast(node.dtype, self._code.value(node.bits))
        self._issue_load("loadpad", node, here, tile, source, origin, fill)

    def _issue_load(self, name: str, node: Node, here: Position, *args: TileArgument) -> None:
        groups = [group for group in here.groups if node.access.axes.isdisjoint(group.cut.axes)]
        if widest := max(groups, key=lambda group: group.cut.ways, default=None):
            self._code.issue(MULTICASTS[name], *args, *widest.members)
        else:
            self._code.issue(name, *args)

    def _transfer(self, step: Step, here: Position) -> None:
        """A store, a gather or a scatter. Axes that only the indices walk go outermost."""
        node = step.node
        steps = dict(node.access.flat.terms)
        dims = self._dims(sorted(step.free, key=lambda a: (a in steps, -abs(steps.get(a, 0)), a)))
        strides = tuple([steps.get(dim.terms[0][0], 0) for dim in dims])
        hbm = self._in_hbm(node, self._spans(dims, here), strides, here)
        first, *others = self._arguments(step, dims, here)
        if node.op == LOAD:
            self._code.issue("gather", first, hbm, *others)
        else:
            self._code.issue("scatter" if others else "store", hbm, first, *others)

    def _iota(self, step: Step, here: Position) -> None:
        access = step.node.access
        dims, steps = self._dims(sorted(step.free)), dict(access.flat.terms)
        terms = self._code.shifts(access) + self._terms(access.flat, here)
        start = self._code.sum(access.flat.offset, terms)
        tile = self._in_sram(step, step.node.dtype, dims, here)
        self._code.issue(IOTA, tile, start, tuple([steps[dim.terms[0][0]] for dim in dims]))

    def _product(self, step: Step, here: Position, accumulate: Integer) -> None:
        node = step.node
        (lhs, lhs_type), (rhs, rhs_type) = zip(step.inputs, (arg.dtype for arg in node.args))
        batch, m, n, k = (
            self._dims(sorted(a)) for a in product_axes(node.folded, lhs.free, rhs.free)
        )
        rows, columns, depth = (math.prod(map(self._full_span, dims)) for dims in (m, n, k))
        if prefers_swapped(self._code.target, (lhs_type, rhs_type), rows, columns, depth):
            lhs, lhs_type, m, rhs, rhs_type, n = rhs, rhs_type, n, lhs, lhs_type, m
        self._code.issue(
            MATMUL,
            self._in_sram(step, node.dtype, batch + m + n, here),
            self._in_sram(lhs, lhs_type, batch + m + k, here),
            self._in_sram(rhs, rhs_type, batch + k + n, here),
            len(batch),
            accumulate,
        )


def _lies_inside(window: Window, extents: Sequence[int]) -> bool:
    low, high = window.position.bounds(extents)
    return low >= 0 and high < window.size
