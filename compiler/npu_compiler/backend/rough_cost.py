"""A kernel's cycles if each core takes its whole share as one tile. It needs no nest and no search.

Passes that weigh many alternatives use it. It holds only for shares that fit SRAM.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import (
    BITCAST,
    LOAD,
    MATMUL,
    SPLAT,
    STORE,
    Kernel,
    Node,
    free_axes,
    product_axes,
)
from npu_compiler.backend.memories import bandwidth_of, chained_latency
from npu_compiler.backend.rates import Factors, product_cycles, slowdown_of
from npu_compiler.backend.rounding import divide_up
from npu_visa.dtypes import F32
from npu_visa.target import Target

# The part of the less busy engine's work that the other's does not hide. Few tiles overlap little.
_UNHIDDEN = 0.7
# These parts of the traffic and of the latencies count. Residency and prefetch hide the rest.
_TRAFFIC_SHOWN, _LATENCY_SHOWN = 0.5, 0.25
# A kernel that holds no more than so many SRAMs is shared out, or halved, at little cost.
_AMPLE = 2
# Beyond this it runs so long that a search costs little beside a wrong choice.
_MAX_ROUGH_BYTES = 16 * 2**20


def core_counts(cores: int) -> tuple[int, ...]:
    """The counts of cores worth trying: all of them, and then each 2^k and 3 * 2^k below that.

    A larger chip thus has the choices of a smaller one.
    """
    fewer = {factor << k for factor in (1, 3) for k in range(cores.bit_length())}
    return cores, *sorted((count for count in fewer if count < cores), reverse=True)


class RoughCost:
    """Prices one kernel. In its methods, `shares` is how much of each axis one core takes."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self._kernel, self._target = kernel, target
        self._nodes = kernel.nodes()
        self._free = free = free_axes(self._nodes)
        self.transfers = [node for node in self._nodes if node.op in (LOAD, STORE)]
        self._products: list[tuple[Factors, tuple[Axes, ...]]] = []
        # The vector engine's passes over each set of axes, and its instructions.
        self._passes: dict[Axes, int] = defaultdict(int)
        self._instructions = 0
        for node in self._nodes:
            if node.op == MATMUL:
                sides = product_axes(node.folded, free[node.args[0]], free[node.args[1]])
                self._products.append(([arg.dtype for arg in node.args], sides))
            elif node.op not in (LOAD, STORE, SPLAT, BITCAST):
                self._passes[free[node] | node.folded] += slowdown_of(target, node)
                self._instructions += 1

    def compute(self, shares: Sequence[int]) -> float:
        """The cycles of one core's engines."""
        unit, matrix = self._target.vector, 0.0
        vector = self._instructions * unit.latency_cycles
        for axes, count in self._passes.items():
            vector += count * divide_up(_size(axes, shares), unit.lanes)
        for types, sides in self._products:
            batch, *sizes = (_size(axes, shares) for axes in sides)
            matrix += batch * float(product_cycles(self._target, types, *sizes))
        return max(matrix, vector) + _UNHIDDEN * min(matrix, vector)

    def traffic(self, shares: Sequence[int], cores: int) -> list[float]:
        """The cycles of each of its transfers, if that leaves its core."""
        return [self._transfer_cycles(node, shares, cores) for node in self.transfers]

    def _transfer_cycles(self, node: Node, shares: Sequence[int], cores: int) -> float:
        target, own = self._target, self._bytes(node, shares)
        bandwidth = bandwidth_of(target, node.tensor.space)
        cycles = own / min(bandwidth / cores, target.queue_rate)
        if target.has_noc and node.op == LOAD and not node.args:
            whole = self._bytes(node, self._kernel.extents) / bandwidth
            multicast = max(whole, own / min(target.noc.bytes_per_cycle, target.queue_rate))
            cycles = min(cycles, multicast)
        return target.dma.setup_cycles + cycles

    def _bytes(self, transfer: Node, shares: Sequence[int]) -> int:
        axes, size = self._free[transfer], transfer.dtype.bytes
        for position, _, length in transfer.access.windows:
            low, high = position.bounds(shares)
            axes, size = axes - position.axes, size * min(high - low + 1, length)
        return size * _size(axes, shares)

    def fits(self) -> bool:
        """Whether SRAM could about hold all that it loads and stores, and any value between."""
        extents = self._kernel.extents
        largest = max(_size(axes, extents) for axes in {*self._free.values()})
        held = sum(self._bytes(node, extents) for node in self.transfers) + F32.bytes * largest
        room = min(_AMPLE * self._target.sram.bytes, _MAX_ROUGH_BYTES)
        return not self._kernel.serial and held <= room

    def cycles(self) -> float:
        """The kernel's cycles, with the best way to share it among the cores."""
        kernel, target = self._kernel, self._target
        outer = kernel.outer_axes(self._free)
        axes = sorted(outer.difference(*(node.folded for node in self._nodes if node.folded)))
        # Neighbours most often share out a tensor's rows. If it cannot, they meet it through HBM.
        distances = (store.access.distances for store in kernel.stores)
        rows = {max(each, key=each.__getitem__) for each in distances if len(each) > 1}
        detour = 0 if rows.issubset(axes) else 2
        ways = {(tuple(kernel.extents), 1)}
        if not kernel.needs_one_core:
            for cores in core_counts(target.cores)[:-1]:
                ways.update(_shared_out(kernel.extents, [first, *axes], cores) for first in axes)
        best = math.inf
        for shares, cores in ways:
            traffic = _TRAFFIC_SHOWN * sum(self.traffic(shares, cores))
            barrier = target.barrier_cycles if cores > 1 else 0
            best = min(best, self.compute(shares) + traffic + barrier)
        latency = _LATENCY_SHOWN * chained_latency(self._nodes, target)
        return best + detour * target.hbm.latency_cycles + latency


def _shared_out(
    extents: Sequence[int], axes: Sequence[int], cores: int
) -> tuple[tuple[int, ...], int]:
    """Cut each axis in turn among the cores that are left. Give the shares and the cores used."""
    shares, used = [*extents], 1
    for axis in dict.fromkeys(axes):
        shares[axis] = divide_up(extents[axis], cores // used)
        used *= divide_up(extents[axis], shares[axis])
    return tuple(shares), used


def _size(axes: Axes, shares: Sequence[int]) -> int:
    return math.prod([shares[axis] for axis in axes])
