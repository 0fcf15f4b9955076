"""A scatter of rows. The scalar unit reads where each row belongs, and folds it in there.

    for each task of this core, which is a part and some of its columns:
        for each chunk of updates:
            load keys, updates
            for each update:  ld place;  vadd totals[place], totals[place], update

If the totals are resident, a row's place is its key. Otherwise they are the chunk's alone. Every
update then writes its number to a table in HBM at its key, and reads back the number that won, its
leader's, which is its place. The leaders' totals are folded into the result by a gather and a
scatter. Nothing branches on the keys, so any keys take much the same time.
"""

from __future__ import annotations

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.dialect.bits import identity_of
from npu_compiler.backend.dialect.scatter_rows import (
    OVERWRITE,
    ScatterRows,
    row_buffers,
    total_type,
)
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef, Stage
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.rounding import divide_up
from npu_visa.dtypes import I32, PRED, DType

_NOTES = {
    "resident": "Keeps totals in SRAM",
    "merged": "Merges repeated rows in SRAM, and updates them in HBM",
    "direct": "Updates rows in HBM",
}


def lower_scatter_rows(code: CodeBuilder, op: ScatterRows) -> None:
    cores = min(op.tasks, code.target.cores)
    note = (
        f"{_NOTES[op.method]}; tiles {op.tiles.rows}/{op.count} x {op.tiles.columns}/{op.width}. "
        "An estimate assumes that unknown indices are in range and seldom repeat."
    )
    with code.section(section_of(op, op.name, cores, note)):
        lowering, core = _Lowering(code, op), code.core if cores > 1 else 0
        turns: Integer = 1
        if op.tasks > cores:
            turns = code.compute("div", code.compute("sub", op.tasks + cores - 1, core), cores)
        with code.each(0, turns) as turn:
            lowering.task(code.sum(0, [(turn, cores), (core, 1)]), core)


