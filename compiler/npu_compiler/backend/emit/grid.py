"""Emit a grid as one software-pipelined loop, of which each core takes a contiguous range.

    for step in first ... end:
        find the blocks of this step, and load those that have moved into their next slots
        run the body for the step before
        store the blocks that it has finished with

The loads are issued ahead of the body, so they overlap it however many instructions it has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.graph import Call, Graph, Placement
from npu_compiler.backend.dialect.grid import TEMPORARIES, Grid, Ref, Stage
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.emit.limits import check_registers
from npu_compiler.backend.emit.resident import Address, ResidentEmitter, repeated
from npu_visa.dtypes import PRED
from npu_visa.program import Region, Scalar, Splat

# Emits a graph's control flow, and leaves its kernels and reads to the emitter that it is given.
EmitStage = Callable[[Graph, ResidentEmitter], None]


def emit_grid(
    assembly: Assembly, call: Call, placements: Mapping[Tensor, Placement], emit_stage: EmitStage
) -> None:
    grid = call.callee
    assert isinstance(grid, Grid)
    with assembly.one_kernel(grid.name, _explain(grid)):
        _GridEmitter(assembly, call, grid, placements, emit_stage).emit()
    check_registers(assembly, call)


def _explain(grid: Grid) -> str:
    extents = [
        f"{extent if isinstance(extent, int) else '?'}{' parallel' * (axis in grid.parallel)}"
        for axis, extent in enumerate(grid.extents)
    ]
    blocks = ", ".join(f"{ref.slots} x {ref.tensor.dtype}{list(ref.shape)}" for ref in grid.blocks)
    return f"grid {' x '.join(extents) or '1'}; blocks {blocks} in {grid.sram_bytes} bytes of SRAM"


@dataclass(frozen=True, slots=True)
class _Position:
    """Where a block lies in HBM, and in its tile."""

    starts: list[Scalar]
    slot: Scalar


class _GridEmitter:
    def __init__(
        self,
        assembly: Assembly,
        call: Call,
        grid: Grid,
        placements: Mapping[Tensor, Placement],
        emit_stage: EmitStage,
    ) -> None:
        self._assembly, self._grid, self._emit_stage = assembly, grid, emit_stage
        self._source = call.source
        self._places = [placements[tensor] for tensor in (*call.inputs, *call.outputs)]
        self._extents = [assembly.compute("max", assembly.scalar(n), 0) for n in grid.extents]
        self._tiles = {ref: assembly.tile(ref.bytes, ref.slots or 1) for ref in grid.refs}
        self._flag = assembly.tile(1) if grid.follows_data else ""
        # The blocks that the body works on.
        self._held: dict[Ref, _Position] = {}

    def emit(self) -> None:
        assembly, grid = self._assembly, self._grid
        first, end = self._share()
        with assembly.unless("bge", first, end):
            for ref in grid.tables:
                whole = (ref.tensor.size,), (1,)
                tile = Region(ref.tensor.dtype, self._tiles[ref], None, 0, *whole)
                assembly.emit("load", tile, self._in_hbm(ref, [], *whole))
            for ref in grid.blocks:
                starts = [
                    s if isinstance(s, int) else assembly.variable(0) for s in self._starts(ref)
                ]
                self._held[ref] = _Position(starts, assembly.variable(0) if ref.slots != 1 else 0)
            for index in grid.body.indices:
                assembly.emit("mov", assembly.name_of(index), 0)
            with assembly.counting(first, assembly.compute("add", end, 1)) as step:
                self._iteration(step, first, end)

    def _share(self) -> tuple[Scalar, Scalar]:
        """This core's steps. Those that differ only along sequential axes stay together."""
        assembly, cores = self._assembly, self._assembly.target.cores
        multiply = partial(assembly.compute, "mul")
        shared: Scalar = 1
        each: Scalar = 1
        for axis, extent in enumerate(self._extents):
            if axis in self._grid.parallel:
                shared = multiply(shared, extent)
            else:
                each = multiply(each, extent)
        core = assembly.compute("coreid") if cores > 1 else 0

        def first_step_of(core: Scalar) -> Scalar:
            rounded_up = assembly.compute("add", multiply(core, shared), cores - 1)
            return multiply(assembly.compute("div", rounded_up, cores), each)

        return first_step_of(core), first_step_of(assembly.compute("add", core, 1))

    def _iteration(self, step: Scalar, first: Scalar, end: Scalar) -> None:
        assembly, grid = self._assembly, self._grid
        compute = assembly.compute
        has_ahead, has_behind = compute("slt", step, end), compute("slt", first, step)
        # Past the end, the last step's blocks are found again, so no index map sees a stray index.
        self._find_blocks(compute("sub", step, compute("xor", has_ahead, 1)))

        ahead, enters, leaves = {}, {}, {}
        is_inside = compute("and", has_ahead, has_behind)
        for ref in grid.blocks:
            starts = [self._clamped(ref, dim, start) for dim, start in enumerate(self._starts(ref))]
            moves = compute("xor", self._stays(ref, starts, is_inside), 1)
            enters[ref] = compute("and", moves, has_ahead) if ref.is_loaded else moves
            leaves[ref] = compute("and", moves, has_behind) if ref.is_stored else 0
            ahead[ref] = _Position(starts, self._next_slot(ref, moves))

        # A block with one slot must wait for the body, and an output for its own stores.
        loaded = [ref for ref in grid.blocks if ref.is_loaded]
        late = [ref for ref in loaded if ref.slots == 1 or ref.is_stored]
        for ref in (ref for ref in loaded if ref not in late):
            self._load(ref, ahead[ref], enters[ref])
        with assembly.unless("beq", has_behind, 0):
            self._run(grid.body)
        for ref in (ref for ref in grid.blocks if ref.is_stored):
            self._store(ref, self._held[ref], leaves[ref])
        for ref in late:
            self._load(ref, ahead[ref], enters[ref])
        self._advance(ahead)

    def _find_blocks(self, step: Scalar) -> None:
        assembly, grid = self._assembly, self._grid
        for axis in reversed(grid.order):
            extent, is_outermost = self._extents[axis], axis == grid.order[0]
            index = step if is_outermost else assembly.compute("rem", step, extent)
            assembly.emit("mov", assembly.name_of(grid.index.indices[axis]), index)
            step = step if is_outermost else assembly.compute("div", step, extent)
        self._run(grid.index)

    def _next_slot(self, ref: Ref, moves: Scalar) -> Scalar:
        assembly, slot = self._assembly, self._held[ref].slot
        if ref.slots == 1:
            return slot
        assembly.emit("rotate", rotated := assembly.fresh(), slot, self._tiles[ref])
        return assembly.compute("select", moves, rotated, slot)

    def _advance(self, ahead: Mapping[Ref, _Position]) -> None:
        """The step ahead becomes the one that the body runs next."""
        assembly, grid = self._assembly, self._grid
        for ref, held in self._held.items():
            for old, new in zip([held.slot, *held.starts], [ahead[ref].slot, *ahead[ref].starts]):
                if isinstance(old, str):
                    assembly.emit("mov", old, new)
        for behind, index_ahead in zip(grid.body.indices, grid.index.indices):
            assembly.emit("mov", assembly.name_of(behind), assembly.name_of(index_ahead))

    def _starts(self, ref: Ref) -> list[Scalar]:
        return [
            self._clamped(ref, dim, start)
            if isinstance(start, int)
            else self._assembly.scalar(start)
            for dim, start in enumerate(ref.starts)
        ]

    def _clamped(self, ref: Ref, dim: int, start: Scalar) -> Scalar:
        """An index map that strays cannot reach another tensor's memory."""
        if ref.overhangs[dim]:
            return start
        compute = self._assembly.compute
        return compute("min", compute("max", start, 0), ref.extents[dim] - ref.shape[dim])

    def _stays(self, ref: Ref, starts: Sequence[Scalar], is_inside: Scalar) -> Scalar:
        """Whether the step ahead has the same block as the step behind."""
        assembly = self._assembly
        pairs = [pair for pair in zip(starts, self._held[ref].starts) if isinstance(pair[0], str)]
        equal = [assembly.compute("seq", *pair) for pair in pairs]
        stays = reduce(partial(assembly.compute, "and"), equal, is_inside)
        if ref.follows_data:
            # A timing-only run reads what it does not know as 0. By way of SRAM, this flag is then
            # 0 too, and the run charges for the block's transfer at every step, not at none.
            flag = Region(PRED, self._flag, None, 0, (), ())
            assembly.emit("st", flag, stays)
            assembly.emit("ld", stays := assembly.fresh(), flag)
        return stays

    def _run(self, stage: Stage) -> None:
        refs = self._grid.refs
        temporaries = self._assembly.tile(stage.temporary_bytes) if stage.temporary_bytes else ""
        addresses = {}
        for tensor, (place, offset) in stage.graph.placements.items():
            if place == TEMPORARIES:
                addresses[tensor] = Address(temporaries, 0, offset)
            elif place.isdigit():
                ref = refs[int(place)]
                slot = self._held[ref].slot if ref in self._held else 0
                addresses[tensor] = Address(self._tiles[ref], slot, offset)
        self._emit_stage(stage.graph, ResidentEmitter(self._assembly, addresses))
        self._assembly.source = self._source

    @contextmanager
    def _only_if(self, ref: Ref, condition: Scalar) -> Iterator[Scalar]:
        """Gives a count for the transfer. A timing-only run cannot branch on data."""
        with self._assembly.unless("beq", 1 if ref.follows_data else condition, 0):
            yield condition if ref.follows_data else 1

    def _in_hbm(
        self,
        ref: Ref,
        terms: Sequence[tuple[Scalar, int]],
        extents: Sequence[Scalar],
        strides: Sequence[int],
    ) -> Region:
        assert ref.operand is not None
        dtype, (buffer, offset) = ref.tensor.dtype, self._places[ref.operand]
        scaled = [(start, stride * dtype.bytes) for start, stride in terms]
        address = self._assembly.linear(dtype.hbm_offset(offset), scaled)
        return Region(dtype, buffer, *address, tuple(extents), tuple(strides))

    def _load(self, ref: Ref, at: _Position, condition: Scalar) -> None:
        dtype, strides = ref.tensor.dtype, row_major_strides(ref.extents)
        with self._only_if(ref, condition) as count:
            slot = self._assembly.linear(0, [(at.slot, 1)])
            tile = Region(dtype, self._tiles[ref], *slot, ref.shape, row_major_strides(ref.shape))
            dims = list(zip(ref.overhangs, at.starts, strides, ref.extents, ref.shape))
            terms = [(start, stride) for overhangs, start, stride, _, _ in dims if not overhangs]
            extents = [extent if overhangs else size for overhangs, _, _, extent, size in dims]
            regions = [
                repeated(x, count) for x in (tile, self._in_hbm(ref, terms, extents, strides))
            ]
            if any(ref.overhangs):
                origin = [start if overhangs else 0 for overhangs, start, *_ in dims]
                origin = origin if count == 1 else [0, *origin]
                self._assembly.emit("loadpad", *regions, tuple(origin), Splat(dtype, 0))
            else:
                self._assembly.emit("load", *regions)

    def _store(self, ref: Ref, at: _Position, condition: Scalar) -> None:
        dtype, compute = ref.tensor.dtype, self._assembly.compute
        strides, pitches = row_major_strides(ref.extents), row_major_strides(ref.shape)
        with self._only_if(ref, condition) as count:
            firsts, skipped = list(at.starts), [(at.slot, 1)]
            extents: list[Scalar] = list(ref.shape)
            for dim in (dim for dim, overhangs in enumerate(ref.overhangs) if overhangs):
                start = at.starts[dim]
                firsts[dim] = compute("max", start, 0)
                end = compute("min", compute("add", start, ref.shape[dim]), ref.extents[dim])
                extents[dim] = compute("max", compute("sub", end, firsts[dim]), 0)
                skipped.append((compute("sub", firsts[dim], start), pitches[dim] * dtype.bytes))
            corner = self._assembly.linear(0, skipped)
            tile = Region(dtype, self._tiles[ref], *corner, tuple(extents), pitches)
            block = self._in_hbm(ref, list(zip(firsts, strides)), extents, strides)
            self._assembly.emit("store", repeated(block, count), repeated(tile, count))
