"""The cost model: the cycles and the SRAM of one loop nest, for many tile sizes at once.

Each resource's busy time is summed over the steps. Multi-buffering overlaps the resources, so the
busiest one sets the pace, and only the first loads and the last stores stand in the open.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from npu_compiler.backend.dialect.kernel import (
    Kernel,
)
from npu_compiler.backend.nest.buffers import TileBuffer
from npu_compiler.backend.nest.loops import Loop, Step
from npu_compiler.backend.rates import (
    Sizes,
    ceil_div,
)
from npu_compiler.backend.tile.cuts import Cutting
from npu_compiler.backend.tile.geometry import Geometry, Repeats, greatest
from npu_compiler.backend.tile.step_costs import HELD, REQUESTS, SHARED, Charges, StepCosts
from npu_visa.isa import Unit
from npu_visa.program import TILE_ALIGNMENT
from npu_visa.target import Target

# Instructions count this much extra as work, which favours large tiles.
_ISSUE_WEIGHT = 20
# What is lost when memory and the engines are equally busy.
_CONTENTION = 0.1

_ENGINES = "matrix", "vector"
_ON_CORES = *_ENGINES, "scalar", "dma in", "dma out"


@dataclass(frozen=True, slots=True)
class Estimate:
    """Arrays with an entry for each candidate. One that cannot run takes infinitely long."""

    cycles: np.ndarray
    work: Sizes
    busy: dict[str, Sizes]
    # For each buffer.
    slots: list[Sizes]
    slot_bytes: list[Sizes]
    sram_bytes: Sizes


class CostModel:
    """`tiles` gives each axis an array of sizes. With `cores`, position i is a candidate."""

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        tiles: Sequence[np.ndarray],
        nest: Loop,
        cores: Sizes | Cutting,
    ) -> None:
        self._kernel, self._target = kernel, target
        self._geometry = Geometry(kernel, tiles, nest, cores)
        self._costs = StepCosts(kernel, target, self._geometry)

    def estimate(self, order: Sequence[int], buffers: Sequence[TileBuffer], room: int) -> Estimate:
        """`order` is that of the outer loop's axes, outermost first."""
        repeats = self._geometry.repeats_in(order)
        slots = [self._slots(buffer, repeats) for buffer in buffers]
        slot_bytes = [self._slot_bytes(buffer.first_writer) for buffer in buffers]
        nothing = np.zeros_like(self._geometry.tiles[0]) if self._geometry.tiles else np.zeros(1)
        sram = sum((count * size for count, size in zip(slots, slot_bytes)), nothing)
        fits = self._costs.runnable & (sram <= room)
        depth = self._depth(zip(buffers, slots, slot_bytes), room - sram)
        unevenness = self._geometry.skipping.unevenness(order, self._geometry.trips)
        cycles, work, busy = self._time(repeats, unevenness, depth)
        return Estimate(np.where(fits, cycles, np.inf), work, busy, slots, slot_bytes, sram)

    def _depth(self, buffers: Iterable[tuple[TileBuffer, Sizes, Sizes]], spare: Sizes) -> Sizes:
        """How many slots the loads have, given each buffer's slots and their size.

        Spare SRAM gives a third. Without multicast, counting on it makes tiles too short.
        """
        if not self._geometry.cutting:
            return 2
        loads = ((n, size) for buffer, n, size in buffers if buffer.first_writer.node.reaches_hbm)
        return np.where(sum(np.where(n > 1, size, 0) for n, size in loads) <= spare, 3, 2)

    def _slots(self, buffer: TileBuffer, repeats: Repeats) -> Sizes:
        """A buffer that is filled only once needs one slot."""
        if buffer.is_delayed or buffer.slots == 1:
            return buffer.slots
        step = buffer.first_writer
        return np.where(repeats(step.home, step.free) > 1, buffer.slots, 1)

    def _slot_bytes(self, step: Step) -> Sizes:
        size = self._geometry.elements(step.layout) * step.node.dtype.bytes
        return ceil_div(size, TILE_ALIGNMENT) * TILE_ALIGNMENT

    def _time(
        self, repeats: Repeats, unevenness: Sizes, depth: Sizes
    ) -> tuple[Sizes, Sizes, dict[str, Sizes]]:
        """The cycles, the work, and how long each resource is busy."""
        target = self._target
        totals = {key: repeats(*key[1:]) * cycles for key, cycles in self._costs.charges.items()}
        total, once = _by_resource(totals), _by_resource(self._costs.charges)
        used = [name for name in SHARED if f"{name} in" in total or f"{name} out" in total]
        shared = {name: total[f"{name} in"] + total[f"{name} out"] for name in used}
        crowded = greatest([0, *(total[f"{name} out"] for name in self._crowded(used))])
        loading = np.maximum(total["dma in"], total[f"{HELD} in"]) + crowded
        memory = greatest([*shared.values(), loading, total["dma out"], total[f"{HELD} out"]])
        compute = _engine_cycles(totals, repeats) * unevenness + crowded
        fill, drain = (
            greatest(once[f"{name} {way}"] for name in (*used, "dma")) for way in ("in", "out")
        )
        # A slot is refilled only once it has been used, so `depth` rounds wait out one latency.
        waits = ((repeats(*pace) - 1) * latency for pace, latency in self._costs.latencies.items())
        waiting = greatest([0, *waits]) * np.where(self._costs.is_serial, 2, 1 / depth)
        # An instruction holds its entry until it is done. Exposed latencies are added below.
        in_flight = total[REQUESTS] + memory + total["matrix"] + total["vector"]
        # The last tile is computed while the one before it is stored.
        last = once["matrix"] + once["vector"]
        storing = greatest([0, *(once[f"{name} out"] for name in used)])
        last = last - np.where(self._geometry.trips > 1, np.minimum(last, storing), 0)
        bounds = (
            in_flight / target.scalar.scoreboard_entries - self._costs.exposed,
            np.maximum(compute, total["scalar"]) + fill + drain,
            memory + last,
            waiting + (memory + compute) / depth,
        )
        cycles = greatest(bounds)
        cycles = cycles + _contention(np.minimum(memory, compute), cycles)
        barrier = target.barrier_cycles if self._kernel.outputs else 0
        cycles = cycles + self._costs.exposed + np.where(self._geometry.cores > 1, barrier, 0)

        busy = {name: total[name] for name in _ON_CORES}
        work = sum(shared.values()) + sum(busy.values()) + _ISSUE_WEIGHT * total["scalar"]
        busy["hbm"] = 0
        for name, each in shared.items():
            memory_name = name.split()[0]
            busy[memory_name] = np.maximum(busy.get(memory_name, 0), each)
        is_all_hbm = set(used) <= {"hbm"}
        return (
            cycles,
            work,
            busy | {"hbm latency" if is_all_hbm else "latency": waiting + self._costs.exposed},
        )

    def _crowded(self, used: list[str]) -> list[str]:
        """Cores in step all store at once, and crowd out the few that load for an inner loop."""
        streamed = {
            name for name, loop, _ in self._costs.charges if loop.parent and self._geometry.cutting
        }
        return [name for name in used if f"{name} in" in streamed]


