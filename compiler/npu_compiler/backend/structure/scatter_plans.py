"""Price the ways to carry out a scatter, and choose one.

Cores must never write the same element, whatever the indices are and whatever was promised of them.
So they divide the columns, and either the batches or, with a copy of the totals each, the updates.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from npu_compiler.backend.dialect.scatter_rows import (
    OVERWRITE,
    Method,
    RowTiles,
    row_buffers,
    total_type,
)
from npu_compiler.backend.rounding import divide_up, round_up
from npu_compiler.backend.structure.scatter_space import RowLayout, ScatterSpace
from npu_compiler.backend.structure.views import index_type
from npu_visa.dtypes import I32, DType
from npu_visa.program import TILE_ALIGNMENT
from npu_visa.target import Target

# Places in SRAM are i32.
_MAX_SRAM_BYTES = 2**30
# Few updates have few streams, for the sake of the code's size.
_STREAMS, _FEW_STREAMS, _FEW_UPDATES = 16, 8, 1024
_MAX_REPLICAS = 8
# A chunk of this many rows for each cycle of HBM's latency hides all its round trips.
_ROWS_PER_LATENCY, _MIN_CHUNK = 8, 256
# The scalar cycles of a chunk, and of each trip through the streams, beyond their rows'.
_CHUNK_CYCLES, _TRIP_CYCLES = 40, 5
# A kernel's tiles seldom keep every lane busy.
_KERNEL_BIAS = 2


class ScatterPlan(NamedTuple):
    """A way to carry out a scatter, and its predicted cycles.

    The method `compared` is a kernel with a reduction for each row. The others are `ScatterRows`'s.
    """

    cycles: float
    layout: RowLayout
    method: Method | Literal["compared"]
    key: DType
    # The updates and the rows of each part.
    share: int
    rows: int
    # How many parts have the same rows.
    copies: int = 1
    tiles: RowTiles = RowTiles(1, 1)


def choose_plan(target: Target, space: ScatterSpace, fold: str, dtype: DType) -> ScatterPlan | None:
    """The fastest plan, or None if a kernel of indexed loads and stores is faster still."""
    layout = space.row_layout(target.hbm.burst_bytes // dtype.bytes)
    planner = _Planner(target, layout, "vadd" if fold == "vsub" else fold, dtype)
    is_direct = space.is_unique or fold == OVERWRITE
    indices = math.prod(space.extents[: space.index_rank])
    best = min(planner.plans(is_direct), key=lambda plan: plan.cycles, default=None)
    return best if best and best.cycles < planner.kernel(1 if is_direct else indices) else None


def _halvings(size: int) -> Iterator[int]:
    while size > 1:
        yield size
        size = divide_up(size, 2)
    yield 1


class _Planner:
    def __init__(self, target: Target, layout: RowLayout, fold: str, dtype: DType) -> None:
        self._target, self._layout, self._fold, self._dtype = target, layout, fold, dtype
        self._wide = total_type(fold, dtype)
        self._latency = target.hbm.latency_cycles
        self._queue_rate = target.queue_rate
        self._size = layout.rows * layout.width
        # To change the result in place, it must often be filled or copied first.
        self._filling = self._streaming(self._size * dtype.bytes)

    def kernel(self, steps: int) -> float:
        """The cycles of that plain kernel, which has one core and a round trip for each step."""
        layout, trips = self._layout, 1 if self._fold == OVERWRITE else 2
        moving = self._moving(layout.updates, layout.width, 1, trips, layout.stride)
        return self._filling + moving + (steps * trips + 1) * self._latency

    def plans(self, is_direct: bool) -> Iterator[ScatterPlan]:
        layout, cores = self._layout, self._target.cores
        # Two cores could not write the halves of one byte.
        in_place: list[Method] = [] if self._dtype.is_packed else ["merged"]
        if is_direct:
            if in_place and self._queue_rate < self._target.hbm_rate:
                yield from self._divided("direct", 1, layout.batches)
            return
        yield self._compared()
        for method in ("resident", *in_place):
            yield from self._divided(method, 1, layout.batches)
            for copies in _halvings(min(cores, layout.updates // _STREAMS)):
                if copies > 1:
                    yield from self._divided(method, copies, 1)

    def _compared(self) -> ScatterPlan:
        layout = self._layout
        count, rows = layout.updates // layout.batches, layout.rows // layout.batches
        steps = self._vector(layout.updates * rows * (2 * layout.width + 1)) / self._target.cores
        loading = self._streaming(layout.updates * (layout.width * self._dtype.bytes + I32.bytes))
        cycles = max(_KERNEL_BIAS * steps, loading) + self._combining(1)
        return ScatterPlan(cycles, layout, "compared", index_type(rows), count, rows)

    def _divided(self, method: Method, copies: int, batches: int) -> Iterator[ScatterPlan]:
        """A plan for each way to group the batches and to divide the columns that fits SRAM."""
        layout, cores = self._layout, self._target.cores
        for together in _halvings(divide_up(batches, min(cores, batches))):
            share = divide_up(layout.updates // batches * together, copies)
            rows = layout.rows // batches * together
            key = I32 if method == "resident" else index_type((rows + 1) * layout.width)
            parts, fitted = divide_up(layout.updates, share), 0
            for columns in _halvings(layout.width):
                if tiles := self._tiles(method, key, share, rows, columns):
                    plan = ScatterPlan(
                        0, layout, method, key, share, rows, parts if copies > 1 else 1
                    )
                    yield self._priced(plan._replace(tiles=tiles), parts)
                    fitted += 1
                    if fitted > 1 and parts * divide_up(layout.width, columns) >= cores:
                        break
            if fitted and self._tiles(method, key, share, rows, layout.width):
                return

    def _tiles(
        self, method: Method, key: DType, share: int, rows: int, columns: int
    ) -> RowTiles | None:
        """Tiles that fit, with the longest chunks that help and as many replicas as are cheap."""
        budget = min(self._target.sram.bytes, _MAX_SRAM_BYTES)
        if method == "resident" and rows * columns * self._wide.bytes > budget:
            return None

        def fits(tiles: RowTiles) -> bool:
            sizes = row_buffers(method, self._fold, self._dtype, key, rows, tiles).values()
            return sum(round_up(size, TILE_ALIGNMENT) * slots for size, slots in sizes) <= budget

        max_streams = _STREAMS if share >= _FEW_UPDATES else _FEW_STREAMS
        for most in _halvings(min(share, max(_ROWS_PER_LATENCY * self._latency, _MIN_CHUNK))):
            streams = 1 if method == "direct" else min(max_streams, most)
            chunk = round_up(divide_up(share, divide_up(share, most)), streams)
            if fits(tiles := RowTiles(chunk, columns, streams)):
                wanted = min(_MAX_REPLICAS, streams, share // rows) if method == "resident" else 1
                return next(filter(fits, (tiles._replace(replicas=n) for n in _halvings(wanted))))
        return None

    def _priced(self, plan: ScatterPlan, parts: int) -> ScatterPlan:
        target, layout, (chunk, columns, streams, replicas) = self._target, self._layout, plan.tiles
        tasks = parts * divide_up(layout.width, columns)
        cores, latency = min(tasks, target.cores), self._latency
        tile, waiting = self._vector(chunk * columns), target.vector.latency_cycles
        working: float = _CHUNK_CYCLES + 4 * (self._vector(chunk) + waiting)
        if plan.method != "direct":
            issuing = max(2 + _TRIP_CYCLES / streams, (waiting + 1) / streams)
            working += chunk * max(issuing, self._vector(columns))
            if self._wide is not self._dtype:
                working += tile

        if plan.method == "resident":
            first = latency + self._moving(chunk, columns, cores)
            totals = 2 * replicas * self._vector(plan.rows * columns)
            last = totals + latency + self._moving(plan.rows, columns, cores)
        else:
            trips = 1 if self._fold == OVERWRITE else 2
            stride = layout.stride if plan.copies == 1 else 1
            first = trips * latency + self._moving(chunk, columns, cores, trips, stride)
            if plan.method == "merged":
                table = 2 * chunk * target.hbm.burst_bytes * cores / target.hbm_rate
                first += 2 * latency + table
            working, last = working + trips * tile, latency
        steps = divide_up(plan.share, chunk)
        task = first + working + (steps - 1) * max(first, working) + last
        cycles = divide_up(tasks, cores) * task
        if plan.method == "resident":
            return plan._replace(cycles=cycles + self._combining(plan.copies))
        if plan.copies > 1:
            filling = self._streaming(plan.copies * self._size * self._wide.bytes) + latency
            return plan._replace(cycles=cycles + filling + self._combining(plan.copies))
        return plan._replace(cycles=cycles + self._filling)

    def _vector(self, elements: int) -> int:
        vector = self._target.vector
        slowness = vector.slow_factor if self._wide.bits == 64 else 1
        return divide_up(elements, vector.lanes) * slowness

    def _streaming(self, size: int) -> float:
        return size / min(self._target.hbm_rate, self._target.cores * self._queue_rate)

    def _moving(
        self, rows: int, columns: int, cores: int, trips: int = 0, stride: int = 1
    ) -> float:
        """The cycles for each of `cores` to load rows, and gather or scatter `trips` times."""
        hbm, size = self._target.hbm, self._dtype.bytes
        row = columns * size
        loaded = row if columns == self._layout.width else round_up(row, hbm.burst_bytes)
        indexed = round_up(
            columns * min(stride * size, max(hbm.burst_bytes, size)), hbm.burst_bytes
        )
        in_hbm = (I32.bytes + loaded + trips * indexed) * cores / self._target.hbm_rate
        return rows * max(in_hbm, (I32.bytes + row * max(trips, 1)) / self._queue_rate)

    def _combining(self, copies: int) -> float:
        """The cycles of the kernel that folds the totals into the result."""
        moving = self._streaming(self._size * (copies * self._wide.bytes + self._dtype.bytes))
        folding = self._vector(self._size * (copies + 2)) / self._target.cores
        return max(moving, folding) + 2 * self._latency + self._target.barrier_cycles
