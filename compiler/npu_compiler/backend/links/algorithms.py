"""The algorithms of collectives, and the cost model that chooses among them.

Each is priced from the routes that it would take: latencies for its hops, bytes on its busiest
link, and the kernels that it needs between its steps. `structure/collectives.py` builds them.
"""

from __future__ import annotations

import enum
import functools
import math
from typing import NamedTuple

from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Exchange, Group, Rings
from npu_compiler.backend.links.topology import Topology
from npu_compiler.backend.rounding import divide_up
from npu_visa.target import Target

# A chip sends small blocks to at most so many peers in a step, and so O(log n) of them in all.
_MAX_PEERS = 16
# Tables grow as the square of the members. Only a ring along one axis may have more.
_MAX_MEMBERS = 256
# The scalar instructions that invite a sender, and put a block.
_MESSAGE_CYCLES = 24
# Stages load the links of a grid's longest side above the mean. Up to this factor they are used.
_MAX_IMBALANCE = 1.1


class Kind(enum.Enum):
    GATHER = enum.auto()
    SCATTER = enum.auto()  # It reduces too.
    ALL_TO_ALL = enum.auto()


class Algorithm(enum.Enum):
    # Each block goes straight to the chip that needs it.
    DIRECT = enum.auto()
    # Blocks pass round rings through all the members.
    RINGS = enum.auto()
    # They pass round rings along every axis of a grid at once, in a stage for each axis.
    STAGES = enum.auto()
    # The lines of a grid's first axis run a collective of their own, and so does the rest.
    PHASES = enum.auto()
    # Bruck's: in each step, chips send to a few that are evenly spaced, ever farther apart.
    SHIFTS = enum.auto()
    # An all-reduce may gather every tensor and fold them, or else reduce, scatter and gather.
    WHOLE = enum.auto()
    HALVES = enum.auto()


class Choice(NamedTuple):
    cycles: float
    algorithm: Algorithm


def radices_of(size: int) -> list[int]:
    """The peers of each step of shifts. Their product is the size if it can be, or just over."""
    steps = next(count for count in range(1, size + 1) if _MAX_PEERS**count >= size)
    radices = []
    for left in range(steps, 0, -1):
        fitting = [radix for radix in range(2, _MAX_PEERS + 1) if radix**left >= size]
        radices.append(next((radix for radix in fitting if size % radix == 0), fitting[0]))
        size = divide_up(size, radices[-1])
    return radices


@functools.lru_cache(maxsize=256)
def costs_of(target: Target, group: Group) -> Costs:
    return Costs(target, group)


