"""The cost model: the cycles and the SRAM of one loop nest, for many tile sizes at once.

Each resource's busy time is summed over the steps. Multi-buffering overlaps the resources, so the
busiest one sets the pace, and only the first loads and the last stores stand in the open.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.kernel import (
    LOAD,
    Access,
    Kernel,
    Node,
)
from npu_compiler.backend.dialect.partition import local_access, unit_axis
from npu_compiler.backend.dram import Abreast, dram_slowdown, row_cycles
from npu_compiler.backend.memories import bandwidth_of, chained_latency, exchange_load, latency_of
from npu_compiler.backend.nest.bands import bands_of
from npu_compiler.backend.nest.buffers import TileBuffer
from npu_compiler.backend.nest.loops import Layout, Loop, Step
from npu_compiler.backend.rates import (
    Sizes,
    burst_bytes,
    ceil_div,
    queue_cycles,
    slowdown_of,
    vector_cycles,
)
from npu_compiler.backend.tile.bound import cycles_of_product
from npu_compiler.backend.tile.cuts import Cutting
from npu_compiler.backend.tile.skipping import Skipping
from npu_visa.isa import MAX_RANK, Unit
from npu_visa.program import TILE_ALIGNMENT, Space
from npu_visa.target import Target

# The scalar instructions that go with a loop's iteration, and with a DMA's address.
_LOOP_INSTRUCTIONS, _ADDRESS_INSTRUCTIONS = 8, 6
# Instructions count this much extra as work, which favours large tiles.
_ISSUE_WEIGHT = 20
# What is lost when memory and the engines are equally busy.
_CONTENTION = 0.1

_ENGINES = "matrix", "vector"
_ON_CORES = *_ENGINES, "scalar", "dma in", "dma out"
# The busiest links of the mesh's rows and of its columns, and the link that leads into a core.
_LINKS = "noc across", "noc down", "noc port"
_SHARED = "hbm", "l2", "host", *_LINKS
# Transfers that wait for their first byte, each in an entry of the scoreboard.
_REQUESTS = "requests"
# A queue is held while its transfer waits for anything. Cores go about in step, so the other
# memories and links then idle.
_HELD = "held"
# Cycles by resource, by loop, and by the axes that the work varies along.
Charges = dict[tuple[str, Loop, Axes], Sizes]
# How often a core evaluates what lies in this loop and varies along these axes.
Repeats = Callable[[Loop, Axes], Sizes]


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
        self._kernel, self._target, self._tiles, self._nest = kernel, target, tiles, nest
        self._counts = [ceil_div(extent, tile) for extent, tile in zip(kernel.extents, tiles)]
        # The elements of a tile, by its axes or by its layout.
        self._sizes: dict[Axes | Layout, Sizes] = {}

        tile_count = _product(self._counts[axis] for axis in nest.axes)
        self._cutting = cores if isinstance(cores, Cutting) else None
        self._own_counts = self._cutting.own_counts if self._cutting else self._counts
        if self._cutting:
            self._trips = _product(self._own_counts[axis] for axis in nest.axes)
        else:
            self._trips = ceil_div(tile_count, cores)
        self._cores = tile_count / self._trips
        # What one evaluation costs each resource, summed over the steps that go at one pace.
        self._charges: Charges = {}
        self._runnable: Sizes = _count_long(tiles) <= MAX_RANK
        # The latencies that no other tile's work can hide.
        self._exposed: Sizes = chained_latency(kernel.nodes(), target)
        # The longest of the transfers that go at each pace.
        self._latencies: dict[tuple[Loop, Axes], Sizes] = {}
        self._multicast_latency: Sizes = 0
        # By direction: what a transfer takes beyond its share of DRAM, in a channel of its own.
        self._lags: dict[str, Sizes] = {"in": 0, "out": 0}
        spaces = {node.tensor.space for node in kernel.nodes() if node.reaches_hbm}
        self._mixes_resources = bool(self._cutting) or len(spaces) > 1
        # Whether each tile's loads wait for the last tile's stores.
        self._is_serial: Sizes = bool(kernel.serial)
        self._skipping = Skipping(kernel.extents, tiles, nest)
        self._charge_steps(list(nest.steps()))
        self._exposed = self._exposed + self._multicast_latency + sum(self._lags.values())

    def _elements(self, space: Axes | Layout) -> Sizes:
        if space not in self._sizes:
            sides = (
                self._span(dim) if isinstance(dim, Affine) else self._tiles[dim] for dim in space
            )
            self._sizes[space] = _product(sides)
        return self._sizes[space]

    def _span(self, dim: Affine) -> Sizes:
        (axis, scale), *others = dim.terms
        if scale == 1 and not others:
            return self._tiles[axis]
        return 1 + sum(scale * (self._tiles[axis] - 1) for axis, scale in dim.terms)

    def _charge(self, resource: str, loop: Loop, varies: Axes, cycles: Sizes) -> None:
        key = resource, loop, varies
        self._charges[key] = self._charges[key] + cycles if key in self._charges else cycles

    def _charge_steps(self, steps: list[Step]) -> None:
        target = self._target
        # A kernel of one tile has no loops, and its addresses are constants.
        has_loops = _product(self._counts) > 1
        per_transfer = np.where(has_loops, _ADDRESS_INSTRUCTIONS, 1)
        per_trip = np.where(has_loops, _LOOP_INSTRUCTIONS, 0)
        passes: Counter[tuple[Loop, Axes, Layout | Axes, int, bool]] = Counter()
        for step in steps:
            node = step.node
            issued: Sizes = 1
            if step.view:
                issued = per_transfer
            if step.unit is Unit.SCALAR:
                pass
            elif step.unit is Unit.MATRIX:
                self._charge_product(step)
            elif node.op == LOAD and step.unit is Unit.VECTOR:
                self._charge_unpacking(step)
                issued = per_transfer
            elif step.unit is Unit.VECTOR:
                space = step.free | node.folded if node.folded else step.layout
                slowdown, is_trimmed = slowdown_of(target, node), self._skipping.is_trimmed(step)
                passes[step.loop, step.varies, space, slowdown, is_trimmed] += 1
            else:
                self._charge_transfer(step)
                issued = per_transfer
            self._charge("scalar", step.loop, step.varies, issued)
        for (loop, varies, space, slowdown, is_trimmed), count in passes.items():
            size = (
                self._elements(space) * self._skipping.untrimmed
                if is_trimmed
                else self._elements(space)
            )
            cycles = vector_cycles(target, size, slowdown) + target.vector.latency_cycles
            self._charge("vector", loop, varies, count * cycles)
        for loop in dict.fromkeys(step.loop for step in steps):
            self._charge("scalar", loop, loop.axes, per_trip)

    def _charge_product(self, step: Step) -> None:
        for operand in step.inputs:
            if any(scale > 1 for dim in operand.layout for _, scale in dim.terms):
                self._runnable = self._runnable & self._has_unit_stride(operand.layout)
            if operand.view and (axis := unit_axis(operand.view)) is not None:
                self._runnable = self._runnable & (self._tiles[axis] > 1)
        left, right = (operand.free for operand in step.inputs)
        cycles = cycles_of_product(self._target, step.node, self._elements, left, right)
        cycles = cycles * self._skipping.untrimmed if self._skipping.is_trimmed(step) else cycles
        self._charge("matrix", step.loop, step.varies, cycles)

    def _charge_unpacking(self, step: Step) -> None:
        """The vector engine fills a tile with padding, if it has windows, and copies into it."""
        access, vector = local_access(step.node), self._target.vector
        self._check_rank(access)
        slowdown = slowdown_of(self._target, step.node)
        cycles = vector_cycles(self._target, self._elements(step.layout), slowdown)
        distances = access.distances
        is_dense = not step.layout or any(distances[a] == 1 for a in step.layout[-1].axes)
        copying = cycles * (1 if is_dense else vector.stride_penalty) + vector.latency_cycles
        filling = cycles + vector.latency_cycles if access.windows else 0
        self._charge("vector", step.loop, step.varies, copying + filling)

    def _check_rank(self, access: Access) -> None:
        """A window takes an axis of the instruction, however small its tile."""
        if access.windows:
            rank = len(access.windows) + _count_long([self._tiles[a] for a in access.flat.axes])
            self._runnable = self._runnable & (rank <= MAX_RANK)

    def _has_unit_stride(self, layout: Layout) -> Sizes:
        result: Sizes = True
        for dim in layout:
            is_dense = (
                _count_long([self._tiles[axis] for axis, scale in dim.terms if scale == 1]) > 0
            )
            result = np.where(self._span(dim) > 1, is_dense, result)
        return result

    def _charge_transfer(self, step: Step) -> None:
        node, target = step.node, self._target
        access, width = node.access, node.dtype.bytes
        dims = [(abs(stride), self._tiles[axis]) for axis, stride in access.flat.terms]
        dims += [
            (abs(window.stride), np.minimum(self._span(window.position), window.size))
            for window in access.windows
            if window.position.terms
        ]
        self._check_rank(access)
        rows = self._elements(step.free - access.axes)
        if self._kernel.reads_own_output(node):
            # The scoreboard knows only the interval that holds all of a gather's rows.
            self._is_serial = self._is_serial | (rows > 1)
        # Tiles at a ragged edge are smaller, and the other cores get the bandwidth that they leave.
        filled = _product(
            self._kernel.extents[axis] / (self._counts[axis] * self._tiles[axis])
            for axis in step.free
        )
        filled = filled * self._skipping.untrimmed if self._skipping.is_trimmed(step) else filled
        stored = 0.5 if node.dtype.is_packed else width
        row_bytes = burst_bytes(target, stored, dims)
        direction = "in" if node.op == LOAD else "out"
        shared, latency = self._shared_cycles(node, row_bytes * rows, filled)
        if target.hbm.channels and "hbm" in shared:
            abreast, span = self._abreast(access, stored), node.tensor.bytes
            slowdown = dram_slowdown(target, stored, dims, node.op != LOAD, abreast, span)
            shared["hbm"] = shared["hbm"] * slowdown
            lag = np.maximum(row_cycles(target, row_bytes) - shared["hbm"], 0)
            latency = latency + lag
            self._lags[direction] = np.maximum(self._lags[direction], lag)
        for resource, cycles in shared.items():
            self._charge(f"{resource} {direction}", step.loop, step.free, cycles)

        layout = step.layout if node.op == LOAD else step.inputs[0].layout
        transposes = self._transposes(access.distances, layout)
        size = self._elements(step.layout) * width
        cycles = queue_cycles(target, size, transposes, is_store=node.op != LOAD)
        self._charge(f"dma {direction}", step.loop, step.free, cycles)
        if self._mixes_resources or target.dma.setup_cycles:
            held = target.dma.setup_cycles + _greatest([cycles, *shared.values()])
            self._charge(f"{_HELD} {direction}", step.loop, step.free, held)
        self._charge(_REQUESTS, step.loop, step.free, latency)
        pace = step.loop, step.free
        self._latencies[pace] = np.maximum(self._latencies.get(pace, 0), latency)

    def _abreast(self, access: Access, element_bytes: float) -> Abreast:
        """How the cores divide the axis that is innermost in memory."""
        distances = access.distances
        axis = min(distances, key=distances.__getitem__, default=None)
        if axis is None or axis not in self._nest.axes:
            return Abreast(1, 0)
        count = self._counts[axis]
        # Without cuts, these are the fewest that any order of the loops gives.
        cores = ceil_div(count, self._own_counts[axis] if self._cutting else self._trips)
        return Abreast(cores, self._kernel.extents[axis] * distances[axis] * element_bytes)

    def _shared_cycles(
        self, node: Node, size: Sizes, filled: Sizes
    ) -> tuple[dict[str, Sizes], Sizes]:
        """Those of its memory and of the links, if each core moves this much, and its latency."""
        target, space = self._target, node.tensor.space
        traffic, latency = size * filled * self._cores, latency_of(target, space)
        crossing: list[Sizes] = []
        if self._cutting:
            sharers, load, hops = self._cutting.sharing(node, target)
            traffic, crossing = traffic / sharers, [size * load.across, size * load.down, 0]
            delay = 2 * hops * target.noc.hop_cycles
            latency = latency + delay
            self._multicast_latency = np.maximum(self._multicast_latency, delay)
        cycles = {}
        if space is Space.CORES:
            own = *(traffic * share for share in exchange_load(target)), size * filled
            crossing = [a + b for a, b in zip(own, crossing or (0, 0, 0))]
        else:
            cycles[space.value] = traffic / bandwidth_of(target, space)
        cycles |= {link: n / target.noc.bytes_per_cycle for link, n in zip(_LINKS, crossing)}
        return cycles, latency

    def _transposes(self, distances: dict[int, int], layout: Layout) -> Sizes:
        """Whether the tile's innermost axis in HBM is strided in SRAM. Tiles of 1 do not count."""
        axes = sorted(distances, key=distances.__getitem__)
        if not axes or not any(axes[0] in dim.axes for dim in layout[:-1]):
            return False
        result: Sizes = False
        for axis in reversed(axes):
            position = max((i for i, dim in enumerate(layout) if axis in dim.axes), default=-1)
            stride = self._elements(layout[position + 1 :])
            result = np.where(self._tiles[axis] > 1, stride > 1, result)
        return result

    def estimate(self, order: Sequence[int], buffers: Sequence[TileBuffer], room: int) -> Estimate:
        """`order` is that of the outer loop's axes, outermost first."""
        repeats = self._repeats_in(order)
        slots = [self._slots(buffer, repeats) for buffer in buffers]
        slot_bytes = [self._slot_bytes(buffer.first_writer) for buffer in buffers]
        nothing = np.zeros_like(self._tiles[0]) if self._tiles else np.zeros(1)
        sram = sum((count * size for count, size in zip(slots, slot_bytes)), nothing)
        fits = self._runnable & (sram <= room)
        depth = self._depth(zip(buffers, slots, slot_bytes), room - sram)
        unevenness = self._skipping.unevenness(order, self._trips)
        cycles, work, busy = self._time(repeats, unevenness, depth)
        return Estimate(np.where(fits, cycles, np.inf), work, busy, slots, slot_bytes, sram)

    def _depth(self, buffers: Iterable[tuple[TileBuffer, Sizes, Sizes]], spare: Sizes) -> Sizes:
        """How many slots the loads have, given each buffer's slots and their size.

        Spare SRAM gives a third. Without multicast, counting on it makes tiles too short.
        """
        if not self._cutting:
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
        size = self._elements(step.layout) * step.node.dtype.bytes
        return ceil_div(size, TILE_ALIGNMENT) * TILE_ALIGNMENT

    def _time(
        self, repeats: Repeats, unevenness: Sizes, depth: Sizes
    ) -> tuple[Sizes, Sizes, dict[str, Sizes]]:
        """The cycles, the work, and how long each resource is busy."""
        target = self._target
        totals = {key: repeats(*key[1:]) * cycles for key, cycles in self._charges.items()}
        total, once = _by_resource(totals), _by_resource(self._charges)
        used = [name for name in _SHARED if f"{name} in" in total or f"{name} out" in total]
        shared = {name: total[f"{name} in"] + total[f"{name} out"] for name in used}
        crowded = _greatest([0, *(total[f"{name} out"] for name in self._crowded(used))])
        loading = np.maximum(total["dma in"], total[f"{_HELD} in"]) + crowded
        memory = _greatest([*shared.values(), loading, total["dma out"], total[f"{_HELD} out"]])
        compute = _engine_cycles(totals, repeats) * unevenness + crowded
        fill, drain = (
            _greatest(once[f"{name} {way}"] for name in (*used, "dma")) for way in ("in", "out")
        )
        # A slot is refilled only once it has been used, so `depth` rounds wait out one latency.
        waits = ((repeats(*pace) - 1) * latency for pace, latency in self._latencies.items())
        waiting = _greatest([0, *waits]) * np.where(self._is_serial, 2, 1 / depth)
        # An instruction holds its entry until it is done. Exposed latencies are added below.
        in_flight = total[_REQUESTS] + memory + total["matrix"] + total["vector"]
        # The last tile is computed while the one before it is stored.
        last = once["matrix"] + once["vector"]
        storing = _greatest([0, *(once[f"{name} out"] for name in used)])
        last = last - np.where(self._trips > 1, np.minimum(last, storing), 0)
        bounds = (
            in_flight / target.scalar.scoreboard_entries - self._exposed,
            np.maximum(compute, total["scalar"]) + fill + drain,
            memory + last,
            waiting + (memory + compute) / depth,
        )
        cycles = _greatest(bounds)
        cycles = cycles + _contention(np.minimum(memory, compute), cycles)
        barrier = target.barrier_cycles if self._kernel.outputs else 0
        cycles = cycles + self._exposed + np.where(self._cores > 1, barrier, 0)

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
            busy | {"hbm latency" if is_all_hbm else "latency": waiting + self._exposed},
        )

    def _crowded(self, used: list[str]) -> list[str]:
        """Cores in step all store at once, and crowd out the few that load for an inner loop."""
        streamed = {name for name, loop, _ in self._charges if loop.parent and self._cutting}
        return [name for name in used if f"{name} in" in streamed]

    def _repeats_in(self, order: Sequence[int]) -> Repeats:
        @cache
        def repeats(loop: Loop, varies: Axes) -> Sizes:
            if loop.parent is None:
                varies = self._cutting.widened(varies) if self._cutting else varies
                return self._evaluations(order, varies, self._trips)
            trips = _product(self._counts[axis] for axis in loop.axes)
            own = self._evaluations(sorted(loop.axes), varies, trips)
            if bands := bands_of(loop):
                rows = self._evaluations(order, bands[0].rest.axes, self._trips)
                own = np.maximum(own * self._skipping.visited(loop, rows), 1)
            return repeats(loop.parent, loop.varies) * own

        return repeats

    def _evaluations(self, order: Sequence[int], varies: Axes, trips: Sizes) -> Sizes:
        """A value lasts until an axis that it varies along moves."""
        if varies.issuperset(order):
            return trips
        period: Sizes = 1
        lasts: Sizes = True
        for axis in reversed(order):
            if axis in varies:
                lasts = lasts & (self._own_counts[axis] == 1)
            else:
                period = np.where(lasts, period * self._own_counts[axis], period)
        is_constant = lasts
        straddles = (trips % period > 0) & (period % trips > 0)
        return np.where(is_constant, 1, ceil_div(trips, period) + np.where(straddles, 1, 0))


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


def _count_long(tiles: Sequence[np.ndarray]) -> Sizes:
    """How many of these axes an instruction would have to walk."""
    return np.count_nonzero(np.greater(tiles, 1), axis=0)


def _greatest(values: Iterable[Sizes]) -> Sizes:
    return reduce(np.maximum, values)


def _product(factors: Iterable[Sizes]) -> Sizes:
    result: Sizes = None
    for factor in factors:
        result = factor if result is None else result * factor
    return 1 if result is None else result
