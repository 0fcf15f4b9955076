"""What one evaluation of each step of a loop nest costs each resource."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import LOAD, Access, Kernel, Node
from npu_compiler.backend.dialect.partition import local_access, unit_axis
from npu_compiler.backend.dram import Abreast, dram_slowdown, row_cycles
from npu_compiler.backend.memories import bandwidth_of, chained_latency, exchange_load, latency_of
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
from npu_compiler.backend.tile.geometry import Geometry, greatest, product
from npu_visa.isa import MAX_RANK, Unit
from npu_visa.program import Space
from npu_visa.target import Target

# The scalar instructions that go with a loop's iteration, and with a DMA's address.
_LOOP_INSTRUCTIONS, _ADDRESS_INSTRUCTIONS = 8, 6

# The busiest links of the mesh's rows and of its columns, and the link that leads into a core.
_LINKS = "noc across", "noc down", "noc port"
SHARED = "hbm", "l2", "host", *_LINKS
# Transfers that wait for their first byte, each in an entry of the scoreboard.
REQUESTS = "requests"
# A queue is held while its transfer waits for anything. Cores go about in step, so the other
# memories and links then idle.
HELD = "held"
# Cycles by resource, by loop, and by the axes that the work varies along.
Charges = dict[tuple[str, Loop, Axes], Sizes]


class StepCosts:
    """Each figure has an entry for each of the geometry's candidates."""

    def __init__(self, kernel: Kernel, target: Target, geometry: Geometry) -> None:
        self._kernel, self._target, self._geometry = kernel, target, geometry
        self._tiles, self._skipping = geometry.tiles, geometry.skipping
        # What one evaluation costs each resource, summed over the steps that go at one pace.
        self.charges: Charges = {}
        self.runnable: Sizes = _count_long(geometry.tiles) <= MAX_RANK
        # The latencies that no other tile's work can hide.
        self.exposed: Sizes = chained_latency(kernel.nodes(), target)
        # The longest of the transfers that go at each pace.
        self.latencies: dict[tuple[Loop, Axes], Sizes] = {}
        self._multicast_latency: Sizes = 0
        # By direction: what a transfer takes beyond its share of DRAM, in a channel of its own.
        self._lags: dict[str, Sizes] = {"in": 0, "out": 0}
        spaces = {node.tensor.space for node in kernel.nodes() if node.reaches_hbm}
        self._mixes_resources = bool(geometry.cutting) or len(spaces) > 1
        # Whether each tile's loads wait for the last tile's stores.
        self.is_serial: Sizes = bool(kernel.serial)
        self._charge_steps(list(geometry.nest.steps()))
        self.exposed = self.exposed + self._multicast_latency + sum(self._lags.values())

    def _charge(self, resource: str, loop: Loop, varies: Axes, cycles: Sizes) -> None:
        key = resource, loop, varies
        self.charges[key] = self.charges[key] + cycles if key in self.charges else cycles

    def _charge_steps(self, steps: list[Step]) -> None:
        target = self._target
        # A kernel of one tile has no loops, and its addresses are constants.
        has_loops = product(self._geometry.counts) > 1
        per_transfer = np.where(has_loops, _ADDRESS_INSTRUCTIONS, 1)
        per_trip = np.where(has_loops, _LOOP_INSTRUCTIONS, 0)
        passes: Counter[tuple[Loop, Axes, Layout | Axes, int, bool]] = Counter()
        for step in steps:
            node = step.node
            issued: Sizes = per_transfer if step.view else 1
            if step.unit is Unit.MATRIX:
                self._charge_product(step)
            elif node.op == LOAD and step.unit is Unit.VECTOR:
                self._charge_unpacking(step)
                issued = per_transfer
            elif step.unit is Unit.VECTOR:
                space = step.free | node.folded if node.folded else step.layout
                slowdown, is_trimmed = slowdown_of(target, node), self._skipping.is_trimmed(step)
                passes[step.loop, step.varies, space, slowdown, is_trimmed] += 1
            elif step.unit is not Unit.SCALAR:
                self._charge_transfer(step)
                issued = per_transfer
            self._charge("scalar", step.loop, step.varies, issued)
        for (loop, varies, space, slowdown, is_trimmed), count in passes.items():
            size = self._geometry.elements(space)
            size = size * self._skipping.untrimmed if is_trimmed else size
            cycles = vector_cycles(target, size, slowdown) + target.vector.latency_cycles
            self._charge("vector", loop, varies, count * cycles)
        for loop in dict.fromkeys(step.loop for step in steps):
            self._charge("scalar", loop, loop.axes, per_trip)

    def _charge_product(self, step: Step) -> None:
        for operand in step.inputs:
            if any(scale > 1 for dim in operand.layout for _, scale in dim.terms):
                self.runnable = self.runnable & self._has_unit_stride(operand.layout)
            if operand.view and (axis := unit_axis(operand.view)) is not None:
                self.runnable = self.runnable & (self._tiles[axis] > 1)
        left, right = (operand.free for operand in step.inputs)
        cycles = cycles_of_product(self._target, step.node, self._geometry.elements, left, right)
        cycles = cycles * self._skipping.untrimmed if self._skipping.is_trimmed(step) else cycles
        self._charge("matrix", step.loop, step.varies, cycles)

    def _charge_unpacking(self, step: Step) -> None:
        """The vector engine fills a tile with padding, if it has windows, and copies into it."""
        access, vector = local_access(step.node), self._target.vector
        self._check_rank(access)
        slowdown = slowdown_of(self._target, step.node)
        cycles = vector_cycles(self._target, self._geometry.elements(step.layout), slowdown)
        distances = access.distances
        is_dense = not step.layout or any(distances[a] == 1 for a in step.layout[-1].axes)
        copying = cycles * (1 if is_dense else vector.stride_penalty) + vector.latency_cycles
        filling = cycles + vector.latency_cycles if access.windows else 0
        self._charge("vector", step.loop, step.varies, copying + filling)

    def _check_rank(self, access: Access) -> None:
        """A window takes an axis of the instruction, however small its tile."""
        if access.windows:
            rank = len(access.windows) + _count_long([self._tiles[a] for a in access.flat.axes])
            self.runnable = self.runnable & (rank <= MAX_RANK)

    def _has_unit_stride(self, layout: Layout) -> Sizes:
        result: Sizes = True
        for dim in layout:
            is_dense = (
                _count_long([self._tiles[axis] for axis, scale in dim.terms if scale == 1]) > 0
            )
            result = np.where(self._geometry.span(dim) > 1, is_dense, result)
        return result

    def _charge_transfer(self, step: Step) -> None:
        node, target = step.node, self._target
        access, width = node.access, node.dtype.bytes
        dims = [(abs(stride), self._tiles[axis]) for axis, stride in access.flat.terms]
        dims += [
            (abs(window.stride), np.minimum(self._geometry.span(window.position), window.size))
            for window in access.windows
            if window.position.terms
        ]
        self._check_rank(access)
        rows = self._geometry.elements(step.free - access.axes)
        if self._kernel.reads_own_output(node):
            # The scoreboard knows only the interval that holds all of a gather's rows.
            self.is_serial = self.is_serial | (rows > 1)
        # Tiles at a ragged edge are smaller, and the other cores get the bandwidth that they leave.
        filled = product(
            self._kernel.extents[axis] / (self._geometry.counts[axis] * self._tiles[axis])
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
        size = self._geometry.elements(step.layout) * width
        cycles = queue_cycles(target, size, transposes, is_store=node.op != LOAD)
        self._charge(f"dma {direction}", step.loop, step.free, cycles)
        if self._mixes_resources or target.dma.setup_cycles:
            held = target.dma.setup_cycles + greatest([cycles, *shared.values()])
            self._charge(f"{HELD} {direction}", step.loop, step.free, held)
        self._charge(REQUESTS, step.loop, step.free, latency)
        pace = step.loop, step.free
        self.latencies[pace] = np.maximum(self.latencies.get(pace, 0), latency)

    def _abreast(self, access: Access, element_bytes: float) -> Abreast:
        """How the cores divide the axis that is innermost in memory."""
        geometry, distances = self._geometry, access.distances
        axis = min(distances, key=distances.__getitem__, default=None)
        if axis is None or axis not in geometry.nest.axes:
            return Abreast(1, 0)
        count = geometry.counts[axis]
        # Without cuts, these are the fewest that any order of the loops gives.
        cores = ceil_div(count, geometry.own_counts[axis] if geometry.cutting else geometry.trips)
        return Abreast(cores, self._kernel.extents[axis] * distances[axis] * element_bytes)

    def _shared_cycles(
        self, node: Node, size: Sizes, filled: Sizes
    ) -> tuple[dict[str, Sizes], Sizes]:
        """Those of its memory and of the links, if each core moves this much, and its latency."""
        target, space = self._target, node.tensor.space
        traffic, latency = size * filled * self._geometry.cores, latency_of(target, space)
        crossing: list[Sizes] = []
        if self._geometry.cutting:
            sharers, load, hops = self._geometry.cutting.sharing(node, target)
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
            stride = self._geometry.elements(layout[position + 1 :])
            result = np.where(self._tiles[axis] > 1, stride > 1, result)
        return result


def _count_long(tiles: Sequence[np.ndarray]) -> Sizes:
    """How many of these axes an instruction would have to walk."""
    return np.count_nonzero(np.greater(tiles, 1), axis=0)