class Costs:
    """Of collectives in groups like this one."""

    def __init__(self, target: Target, group: Group) -> None:
        self._target, self._group, self._size = target, group, len(group)
        self._topology = Topology.of(target)
        self.sides = self._topology.grid_of(group)
        self._is_grid = len(self.sides) > 1
        if self._is_grid:
            self._inner = costs_of(target, group[: self.sides[0]])
            self._outer = costs_of(target, group[:: self.sides[0]])

    def choose(self, kind: Kind, block_bytes: int) -> Choice:
        """A block is one member's part of what is gathered, or of what it sends."""
        cycles = {}
        if self._size <= _MAX_MEMBERS and self._may_message_all(block_bytes):
            pattern = Exchange(self._size, kind is not Kind.GATHER)
            cycles[Algorithm.DIRECT] = self._exchange(kind, pattern, block_bytes)
        if kind is not Kind.ALL_TO_ALL:
            reduces = kind is Kind.SCATTER
            if rings := self._rings(block_bytes):
                cycles[Algorithm.RINGS] = rings.cycles(block_bytes, self._target, reduces)
            if self._stages and not self._is_small(block_bytes * self._size // max(self.sides)):
                each = (route.cycles(block_bytes, self._target, reduces) for route in self._stages)
                cycles[Algorithm.STAGES] = sum(each)
        if self._is_grid:
            cycles[Algorithm.PHASES] = self._phases(kind, block_bytes)
        elif self._size > _MAX_PEERS:
            cycles[Algorithm.SHIFTS] = self._shifts(kind, block_bytes)
        return _fastest(cycles)

    def choose_all_reduce(self, elements: int, width: int) -> Choice:
        total, block = elements * width, divide_up(elements, self._size) * width
        cycles = {}
        # Only rings can cut their last blocks short. Otherwise the tensor is padded.
        if rings := self._rings(block):
            halves = (rings.cycles(block, self._target, reduces) for reduces in (True, False))
            cycles[Algorithm.RINGS] = sum(halves)
        padding = 2 * self._kernel(2 * total) if elements % self._size else 0
        cycles[Algorithm.HALVES] = padding + sum(
            self.choose(kind, block).cycles for kind in (Kind.SCATTER, Kind.GATHER)
        )
        gathering = self.choose(Kind.GATHER, total).cycles
        cycles[Algorithm.WHOLE] = gathering + self._kernel((self._size + 1) * total)
        if self._is_grid:
            phases = (
                part.choose_all_reduce(elements, width) for part in (self._inner, self._outer)
            )
            cycles[Algorithm.PHASES] = sum(choice.cycles for choice in phases)
        return _fastest(cycles)

    def shifts(self, kind: Kind) -> list[Exchange]:
        """A gather fetches from other members, nearest first. The others send, farthest first."""
        radices, scatters, steps = radices_of(self._size), kind is not Kind.GATHER, []
        sign = 1 if scatters else -1
        for number, radix in enumerate(radices):
            distance = math.prod(radices[:number])
            # Peers on both sides halve the hops. On a switch it is better to be one's own peer.
            behind = 0 if self._topology.is_switch else (radix - 1) * distance // 2
            steps.append(Exchange(radix, scatters, sign * distance, -sign * behind))
        return steps[::-1] if scatters else steps

    def _is_small(self, block_bytes: int) -> bool:
        """Whether a step's worth of them would leave in less than the latency."""
        latency = self._target.link.latency_cycles + self._target.hbm.latency_cycles
        return _MAX_PEERS * block_bytes < latency * self._target.link_rate

    def _may_message_all(self, block_bytes: int) -> bool:
        return self._size <= _MAX_PEERS or not self._is_small(block_bytes)

    @functools.cached_property
    def _winds(self) -> bool:
        """Whether a whole torus has rings through every chip, in place of stages.

        They load all links alike, but take a latency for each chip. A torus keeps to one of the
        two, since no chip could stand for the others where both met.
        """
        if not self._is_grid or self._size != self._topology.chips or self._size > _MAX_MEMBERS:
            return False
        passed = sum(route.blocks_passed for route in self._all_stages())
        is_uneven = passed > _MAX_IMBALANCE * (self._size - 1)
        is_wanted = is_uneven or self._size <= _MAX_PEERS
        return is_wanted and routes.ring_route(self._topology, self._group).winds

    def _all_stages(self) -> list[Rings]:
        return [routes.stage_route(self._topology, self._group, n) for n in range(len(self.sides))]

    @functools.cached_property
    def _stages(self) -> list[Rings]:
        return self._all_stages() if self._is_grid and not self._winds else []

    def _rings(self, block_bytes: int) -> Rings | None:
        if self._may_message_all(block_bytes) and not self._stages:
            return routes.ring_route(self._topology, self._group)
        return None

    def _kernel(self, moved_bytes: float) -> float:
        """One that HBM limits."""
        hbm_cycles = moved_bytes / self._target.hbm_rate + 2 * self._target.hbm.latency_cycles
        return hbm_cycles + self._target.barrier_cycles

    def _exchange(self, kind: Kind, pattern: Exchange, block_bytes: int) -> float:
        route = routes.rough_exchange(self._topology, self._group, pattern)
        copying = 2 * pattern.peers * block_bytes / self._target.hbm_rate
        cycles = max(route.cycles(block_bytes, self._target), copying)
        folding = self._kernel((pattern.peers + 1) * block_bytes) if kind is Kind.SCATTER else 0
        return cycles + pattern.peers * _MESSAGE_CYCLES + folding

    def _phases(self, kind: Kind, block_bytes: int) -> float:
        outer = self._outer.choose(kind, block_bytes * self._inner._size).cycles
        if kind is not Kind.ALL_TO_ALL:
            return outer + self._inner.choose(kind, block_bytes).cycles
        inner = self._inner.choose(kind, block_bytes * self._outer._size).cycles
        return outer + inner + 2 * self._kernel(2 * self._size * block_bytes)  # To transpose.

    def _shifts(self, kind: Kind, block_bytes: int) -> float:
        steps, total = self.shifts(kind), self._size * block_bytes
        # Blocks go in the order of their distance, so the tensor is doubled and a window copied.
        rotating = self._kernel(3 * total) + self._kernel(2 * total)
        if kind is not Kind.ALL_TO_ALL:
            each = (self._exchange(kind, step, abs(step.step) * block_bytes) for step in steps)
            return rotating + sum(each)
        each = (self._exchange(kind, step, total // step.peers) for step in steps)
        return 2 * rotating + sum(each) + len(steps) * self._kernel(2 * total)


def _fastest(cycles: dict[Algorithm, float]) -> Choice:
    """Of two that are as fast, the first."""
    algorithm = min(cycles, key=cycles.__getitem__)
    return Choice(cycles[algorithm], algorithm)