class _Lowering:
    def __init__(self, code: CodeBuilder, op: ScatterRows) -> None:
        self._code, self._op = code, op
        self._key, self._wide = op.inputs[0].dtype, total_type(op.fold, op.dtype)
        sizes = row_buffers(op.method, op.fold, op.dtype, self._key, op.rows, op.tiles)
        self._buffers = {name: code.allocate(*size) for name, size in sizes.items()}
        self._bins = op.rows if op.method == "resident" else op.tiles.rows
        self._replica_size = (self._bins + op.tiles.streams) * op.tiles.columns
        # Of the task at hand.
        self._part: Integer = 0
        self._column: Integer = 0
        self._width: Integer = op.tiles.columns
        if op.method != "direct":
            code.issue("viota", self._vector("numbers", I32), 0, (1,))

    def task(self, number: Integer, core: Integer) -> None:
        code, op, columns = self._code, self._op, self._op.tiles.columns
        across = divide_up(op.width, columns)
        self._part = code.compute("div", number, across)
        self._column = code.compute("mul", code.compute("rem", number, across), columns)
        if op.width % columns:
            self._width = code.clip(columns, op.width, self._column)
        if op.method == "resident":
            self._clear_totals()
        chunks = divide_up(op.share, op.tiles.rows)
        with code.each(0, chunks) as chunk:
            if chunks > 1:
                code.append(Stage(0, 0))
            self._load(chunk)
            if op.method == "merged":
                self._elect_leaders(core)
            if chunks > 1:
                code.append(Stage(1, 1))
            if op.method == "resident":
                self._find_places(self._vector("keys", self._key))
                self._fold_rows()
            else:
                self._update_result()
        if op.method == "resident":
            self._store_totals()

    def _vector(self, name: str, dtype: DType) -> MemRef:
        """An element for each update of the chunk."""
        return MemRef(dtype, self._buffers[name], None, 0, (self._op.tiles.rows,), (1,))

    def _rows(self, name: str, dtype: DType, count: int | None = None) -> MemRef:
        tiles = self._op.tiles
        extents = count or tiles.rows, self._width
        return MemRef(dtype, self._buffers[name], None, 0, extents, (tiles.columns, 1))

    def _load(self, chunk: Integer) -> None:
        """Load a chunk's keys and updates. Past the part's end, the keys drop their updates."""
        code, op = self._code, self._op
        first = code.compute("mul", self._part, op.share)
        start = code.sum(0, [(first, 1), (chunk, op.tiles.rows)])
        end = code.compute("min", code.compute("add", first, op.share), op.count)
        code.advance(self._buffers["keys"])
        keys = MemRef(self._key, op.inputs[0], None, 0, (end,), (1,))
        dropped = Broadcast(self._key, op.rows)
        code.issue("loadpad", self._vector("keys", self._key), keys, (start,), dropped)
        code.advance(self._buffers["updates"])
        updates = MemRef(op.dtype, op.inputs[1], None, 0, (end, op.width), (op.width, 1))
        origin, zero = (start, self._column), Broadcast(op.dtype, 0)
        code.issue("loadpad", self._rows("updates", op.dtype), updates, origin, zero)

    def _elect_leaders(self, core: Integer) -> None:
        code, op, keys = self._code, self._op, self._vector("keys", self._key)
        own = code.linear(0, [(core, (op.rows + 1) * I32.bytes)])
        table = MemRef(I32, op.outputs[1], *own, keys.extents, (0,))
        code.issue("scatter", table, self._vector("numbers", I32), keys)
        code.advance(self._buffers["leaders"])
        code.issue("gather", self._vector("leaders", I32), table, keys)

    def _mark_dropped(self) -> MemRef:
        mask, keys = self._vector("mask", PRED), self._vector("keys", self._key)
        self._code.issue("veq", mask, keys, Broadcast(self._key, self._op.rows))
        return mask

    def _clear_totals(self) -> None:
        op, wide = self._op, self._wide
        size = op.tiles.replicas * self._replica_size
        totals = MemRef(wide, self._buffers["totals"], None, 0, (size,), (1,))
        self._code.issue("vmov", totals, Broadcast(wide, identity_of(op.fold, wide)))

    def _find_places(self, bins: MemRef) -> None:
        """Work out the offset in the totals that each update goes to.

        Stream s counts its places from bin s. An estimate reads unknown places as 0, and so finds
        the streams apart.
        """
        code, tiles, places = self._code, self._op.tiles, self._vector("places", I32)
        extents = tiles.streams, tiles.rows // tiles.streams
        by_stream = (x._replace(extents=extents, strides=(extents[1], 1)) for x in (places, bins))
        streams = MemRef(I32, self._buffers["numbers"], None, 0, extents, (1, 0))
        code.issue("vsub", *by_stream, streams)
        code.issue("vselect", places, self._mark_dropped(), Broadcast(I32, self._bins), places)
        code.issue("vmul", places, places, Broadcast(I32, tiles.columns * self._wide.bytes))

    def _fold_rows(self) -> None:
        """Fold each update of the chunk into its row of the totals.

        Sorted keys repeat in runs, and a repeat must wait. So the streams, which take turns, lie
        far apart in the chunk.
        """
        code, op, wide, tiles = self._code, self._op, self._wide, self._op.tiles
        updates = self._rows("updates", op.dtype)
        if wide is not op.dtype:
            code.issue("vconvert", widened := self._rows("widened", wide), updates)
            updates = widened
        length, pitch = tiles.rows // tiles.streams, tiles.columns * wide.bytes
        row = (self._width,), (1,)
        with code.each(0, length) as step:
            for stream in range(tiles.streams):
                at = code.linear(stream * length * I32.bytes, [(step, I32.bytes)])
                place = code.read(MemRef(I32, self._buffers["places"], *at))
                replica = stream % tiles.replicas * self._replica_size * wide.bytes
                total = MemRef(wide, self._buffers["totals"], place, replica + stream * pitch, *row)
                at = code.linear(stream * length * pitch, [(step, pitch)])
                code.issue(op.fold, total, total, MemRef(wide, updates.memory, *at, *row))

    def _result(self, dtype: DType, count: int, row_stride: int) -> MemRef:
        op = self._op
        steps = (self._part, op.rows * op.width), (self._column, op.stride)
        start = self._code.linear(0, [(index, step * dtype.bytes) for index, step in steps])
        return MemRef(dtype, op.outputs[0], *start, (count, self._width), (row_stride, op.stride))

    def _store_totals(self) -> None:
        op, totals = self._op, self._rows("totals", self._wide, self._op.rows)
        for replica in range(1, op.tiles.replicas):
            other = totals._replace(offset=replica * self._replica_size * self._wide.bytes)
            self._code.issue(op.fold, totals, totals, other)
        self._code.issue("store", self._result(self._wide, op.rows, op.width), totals)

    def _find_offsets(self) -> tuple[MemRef, MemRef]:
        """Where the gather reads each row, and where the scatter writes it, if anywhere."""
        code, op, key = self._code, self._op, self._key
        keys, sources, targets = (self._vector(x, key) for x in ("keys", "sources", "targets"))
        if op.stride == 1:
            code.issue("vmul", sources, keys, Broadcast(key, op.width))
        else:
            code.issue("vdiv", sources, keys, Broadcast(key, op.stride))
            code.issue("vmul", sources, sources, Broadcast(key, op.stride * (op.width - 1)))
            code.issue("vadd", sources, sources, keys)
        mask, nowhere = self._mark_dropped(), Broadcast(key, -1)
        code.advance(self._buffers["targets"])
        code.issue("vselect", targets, mask, nowhere, sources)
        code.issue("vselect", sources, mask, Broadcast(key, 0), sources)
        if op.method == "merged":
            code.issue("veq", mask, self._vector("leaders", I32), self._vector("numbers", I32))
            code.issue("vselect", targets, mask, targets, nowhere)
        return sources._replace(strides=(1, 0)), targets._replace(strides=(1, 0))

    def _update_result(self) -> None:
        code, op, dtype = self._code, self._op, self._op.outputs[0].dtype
        result, new = self._result(dtype, op.tiles.rows, 0), self._rows("updates", op.dtype)
        sources, targets = (x._replace(extents=result.extents) for x in self._find_offsets())
        if op.fold == OVERWRITE:
            code.issue("scatter", result, new, targets)
            return
        code.issue("gather", old := self._rows("old", dtype), result, sources)
        if op.method == "merged":
            self._find_places(self._vector("leaders", I32))
            self._clear_totals()
            self._fold_rows()
            new = self._rows("totals", self._wide)
        if new.dtype is dtype:
            code.issue(op.fold, old, old, new)
        else:
            code.issue("vconvert", widened := self._rows("widened", new.dtype), old)
            code.issue(op.fold, widened, widened, new)
            code.issue("vconvert", old, widened)
        code.issue("scatter", result, old, targets)
