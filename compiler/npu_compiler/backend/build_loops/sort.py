"""One sweep of a sort, of whose tiles each core takes a contiguous range.

    for tile in first ... end:
        stage 0:  load it, and pad it with the greatest elements
        stage 1:  for run in 1, 2 ... height / 2:
                      join the runs in pairs
                      for distance in run / 2 ... 1:  exchange
                  store it

Sorted runs lie side by side, as the columns of a matrix. It starts as one row, and each join makes
it half as wide. So all but the last few stages work on long stretches with a stride of 1:

    d a c b    →    c a    →    a
                    d b         b
                                c
                                d

Each stage reads one copy of the tile and writes the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.dialect.bits import extremes
from npu_compiler.backend.dialect.explain import type_text
from npu_compiler.backend.dialect.kernel import BITCAST, IOTA, SPLAT
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef, Stage
from npu_compiler.backend.dialect.sort import Sort, computed_terms, is_plain, offsets_of, sram_bytes
from npu_compiler.backend.dialect.values import Integer, Tensor, Variable
from npu_compiler.backend.rounding import divide_up, log2
from npu_visa.dtypes import DType


def lower_sort(code: CodeBuilder, op: Sort) -> None:
    result = op.outputs[-1]
    name = f"{op.source.op if op.source else 'sort'} {type_text(result.dtype, result.shape)}"
    cores = min(op.sweep.tiles, code.target.cores)
    with code.section(section_of(op, name, cores, _explain(op))):
        _SortLowering(code, op).lower(cores)


def _explain(op: Sort) -> str:
    sweep = op.sweep
    apart = f", {sweep.spacing} apart" if sweep.spacing > 1 else ""
    kept = f", and keeps {sweep.kept}" if sweep.kept < sweep.height else ""
    size = sram_bytes(op.components, op.comparator, sweep.height * sweep.width, sweep.slots)
    return (
        f"{'merges' if sweep.merges else 'sorts'} {sweep.height} elements{apart}{kept}; "
        f"{sweep.tiles} tiles of {sweep.width} columns in {size} bytes of SRAM"
    )


class _Corner(NamedTuple):
    """Where a tile lies. Its row is 0 if its columns are rows."""

    row: Integer
    block: Integer
    column: Integer


class _SortLowering:
    def __init__(self, code: CodeBuilder, op: Sort) -> None:
        self._code, self._op, self._sweep = code, op, op.sweep
        elements = op.sweep.height * op.sweep.width
        *self._offsets, self._copy_bytes = offsets_of(op.components, elements)
        *self._term_offsets, term_bytes = offsets_of(computed_terms(op.comparator), elements // 2)
        self._tile = code.allocate(2 * self._copy_bytes, op.sweep.slots)
        self._terms = code.allocate(term_bytes)
        # The offset of the copy that the last stage wrote.
        self._current: Variable = code.variable(0)

    def lower(self, cores: int) -> None:
        code, sweep = self._code, self._sweep
        with code.counting(*code.even_range(sweep.tiles, code.core, cores)) as tile:
            if sweep.slots > 1:
                code.append(Stage(0, order=0))
                code.advance(self._tile)
            with code.scope():
                self._load(self._corner(tile))
            if sweep.slots > 1:
                code.append(Stage(1, order=1))
            corner = self._corner(tile)
            self._network(self._descends(corner))
            self._store(corner)

    def _corner(self, tile: Integer) -> _Corner:
        compute, sweep = self._code.compute, self._sweep
        across = divide_up(sweep.columns, sweep.width)
        strip = compute("div", tile, across)
        row = 0 if sweep.spacing == 1 else compute("div", strip, sweep.blocks)
        column = compute("mul", compute("rem", tile, across), sweep.width)
        return _Corner(row, compute("rem", strip, sweep.blocks), column)

    def _descends(self, corner: _Corner) -> Integer:
        compute, sweep = self._code.compute, self._sweep
        if not sweep.run:
            return 0
        blocks = sweep.run // (sweep.height * sweep.spacing)
        return compute("rem", compute("div", corner.block, blocks), 2)

    def _in_hbm(
        self, tensor: Tensor, length: int, start: Integer, extents: tuple[Integer, Integer]
    ) -> MemRef:
        spacing, dtype = self._sweep.spacing, tensor.dtype
        strides = spacing, length if spacing == 1 else 1
        return MemRef(
            dtype, tensor, *self._code.linear(0, [(start, dtype.bytes)]), extents, strides
        )

    def _in_sram(
        self, copy: Integer, start: Integer, extents: Sequence[Integer], strides: Sequence[Integer]
    ) -> list[MemRef]:
        """These elements of each component."""
        tiles = []
        for (dtype, _, _), offset in zip(self._op.components, self._offsets):
            address = self._code.linear(offset, [(copy, 1), (start, dtype.bytes)])
            tiles.append(MemRef(dtype, self._tile, *address, (*extents,), (*strides,)))
        return tiles

    def _load(self, corner: _Corner) -> None:
        code, op, sweep = self._code, self._op, self._sweep
        top, length = code.compute("mul", corner.block, sweep.height), sweep.input_length
        tiles = self._in_sram(0, 0, (sweep.height, sweep.width), (sweep.width, 1))
        for (dtype, number, _), tile in zip(op.components, tiles):
            if number is None:
                code.issue(IOTA, tile, top, (1, 0))
                continue
            start = code.compute("mul", corner.row, length)
            extents = length // sweep.spacing, sweep.columns
            origin = self._in_hbm(op.inputs[number], length, start, extents)
            code.issue("loadpad", tile, origin, (top, corner.column), _greatest(dtype))

    def _store(self, corner: _Corner) -> None:
        code, op, sweep = self._code, self._op, self._sweep
        top, length = code.compute("mul", corner.block, sweep.kept), sweep.output_length
        extents = (
            self._clipped(sweep.kept, length // sweep.spacing, top),
            self._clipped(sweep.width, sweep.columns, corner.column),
        )
        pitch = length if sweep.spacing == 1 else 1
        start = code.sum(0, [(corner.row, length), (top, sweep.spacing), (corner.column, pitch)])
        tiles = self._in_sram(self._current, 0, extents, (sweep.width, 1))
        for (_, _, number), tile in zip(op.components, tiles):
            if number is not None:
                code.issue("store", self._in_hbm(op.outputs[number], length, start, extents), tile)

    def _clipped(self, size: int, extent: int, start: Integer) -> Integer:
        return self._code.clip(size, extent, start) if extent % size else size

    def _network(self, descends: Integer) -> None:
        code, sweep = self._code, self._sweep
        levels, kept_levels = log2(sweep.height), log2(sweep.kept)
        elements = sweep.height * sweep.width
        code.assign(self._current, 0)
        if sweep.merges:
            self._merge(elements, elements, levels, descends)
            return
        run, columns = code.variable(1), code.variable(elements)
        with code.counting(0, levels) as level:
            code.assign(columns, code.compute("div", columns, 2))
            half = code.compute("mul", run, columns)
            grows = 1 if levels == kept_levels else code.compute("slt", level, kept_levels)
            self._join(run, columns, half, grows, descends)
            code.assign(run, code.compute("select", grows, code.compute("mul", run, 2), run))
            stages = code.compute("min", level, kept_levels)
            with code.when(stages, "ne", 0):
                self._merge(code.compute("mul", run, columns), half, stages, descends)

    def _join(
        self, run: Integer, columns: Integer, half: Integer, grows: Integer, descends: Integer
    ) -> None:
        """Set each run against another one, reversed. The earlier elements then make a bitonic run.

        So do the later ones, which go below them if the runs are still to grow.
        """
        compute = self._code.compute
        extents, pitch = (run, columns), compute("mul", columns, 2)
        last = compute("sub", compute("mul", half, 2), columns)
        origin, destination = self._swap_copies()
        lower = self._in_sram(origin, 0, extents, (pitch, 1))
        upper = self._in_sram(origin, last, extents, (compute("sub", 0, pitch), 1))
        places = [
            self._in_sram(destination, start, extents, (columns, 1))
            for start in self._starts(half, descends)
        ]
        self._exchange(lower, upper, places, grows)

    def _merge(self, elements: Integer, first: Integer, stages: Integer, descends: Integer) -> None:
        """Sort bitonic runs, each of which spans `first` of the tile's elements."""
        code, compute = self._code, self._code.compute
        following = code.variable(first)
        with code.counting(0, stages):
            span = compute("mov", following)
            code.assign(following, distance := compute("div", span, 2))
            walk = (compute("div", elements, span), distance), (span, 1)
            origin, destination = self._swap_copies()
            lower, upper = (self._in_sram(origin, start, *walk) for start in (0, distance))
            starts = self._starts(distance, descends)
            self._exchange(lower, upper, [self._in_sram(destination, n, *walk) for n in starts], 1)

    def _starts(self, distance: Integer, descends: Integer) -> tuple[Integer, Integer]:
        """Where the earlier element of a pair goes, and where the later one does."""
        select = partial(self._code.compute, "select", descends)
        return select(distance, 0), select(0, distance)

    def _swap_copies(self) -> tuple[Integer, Integer]:
        code = self._code
        origin = code.compute("mov", self._current)
        code.assign(self._current, destination := code.compute("xor", origin, self._copy_bytes))
        return origin, destination

    def _exchange(
        self, lower: list[MemRef], upper: list[MemRef], places: list[list[MemRef]], both: Integer
    ) -> None:
        """The earlier of each pair goes to the first place. If `both`, the later goes too."""
        code = self._code
        if is_plain(self._op.components, self._op.comparator):
            code.issue("vmin", *places[0], *lower, *upper)
            with code.when(both, "ne", 0):
                code.issue("vmax", *places[1], *lower, *upper)
            return
        swaps = self._precedes(upper, lower)
        for result, low, high in zip(places[0], lower, upper):
            code.issue("vselect", result, swaps, high, low)
        with code.when(both, "ne", 0):
            for result, low, high in zip(places[1], lower, upper):
                code.issue("vselect", result, swaps, low, high)

    def _precedes(self, left: list[MemRef], right: list[MemRef]) -> MemRef | Broadcast:
        extents = left[0].extents
        values: list[MemRef | Broadcast] = [tile for pair in zip(left, right) for tile in pair]
        offsets = iter(self._term_offsets)
        for op, dtype, args, bits in self._op.comparator:
            if op == SPLAT:
                values.append(Broadcast(dtype, bits))
            elif op == BITCAST:
                values.append(values[args[0]]._replace(dtype=dtype))
            else:
                result = MemRef(dtype, self._terms, None, next(offsets), extents, (extents[1], 1))
                self._code.issue(op, result, *(values[arg] for arg in args))
                values.append(result)
        return values[-1]


def _greatest(dtype: DType) -> Broadcast:
    return Broadcast(dtype, extremes(dtype)[1])
