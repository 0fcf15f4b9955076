"""The tile instruction for each step of a loop nest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from npu_compiler.backend.dialect.affine import Affine, row_major_strides
from npu_compiler.backend.dialect.graph import Placement
from npu_compiler.backend.dialect.kernel import (
    IOTA,
    LOAD,
    MATMUL,
    STORE,
    Access,
    Node,
    product_axes,
)
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.rates import prefers_swapped
from npu_compiler.backend.tile.buffers import SramBuffer
from npu_compiler.backend.tile.nest import Layout, Step
from npu_visa.dtypes import DType
from npu_visa.program import Region, Scalar, Splat


@dataclass(frozen=True, slots=True)
class Position:
    """Where the loops stand: each axis's tile and its size, and each rotating buffer's slot."""

    indices: list[Scalar]
    sizes: list[Scalar]
    pointers: dict[SramBuffer, str]


class StepEmitter:
    def __init__(
        self,
        assembly: Assembly,
        tiles: Sequence[int],
        buffers: Mapping[Step, SramBuffer],
        slots: Mapping[SramBuffer, int],
        placements: Mapping[Tensor, Placement],
    ) -> None:
        self._assembly, self._tiles = assembly, tiles
        self._buffers, self._placements = buffers, placements
        self._strides: dict[Layout, tuple[dict[Affine, int], dict[int, int]]] = {}
        self._names = {}
        for buffer, count in slots.items():
            step = buffer.first_writer
            size = math.prod(map(self._full_span, step.layout)) * step.node.dtype.bytes
            self._names[buffer] = assembly.tile(size, count)

    def tile_of(self, buffer: SramBuffer) -> str:
        return self._names[buffer]

    def emit(self, step: Step, here: Position, accumulate: Scalar = 0) -> None:
        node = step.node
        self._assembly.source = node.source
        if node.op == LOAD and not node.args:
            self._load(step, here)
        elif node.op in (LOAD, STORE):
            self._transfer(step, here)
        elif node.op == MATMUL:
            self._product(step, here, accumulate)
        elif node.op == IOTA:
            self._iota(step, here)
        elif node.folded:
            dims = self._dims(sorted(step.free | node.folded))
            self._assembly.emit(node.op, *self._regions(step, dims, here), accumulate)
        else:
            dims = [dim for dim in step.layout if self._full_span(dim) > 1]
            self._assembly.emit(node.op, *self._regions(step, dims, here))

    def fill(self, step: Step, bits: int, here: Position) -> None:
        dtype = step.node.dtype
        tile = self._tile_region(step, dtype, self._dims(sorted(step.free)), here)
        self._assembly.emit("vmov", tile, Splat(dtype, bits))

    def _dims(self, axes: Iterable[int]) -> list[Affine]:
        return [Affine.axis(axis) for axis in axes if self._tiles[axis] > 1]

    def _full_span(self, dim: Affine) -> int:
        return 1 + sum(scale * (self._tiles[axis] - 1) for axis, scale in dim.terms)

    def _spans(self, dims: Iterable[Affine], here: Position) -> tuple[Scalar, ...]:
        spans = []
        for dim in dims:
            if len(dim.terms) == 1 and dim.terms[0][1] == 1:
                spans.append(here.sizes[dim.terms[0][0]])
            else:
                terms = [(here.sizes[axis], scale) for axis, scale in dim.terms]
                spans.append(self._assembly.sum(1 - sum(scale for _, scale in terms), terms))
        return tuple(spans)

    def _tile_region(
        self, step: Step, dtype: DType, dims: Sequence[Affine], here: Position, own: bool = False
    ) -> Region:
        """The step's tile, walked by single axes or, if `own`, by dimensions of its layout."""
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
        buffer = self._buffers[step]
        pointer = here.pointers.get(buffer)
        return Region(dtype, self._names[buffer], pointer, 0, self._spans(dims, here), strides)

    def _regions(self, step: Step, dims: Sequence[Affine], here: Position) -> list[Region | Splat]:
        """The result, if it is a tile, and then the operands."""
        node = step.node
        regions: list[Region | Splat] = []
        # A map of one tile keeps that tile's layout, and walks it whole.
        is_map = not node.folded and node.op not in (LOAD, STORE)
        own = is_map and all(operand.layout == step.layout for operand in step.inputs)
        if node.op != STORE:
            regions.append(self._tile_region(step, node.dtype, dims, here, own))
        for arg, operand in zip(node.args, step.operands):
            if isinstance(operand, Step):
                regions.append(self._tile_region(operand, arg.dtype, dims, here, own))
            else:
                regions.append(Splat(arg.dtype, self._assembly.scalar(operand.bits)))
        return regions

    def _terms(self, index: Affine, here: Position, unit: int = 1) -> list[tuple[Scalar, int]]:
        """What the tile's corner adds to an index."""
        return [(here.indices[axis], self._tiles[axis] * step * unit) for axis, step in index.terms]

    def _shifts(self, access: Access, unit: int = 1) -> list[tuple[Scalar, int]]:
        return [(self._assembly.name_of(register), step * unit) for register, step in access.shifts]

    def _hbm_region(
        self, node: Node, extents: tuple[Scalar, ...], strides: tuple[int, ...], here: Position
    ) -> Region:
        access, width = node.access, node.dtype.bytes
        buffer, offset = self._placements[node.tensor]
        offset = node.dtype.hbm_offset(offset)
        terms = self._shifts(access, width) + self._terms(access.flat, here, width)
        register, offset = self._assembly.linear(offset + access.flat.offset * width, terms)
        return Region(node.dtype, buffer, register, offset, extents, strides)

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
        tile = self._tile_region(step, node.dtype, [dim for _, dim, _ in ordered], here, own=True)
        extents = tuple([w.size if w else span for (_, _, w), span in zip(ordered, tile.extents)])
        source = self._hbm_region(node, extents, tuple([walk[0] for walk in ordered]), here)
        if not windows:
            self._assembly.emit("load", tile, source)
            return
        origin = tuple(
            self._assembly.sum(w.position.offset, self._terms(w.position, here)) if w else 0
            for _, _, w in ordered
        )
        fill = Splat(node.dtype, self._assembly.scalar(node.bits))
        self._assembly.emit("loadpad", tile, source, origin, fill)

    def _transfer(self, step: Step, here: Position) -> None:
        """A store, a gather or a scatter. Axes that only the indices walk go outermost."""
        node = step.node
        steps = dict(node.access.flat.terms)
        dims = self._dims(sorted(step.free, key=lambda a: (a in steps, -abs(steps.get(a, 0)), a)))
        strides = tuple([steps.get(dim.terms[0][0], 0) for dim in dims])
        hbm = self._hbm_region(node, self._spans(dims, here), strides, here)
        first, *others = self._regions(step, dims, here)
        if node.op == LOAD:
            self._assembly.emit("gather", first, hbm, *others)
        else:
            self._assembly.emit("scatter" if others else "store", hbm, first, *others)

    def _iota(self, step: Step, here: Position) -> None:
        access = step.node.access
        dims, steps = self._dims(sorted(step.free)), dict(access.flat.terms)
        terms = self._shifts(access) + self._terms(access.flat, here)
        start = self._assembly.sum(access.flat.offset, terms)
        tile = self._tile_region(step, step.node.dtype, dims, here)
        self._assembly.emit(IOTA, tile, start, tuple([steps[dim.terms[0][0]] for dim in dims]))

    def _product(self, step: Step, here: Position, accumulate: Scalar) -> None:
        node = step.node
        (lhs, lhs_type), (rhs, rhs_type) = zip(step.inputs, (arg.dtype for arg in node.args))
        batch, m, n, k = (
            self._dims(sorted(a)) for a in product_axes(node.folded, lhs.free, rhs.free)
        )
        rows, columns, depth = (math.prod(map(self._full_span, dims)) for dims in (m, n, k))
        target, bits = self._assembly.target, max(lhs_type.bits, rhs_type.bits)
        if prefers_swapped(target, bits, rows, columns, depth):
            lhs, lhs_type, m, rhs, rhs_type, n = rhs, rhs_type, n, lhs, lhs_type, m
        self._assembly.emit(
            MATMUL,
            self._tile_region(step, node.dtype, batch + m + n, here),
            self._tile_region(lhs, lhs_type, batch + m + k, here),
            self._tile_region(rhs, rhs_type, batch + k + n, here),
            len(batch),
            accumulate,
        )
