"""The loop of a grid, of whose steps each core takes a contiguous range.

    for step in first ... end:
        stage 0, order 0:  find this step's blocks, and load those that have moved
        stage 0, order 2:  store the blocks that the step before has finished with
        stage 1, order 1:  run the body
    store the last blocks

Once pipelined, the loads are issued ahead of the body of the step before, and overlap all of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.build_loops.grid_functions import GridFunctionLowering
from npu_compiler.backend.build_loops.grid_transfers import GridTransfers
from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.grid import TEMPORARIES, Grid, GridFunction, Ref
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef, Stage
from npu_compiler.backend.dialect.values import Integer, Variable
from npu_visa.dtypes import PRED


def lower_grid(code: CodeBuilder, grid: Grid) -> None:
    with code.section(section_of(grid, grid.name, code.target.cores, _explain(grid))):
        _GridLowering(code, grid).lower()


def _explain(grid: Grid) -> str:
    counts = [str(extent) if isinstance(extent, int) else "?" for extent in grid.extents]
    extents = [f"{n} parallel" if axis in grid.parallel else n for axis, n in enumerate(counts)]
    blocks = ", ".join(f"{ref.slots} x {ref.dtype}{list(ref.shape)}" for ref in grid.blocks)
    return f"grid {' x '.join(extents) or '1'}; blocks {blocks} in {grid.sram_bytes} bytes of SRAM"


class _GridLowering:
    def __init__(self, code: CodeBuilder, grid: Grid) -> None:
        self._code, self._grid = code, grid
        self._tensors = [*grid.inputs, *grid.outputs]
        self._extents = [code.compute("max", code.value(n), 0) for n in grid.extents]
        self._first, self._end = self._share()
        # The starts of the blocks that are in SRAM.
        self._held: dict[Ref, list[Integer]] = {}

    def lower(self) -> None:
        code, grid = self._code, self._grid
        with code.when(self._first, "lt", self._end):
            self._buffers = {ref: code.allocate(ref.bytes, ref.slots or 1) for ref in grid.refs}
            self._flag = MemRef(PRED, code.allocate(1)) if grid.follows_data else None
            self._transfers = GridTransfers(code, grid)
            for ref in grid.tables:
                table = MemRef(ref.dtype, self._buffers[ref], None, 0, (ref.size,), (1,))
                code.issue("load", table, self._in_hbm(ref, [], (ref.size,), (1,)))
            for ref, starts in grid.starts.items():
                self._held[ref] = [
                    self._clamped(ref, dim, start) if isinstance(start, int) else code.variable(0)
                    for dim, start in enumerate(starts)
                ]
            with code.counting(self._first, self._end) as step:
                self._step(step)
            for ref in grid.blocks:
                if ref.is_stored:
                    self._store(ref, 1)

    def _share(self) -> tuple[Integer, Integer]:
        """The first and the end of this core's steps. Only parallel axes are divided."""
        code, cores = self._code, self._code.target.cores
        multiply = partial(code.compute, "mul")
        shared: Integer = 1
        each: Integer = 1
        for axis, extent in enumerate(self._extents):
            if axis in self._grid.parallel:
                shared = multiply(shared, extent)
            else:
                each = multiply(each, extent)

        def first_step_of(core: Integer) -> Integer:
            return multiply(code.divide_up(multiply(core, shared), cores), each)

        return first_step_of(code.core), first_step_of(code.compute("add", code.core, 1))

    def _step(self, step: Integer) -> None:
        code, grid = self._code, self._grid
        code.append(Stage(0, order=0))
        with code.scope():
            indices, has_behind = self._indices(step), code.compute("slt", self._first, step)
            found = iter(self._run(grid.index, indices))
            # A block with one slot must wait for the body, and an output for its own store.
            late = {}
            for ref in grid.blocks:
                starts = [self._clamped(ref, dim, next(found)) for dim in range(len(ref.shape))]
                moves = code.compute("xor", self._stays(ref, starts, has_behind), 1)
                if ref.slots == 1 or ref.is_stored:
                    late[ref] = starts, moves
                else:
                    self._enter(ref, starts, moves)

        code.append(Stage(0, order=2))
        with code.scope():
            for ref, (_, moves) in late.items():
                if ref.is_stored:
                    with self._only_if(ref, code.compute("and", moves, has_behind)) as count:
                        self._store(ref, count)
            for ref, (starts, moves) in late.items():
                self._enter(ref, starts, moves)

        code.append(Stage(1, order=1))
        self._run(grid.body, indices)

    def _indices(self, step: Integer) -> list[Integer]:
        compute, order = self._code.compute, self._grid.order
        indices = dict.fromkeys(order, step)
        for axis in reversed(order[1:]):
            indices[axis] = compute("rem", step, self._extents[axis])
            indices[order[0]] = step = compute("div", step, self._extents[axis])
        return [indices[axis] for axis in sorted(order)]

    def _clamped(self, ref: Ref, dim: int, start: Integer) -> Integer:
        """Keep a block within its tensor, so that a stray index map cannot reach another."""
        if ref.overhangs[dim]:
            return start
        compute = self._code.compute
        return compute("min", compute("max", start, 0), ref.extents[dim] - ref.shape[dim])

    def _stays(self, ref: Ref, starts: Sequence[Integer], has_behind: Integer) -> Integer:
        """Whether this step has the same block as the step before."""
        code = self._code
        pairs = [pair for pair in zip(starts, self._held[ref]) if isinstance(pair[1], Variable)]
        equal = [code.compute("seq", *pair) for pair in pairs]
        stays = reduce(partial(code.compute, "and"), equal, has_behind)
        if self._flag and ref.follows_data:
            # A timing-only run reads what it does not know as 0. By way of SRAM, this flag is then
            # 0 too, and the run charges for the block's transfer at every step, not at none.
            code.issue("st", self._flag, stays)
            return code.read(self._flag)
        return stays

    def _run(self, function: GridFunction, indices: Sequence[Integer]) -> list[Integer]:
        code = self._code
        buffers = {str(number): self._buffers[ref] for number, ref in enumerate(self._grid.refs)}
        if any(place.buffer == TEMPORARIES for place in function.placements.values()):
            buffers[TEMPORARIES] = code.allocate(function.temporary_bytes)
        for register, index in zip(function.indices, indices):
            code.bind(register, index)
        yields = GridFunctionLowering(code, function.placements, buffers, self._transfers).inline(
            function.main
        )
        code.source = self._grid.source
        return yields

    @contextmanager
    def _only_if(self, ref: Ref, condition: Integer) -> Iterator[Integer]:
        """Make the enclosed transfer conditional, and give the count to repeat it by.

        A timing-only run cannot branch on data. So a block that follows data has no branch, and is
        transferred 0 times or once.
        """
        with self._code.when(1 if ref.follows_data else condition, "ne", 0):
            yield condition if ref.follows_data else 1

    def _enter(self, ref: Ref, starts: Sequence[Integer], moves: Integer) -> None:
        """If the block moves, hold the one at `starts` from now on."""
        with self._only_if(ref, moves) as count:
            if ref.slots != 1:
                self._code.advance(self._buffers[ref], count)
            if ref.is_loaded:
                self._load(ref, starts, count)
            for held, start in zip(self._held[ref], starts):
                if isinstance(held, Variable):
                    self._code.assign(held, start)

    def _in_hbm(
        self,
        ref: Ref,
        terms: Sequence[tuple[Integer, int]],
        extents: Sequence[Integer],
        strides: Sequence[int],
    ) -> MemRef:
        assert ref.operand is not None
        address = self._code.linear(0, [(start, step * ref.dtype.bytes) for start, step in terms])
        return MemRef(ref.dtype, self._tensors[ref.operand], *address, (*extents,), (*strides,))

    def _load(self, ref: Ref, starts: Sequence[Integer], count: Integer) -> None:
        strides, pitches = row_major_strides(ref.extents), row_major_strides(ref.shape)
        tile = MemRef(ref.dtype, self._buffers[ref], None, 0, ref.shape, pitches)
        dims = list(zip(ref.overhangs, starts, strides, ref.extents, ref.shape))
        terms = [(start, stride) for overhangs, start, stride, _, _ in dims if not overhangs]
        extents = [extent if overhangs else size for overhangs, _, _, extent, size in dims]
        ends = tile.repeated(count), self._in_hbm(ref, terms, extents, strides).repeated(count)
        if any(ref.overhangs):
            origin = [start if overhangs else 0 for overhangs, start, *_ in dims]
            origin = origin if count == 1 else [0, *origin]
            self._code.issue("loadpad", *ends, tuple(origin), Broadcast(ref.dtype, 0))
        else:
            self._code.issue("load", *ends)

    def _store(self, ref: Ref, count: Integer) -> None:
        """Store the block that is held."""
        compute, starts = self._code.compute, self._held[ref]
        strides, pitches = row_major_strides(ref.extents), row_major_strides(ref.shape)
        firsts, skipped = list(starts), []
        extents: list[Integer] = list(ref.shape)
        for dim in (dim for dim, overhangs in enumerate(ref.overhangs) if overhangs):
            firsts[dim] = compute("max", starts[dim], 0)
            end = compute("min", compute("add", starts[dim], ref.shape[dim]), ref.extents[dim])
            extents[dim] = compute("max", compute("sub", end, firsts[dim]), 0)
            before = compute("sub", firsts[dim], starts[dim])
            skipped.append((before, pitches[dim] * ref.dtype.bytes))
        corner = self._code.linear(0, skipped)
        tile = MemRef(ref.dtype, self._buffers[ref], *corner, tuple(extents), pitches)
        block = self._in_hbm(ref, list(zip(firsts, strides)), extents, strides)
        self._code.issue("store", block.repeated(count), tile.repeated(count))
