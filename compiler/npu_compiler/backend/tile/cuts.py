"""How many ways to cut a kernel's tiles among cores that multicast, for many tile sizes at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import LOAD, Kernel, Node
from npu_compiler.backend.dialect.partition import banded_axes
from npu_compiler.backend.dialect.schedule import Cut
from npu_compiler.backend.memories import LinkLoad, bandwidth_of, mesh_of, multicast_load
from npu_compiler.backend.rates import Sizes, ceil_div
from npu_compiler.backend.rough_cost import core_counts
from npu_visa.target import Target

# The axes of each cut.
CutAxes = tuple[tuple[int, ...], ...]

# The part of the shorter of traffic and compute that is taken to show.
_UNHIDDEN = 0.1


def may_be_cut(kernel: Kernel, target: Target) -> bool:
    """Whether the kernel's cores could multicast, for which they must keep in step.

    They cannot if they skip different tiles, or wait for their own stores.
    """
    is_steady = not (kernel.serial or kernel.needs_one_core or banded_axes(kernel))
    return target.has_noc and target.cores > 1 and is_steady


def is_shareable(node: Node) -> bool:
    return node.op == LOAD and node.reaches_hbm and not node.args


def lacked_by(node: Node, cuts: CutAxes) -> list[int]:
    """The numbers of the cuts that it could be multicast along."""
    if not is_shareable(node):
        return []
    return [number for number, axes in enumerate(cuts) if node.access.axes.isdisjoint(axes)]


class Cutting:
    """Cuts along the same axes, for many candidates at once.

    `counts` has the number of tiles along each axis, and `ways` the most ways for each cut.
    """

    def __init__(self, axes: CutAxes, counts: Sequence[Sizes], ways: Sequence[Sizes]) -> None:
        self.axes = axes
        self._totals = [math.prod(counts[axis] for axis in each) for each in axes]
        self._shares = [*map(ceil_div, self._totals, ways)]
        self.ways = [*map(ceil_div, self._totals, self._shares)]
        # As one core walks them, a cut's first axis stands for all of its axes.
        self.own_counts = [*counts]
        for each, share in zip(axes, self._shares):
            for axis in each:
                self.own_counts[axis] = share if axis == each[0] else 1

    def widened(self, varies: Axes) -> Axes:
        return varies.union(*(each for each in self.axes if not varies.isdisjoint(each)))

    def cuts_at(self, i: int) -> tuple[Cut, ...]:
        cuts = (Cut(each, int(ways[i])) for each, ways in zip(self.axes, self.ways))
        return tuple([cut for cut in cuts if cut.ways > 1])

    def sharing(self, node: Node, target: Target) -> tuple[Sizes, LinkLoad, Sizes]:
        """How many cores get each load on average, what that asks of the links, and the hops."""
        sharers: Sizes = 1
        best: Sizes = 1
        across = down = hops = 0
        for number in lacked_by(node, self.axes):
            ways = self.ways[number]
            others = self.ways[1 - number] if len(self.ways) > 1 else np.ones_like(ways)
            found = _loads(mesh_of(target)[1], ways, others, is_major=number == 0)
            is_wider = ways > best
            sharers = np.where(is_wider, self._totals[number] / self._shares[number], sharers)
            across, down, hops = np.where(
                is_wider, found, np.broadcast_arrays(across, down, hops, ways)[:3]
            )
            best = np.maximum(best, ways)
        return sharers, LinkLoad(across, down), hops


def _loads(columns: int, ways: np.ndarray, others: np.ndarray, is_major: bool) -> np.ndarray:
    # A complex number holds each pair, since NumPy is slow to find unique rows.
    pairs, where = np.unique(ways + 1j * others, return_inverse=True)
    found = (multicast_load(columns, int(p.real), int(p.imag), is_major) for p in pairs.tolist())
    return np.array([(*load, hops) for load, hops in found]).T[:, where]


@cache
def _arrangements(cores: int) -> np.ndarray:
    """Pairs of ways that fill the chip, or a round number of its cores."""
    pairs = {
        (count // (count // ways), count // ways)
        for count in core_counts(cores)[:4]
        for ways in range(1, count + 1)
    }
    return np.array(sorted(pairs), float).T


def choose_ways(
    kernel: Kernel, target: Target, axes: CutAxes, counts: Sequence[Sizes], compute: float
) -> list[Sizes]:
    """How many ways each of two cuts should go. `compute` is one core's cycles for it all."""
    ways = _arrangements(target.cores)[:, :, None]
    totals = [math.prod(counts[axis] for axis in each) for each in axes]
    shares = [*map(ceil_div, totals, ways)]
    cycles = compute * shares[0] * shares[1] / (totals[0] * totals[1])
    traffic: Sizes = 0
    for node in filter(is_shareable, kernel.nodes()):
        size = min(kernel.size(node.access.axes), node.tensor.size) * node.dtype.bytes
        # Each wave along a cut that it lacks may fetch it again.
        lacked = lacked_by(node, axes)
        moved = size * math.prod(shares[number] for number in lacked)
        rate: Sizes = bandwidth_of(target, node.tensor.space)
        if len(lacked) == 1:
            own, groups = ways[lacked[0]], ways[1 - lacked[0]]
            across, down, _ = _loads(mesh_of(target)[1], own[:, 0], groups[:, 0], lacked == [0])
            crowding = np.maximum(np.maximum(across, down), 1)[:, None]
            rate = np.minimum(rate, target.noc.bytes_per_cycle * groups / crowding)
        traffic = traffic + moved / rate
    prices = np.maximum(cycles, traffic) + _UNHIDDEN * np.minimum(cycles, traffic)
    # Of equals, the squarest makes the smallest groups.
    best = (prices * (1 + 1e-6 * ways.sum(axis=0))).argmin(axis=0)
    return [ways[0, best, 0], ways[1, best, 0]]