def _by_resource(charges: Charges) -> dict[str, Sizes]:
    sums: dict[str, Sizes] = defaultdict(int)
    for (resource, _, _), cycles in charges.items():
        sums[resource] = sums[resource] + cycles
    return sums


def _engine_cycles(totals: Charges, repeats: Repeats) -> Sizes:
    """Engines overlap within a loop, and with the loops in it that need no vector work."""
    vector_loops = {loop for resource, loop, _ in totals if resource == "vector"}
    engines: dict[Loop, dict[str, Sizes]] = defaultdict(lambda: dict.fromkeys(_ENGINES, 0))
    for (resource, loop, _), cycles in totals.items():
        if resource in _ENGINES:
            while loop.parent and loop not in vector_loops:
                loop = loop.parent
            engines[loop][resource] = engines[loop][resource] + cycles
    compute: Sizes = 0
    for loop, work in engines.items():
        # The engines take turns for one iteration each time that the loop is entered.
        entries = repeats(loop.parent, loop.varies) if loop.parent else 1
        trips = repeats(loop, loop.axes)
        exposed = 1 if loop.alternates else entries / trips
        # A skew of one trip hides nothing behind a product that only some of the trips make.
        is_skewed = any(item.stage for item in loop.items)
        for item in loop.items if is_skewed else ():
            if isinstance(item, Step) and item.unit is Unit.MATRIX and not item.stage:
                exposed = np.where(repeats(loop, item.varies) < trips, 1, exposed)
        compute = compute + np.maximum(*work.values()) + np.minimum(*work.values()) * exposed
    return compute


def _contention(runner_up: Sizes, cycles: Sizes) -> Sizes:
    """Traffic comes in bursts, so a resource that is nearly the busiest holds the others up too."""
    # NumPy's powers round by the host's SIMD width, and a last bit can decide between schedules.
    share = runner_up / cycles
    cube = share * share * share
    return _CONTENTION * runner_up * cube * cube
