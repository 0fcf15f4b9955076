"""Cut a bitonic network into sweeps, each of which does all the stages that its tiles allow.

The first sweep sorts blocks of a row. Each doubling of those runs then takes a sweep for the stages
that reach across blocks, or several if a tile is too small, and one for those within a block:

    sort 1024    |    merge 2 x 1024 apart, merge 1024    |    merge 4 x 1024 apart, merge 1024

If only the start of a row is wanted, each block gives up its best, and those are sorted in turn.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from npu_compiler.backend.dialect.sort import (
    Component,
    Sweep,
    Term,
    computed_terms,
    is_plain,
    sram_bytes,
)
from npu_compiler.backend.rounding import divide_up, log2, next_power_of_two, round_up
from npu_visa.target import Target

# The instructions of a stage that wait for each other: compare, combine and select.
_DEPTH = 3
# Beyond so many tiles for each core, smaller ones even out no load and hide no transfer.
_AMPLE_TILES = 16


class SweepPlanner:
    def __init__(
        self, target: Target, components: tuple[Component, ...], comparator: tuple[Term, ...]
    ) -> None:
        self._target = target
        self._widths = [component.dtype.bytes for component in components]
        terms = [] if is_plain(components, comparator) else computed_terms(comparator)
        self._instructions = len(terms) + 2 * len(components)
        # The elements of the largest tile, for each number of slots.
        self._capacities = {
            slots: bisect.bisect_right(
                range(1, target.sram.bytes),
                target.sram.bytes,
                key=lambda elements: sram_bytes(components, comparator, elements, slots),
            )
            for slots in (1, 2)
        }

    def plan(self, rows: int, length: int, wanted: int) -> list[Sweep] | None:
        """The fastest way to the first `wanted` elements of each row, if SRAM allows any."""
        tallest = min(log2(next_power_of_two(length)), log2(self._capacities[1]))
        plans: list[list[tuple[float, Sweep]]] = []
        for height in (1 << bits for bits in range(tallest, 0, -1)):
            plans.append([*map(self._tiled, self._sweeps(rows, length, wanted, height))])
            blocks = divide_up(length, height)
            if blocks >= _AMPLE_TILES * divide_up(self._target.cores, rows) and len(plans) > 2:
                break
        if not plans:
            return None
        return [sweep for _, sweep in min(plans, key=lambda plan: sum(c for c, _ in plan))]

    def _sweeps(self, rows: int, length: int, wanted: int, height: int) -> Iterator[Sweep]:
        kept = next_power_of_two(wanted)
        while kept < height < length:
            best = divide_up(length, height) * kept
            yield Sweep(rows, length, best, height, 1, False, kept, 0)
            length = best
        if length <= height:
            height = next_power_of_two(length)
            yield Sweep(rows, length, wanted, height, 1, False, min(kept, height), 0)
            return

        # A tile must be wide enough for whole bursts.
        burst = next_power_of_two(divide_up(self._target.hbm.burst_bytes, max(self._widths)))
        reach = max(1 << log2(self._capacities[1] // burst or 1), 2)
        run, held = height, round_up(length, height)
        yield Sweep(rows, length, held, height, 1, False, height, run)
        while run < length:
            span = run = 2 * run
            while span > height:
                count, padded = min(span // height, reach), round_up(length, run)
                span //= count
                yield Sweep(rows, held, padded, count, span, True, count, run)
                held = padded
            yield Sweep(rows, held, held if run < length else wanted, height, 1, True, height, run)

    def _tiled(self, sweep: Sweep) -> tuple[float, Sweep]:
        """The sweep's cycles, and the sweep with the width and the slots that are fastest."""
        cores, choices = self._target.cores, []
        for slots, capacity in self._capacities.items():
            width = min(capacity // sweep.height, sweep.columns)
            while width:
                # Of the widths that give each core so many tiles, the least wastes least.
                trips = divide_up(sweep.strips * divide_up(sweep.columns, width), cores)
                even = divide_up(sweep.columns, trips * cores // sweep.strips)
                choices.append(sweep._replace(width=even, slots=slots))
                width = 0 if trips >= _AMPLE_TILES else even // 2
        return min((self._cycles(choice), choice) for choice in choices)

    def _cycles(self, sweep: Sweep) -> float:
        target, tiles = self._target, sweep.tiles
        transfer = self._transfer_cycles(sweep, min(tiles, target.cores))
        compute, trips = self._compute_cycles(sweep), divide_up(tiles, target.cores)
        each = compute + transfer if sweep.slots == 1 else max(compute, transfer)
        return target.barrier_cycles + compute + transfer + (trips - 1) * each

    def _transfer_cycles(self, sweep: Sweep, cores: int) -> float:
        target, hbm = self._target, self._target.hbm
        moved = 0
        for height in (min(sweep.height, sweep.input_length), sweep.kept):
            runs, run = (sweep.width, height) if sweep.spacing == 1 else (height, sweep.width)
            is_dense = sweep.spacing == 1 and sweep.blocks == 1
            burst = 1 if is_dense else hbm.burst_bytes
            moved += sum(runs * round_up(run * width, burst) for width in self._widths)
        rate = min(target.hbm_rate / cores, target.queue_rate)
        return 2 * hbm.latency_cycles + moved / rate

    def _compute_cycles(self, sweep: Sweep) -> float:
        vector, levels = self._target.vector, log2(sweep.kept)

        def work(height: int) -> int:
            return self._instructions * divide_up(height * sweep.width // 2, vector.lanes)

        def stage(height: int) -> int:
            return work(height) + _DEPTH * vector.latency_cycles

        # With one column, the last join and the last stage have a stride of 2.
        strided = 0 if sweep.width > 1 else 1 if sweep.merges else 2
        cycles = strided * (vector.stride_penalty - 1) * work(sweep.kept)
        if sweep.merges:
            return cycles + levels * stage(sweep.height)
        cycles += levels * (levels + 1) // 2 * stage(sweep.height)
        halved = (sweep.kept << n for n in range(log2(sweep.height) - levels))
        return cycles + sum(stage(2 * height) + levels * stage(height) for height in halved)
