"""A ragged product. Every core walks the groups, and takes its turn at the tiles that they have.

    for each group:
        size = its size, or in an estimate that lacks it, an even share
        for each tile of the group's result that falls to this core:
            for each step of the depth:  load, load, matmul
            store

A tile has just the rows and the depth that its group has, so nothing is masked.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.dialect.ragged_dot import (
    BATCH,
    COLUMN,
    DEPTH,
    GROUP,
    ROW,
    RaggedDot,
    ragged_buffers,
)
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.rates import prefers_swapped
from npu_compiler.backend.rounding import divide_up

_LHS, _RHS, _SIZES, _RESULT = range(4)

# An index or an extent, for each of some axes.
Position = Mapping[int, Integer]


def lower_ragged_dot(code: CodeBuilder, op: RaggedDot) -> None:
    tiles = " x ".join(f"{tile}/{extent}" for tile, extent in zip(op.tiles[ROW:], op.extents[ROW:]))
    note = (
        f"Multiplies each group by itself; tiles {tiles}. "
        "An estimate assumes that unknown sizes make even groups."
    )
    with code.section(section_of(op, op.name, code.target.cores, note)):
        lowering = _Lowering(code, op)
        with code.each(0, op.extents[BATCH]) as batch:
            lowering.batch(batch)


class _Lowering:
    def __init__(self, code: CodeBuilder, op: RaggedDot) -> None:
        self._code, self._op = code, op
        self._tensors = [*op.inputs, *op.outputs]
        sizes = ragged_buffers(op, op.tiles)
        self._buffers = {name: code.allocate(*size) for name, size in sizes.items()}
        # How many more tiles go to other cores, before this one's turn.
        self._turn = code.variable(code.core)

    def batch(self, batch: Integer) -> None:
        code, op, compute = self._code, self._op, self._code.compute
        axis, groups, held = op.ragged_axis, op.extents[GROUP], op.tiles[GROUP]
        total, dtype, start = op.extents[axis], op.inputs[_SIZES].dtype, code.variable(0)
        with code.each(0, divide_up(groups, held)) as block:
            first = compute("mul", block, held)
            count = code.clip(held, groups, first)
            sizes = MemRef(dtype, self._buffers["sizes"], None, 0, (count,), (1,))
            at = {BATCH: batch, GROUP: first}
            code.issue("load", sizes, self._in_hbm(_SIZES, at, {GROUP: count}))
            with code.each(0, count) as number:
                group = compute("add", first, number)
                size = code.read(
                    MemRef(dtype, sizes.memory, *code.linear(0, [(number, dtype.bytes)]))
                )
                even = compute("add", compute("rem", compute("mul", group, total), groups), total)
                given = compute("assume", size, compute("div", even, groups))
                rows = compute("max", code.clip(given, total, start), 0)
                self._group({BATCH: batch, GROUP: group, axis: start}, rows)
                code.assign(start, compute("add", start, rows))
        if axis == ROW:
            self._zeros({BATCH: batch, ROW: start}, compute("sub", total, start))

    def _group(self, origin: Position, size: Integer) -> None:
        code, op = self._code, self._op
        rows, depth = (
            size if axis == op.ragged_axis else op.extents[axis] for axis in (ROW, DEPTH)
        )
        with code.when(size, "ne", 0):
            self._each_tile(origin, rows, depth)
        if op.ragged_axis == DEPTH:
            with code.when(size, "eq", 0):
                self._each_tile(origin, rows, 0)

    def _zeros(self, origin: Position, rows: Integer) -> None:
        with self._code.when(rows, "ne", 0):
            self._each_tile(origin, rows, 0)

    def _each_tile(self, origin: Position, rows: Integer, depth: Integer) -> None:
        code, op, compute = self._code, self._op, self._code.compute
        cores, columns = code.target.cores, op.tiles[COLUMN]
        down, across = code.divide_up(rows, op.tiles[ROW]), divide_up(op.extents[COLUMN], columns)
        # The cores take tiles in turn, so a group's tiles should be of one height.
        height = code.divide_up(rows, down) if op.ragged_axis == ROW else op.tiles[ROW]
        left = compute("sub", compute("mul", down, across), self._turn)
        own = code.divide_up(left, cores)
        with code.each(0, own) as count:
            tile = code.sum(0, [(count, cores), (self._turn, 1)])
            row = compute("mul", compute("div", tile, across), height)
            column = compute("mul", compute("rem", tile, across), columns)
            at = {**origin, ROW: compute("add", origin.get(ROW, 0), row), COLUMN: column}
            width = code.clip(columns, op.extents[COLUMN], column)
            self._tile(at, {ROW: code.clip(height, rows, row), COLUMN: width}, depth)
        code.assign(self._turn, compute("sub", compute("mul", own, cores), left))

    def _tile(self, at: Position, extents: Position, depth: Integer) -> None:
        code, op, buffers = self._code, self._op, self._buffers
        dtype, strides = op.outputs[0].dtype, (op.tiles[COLUMN], 1)
        total = MemRef(op.sum_type, buffers["total"], None, 0, (*extents.values(),), strides)
        code.advance(buffers["total"])
        if depth == 0:
            code.issue("vmov", total, Broadcast(total.dtype, 0))
        else:
            with code.each(0, code.divide_up(depth, op.tiles[DEPTH])) as step:
                done = code.compute("mul", step, op.tiles[DEPTH])
                start = {**at, DEPTH: code.compute("add", at.get(DEPTH, 0), done)}
                sides = {**extents, DEPTH: code.clip(op.tiles[DEPTH], depth, done)}
                lhs = self._load(_LHS, "lhs", start, sides, (ROW, DEPTH))
                rhs = self._load(_RHS, "rhs", start, sides, (DEPTH, COLUMN))
                self._multiply(total, lhs, rhs, step)
        if dtype is not total.dtype:
            code.issue(
                "vconvert", result := total._replace(dtype=dtype, memory=buffers["result"]), total
            )
            total = result
        code.issue("store", self._in_hbm(_RESULT, at, extents), total)

    def _load(
        self, operand: int, name: str, at: Position, sides: Position, axes: Sequence[int]
    ) -> MemRef:
        """The array takes an operand either way round, so it is kept as it lies in HBM."""
        op, distances = self._op, self._op.accesses[operand].distances
        is_transposed = op.array_type is not None and distances.get(axes[0]) == 1
        outer, inner = axes[::-1] if is_transposed else axes
        source = self._in_hbm(operand, at, {outer: sides[outer], inner: sides[inner]})
        tile = MemRef(
            source.dtype, self._buffers[name], None, 0, source.extents, (op.tiles[inner], 1)
        )
        self._code.advance(self._buffers[name])
        self._code.issue("load", tile, source)
        return _transposed(tile) if is_transposed else tile

    def _multiply(self, total: MemRef, lhs: MemRef, rhs: MemRef, accumulates: Integer) -> None:
        code, op = self._code, self._op
        if op.array_type is None:
            extents = *lhs.extents, total.extents[1]
            walks = (total.strides[0], 0, 1), (*lhs.strides, 0), (0, *rhs.strides)
            tiles = (
                x._replace(extents=extents, strides=s) for x, s in zip((total, lhs, rhs), walks)
            )
            code.issue("rdot", *tiles, accumulates)
            return
        typical, axis = [*op.tiles], op.ragged_axis
        typical[axis] = min(typical[axis], divide_up(op.extents[axis], op.extents[GROUP]))
        if prefers_swapped(code.target, (lhs.dtype, rhs.dtype), *typical[ROW:]):
            total, lhs, rhs = map(_transposed, (total, rhs, lhs))
        code.issue("matmul", total, lhs, rhs, 0, accumulates)

    def _in_hbm(self, operand: int, at: Position, extents: Position) -> MemRef:
        code, tensor, access = self._code, self._tensors[operand], self._op.accesses[operand]
        steps, width = dict(access.flat.terms), tensor.dtype.bytes
        terms = [(index, steps.get(axis, 0) * width) for axis, index in at.items()]
        terms += code.shifts(access, width)
        start = code.linear(access.flat.offset * width, terms)
        strides = tuple(steps.get(axis, 0) for axis in extents)
        return MemRef(tensor.dtype, tensor, *start, (*extents.values(),), strides)


def _transposed(tile: MemRef) -> MemRef:
    return tile._replace(extents=tile.extents[::-1], strides=tile.strides[::-1])
