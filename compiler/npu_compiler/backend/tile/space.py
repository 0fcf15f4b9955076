"""The candidates for a kernel, as lattices of choices whose points are priced in batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.rates import Sizes, ceil_div
from npu_compiler.backend.rough_cost import core_counts
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.tile.bound import compute_cycles
from npu_compiler.backend.tile.candidates import (
    Family,
    Limits,
    loop_orders,
)
from npu_compiler.backend.tile.cuts import CutAxes, Cutting, choose_ways, lacked_by, may_be_cut
from npu_compiler.backend.tile.pricing import WORK_WEIGHT, Pricer
from npu_visa.target import Target

# Candidates priced at once. A larger space is searched coarsely, then finely around the best.
_BATCH = 2000
_MAX_NESTS, _MAX_CUTTINGS = 8, 3

# For each family, the numbers of some of its choices.
Lattice = list[list[int]]


class Found(NamedTuple):
    schedule: Schedule
    space: SearchSpace
    # The choice that it took on each side of the lattice.
    picks: list[int]

    @property
    def price(self) -> float:
        return self.schedule.predicted.price(WORK_WEIGHT)


def nest_lattices(families: list[Family]) -> list[Lattice]:
    """A lattice for each loop nest. A folded family has a loop unless its tile is whole.

    If there are too many, these are the ones with the fewest loops and with the most.
    """
    options = []
    for family in families:
        choices = list(range(len(family.choices)))
        options.append([choices] if family.is_outer or len(choices) == 1 else [[0], choices[1:]])
    if math.prod(map(len, options)) <= _MAX_NESTS:
        return [*map(list, itertools.product(*options))]
    first, last = (
        [*map(list, itertools.islice(itertools.product(*ordered), _MAX_NESTS // 2))]
        for ordered in (options, [sides[::-1] for sides in options])
    )
    return first + last[::-1]


def cut_axes(
    kernel: Kernel, target: Target, families: list[Family], limits: Limits
) -> list[CutAxes]:
    """The axes of each way to cut that would let cores share some load. The first is no cut."""
    if not may_be_cut(kernel, target):
        return [()]
    if limits.split:
        axis = limits.split.axis
        options: list[CutAxes] = [] if axis is None else [((axis,),)]
    else:
        movable = [f.axes for f in families if f.is_outer and len(f.choices) > 1]
        options = [*itertools.combinations(movable, min(len(movable), 2))]
    useful = [axes for axes in options if any(lacked_by(node, axes) for node in kernel.nodes())]
    useful.sort(key=lambda axes: -kernel.size(itertools.chain(*axes)))
    return [(), *useful[:_MAX_CUTTINGS]]


def spaces_of(
    kernel: Kernel, target: Target, limits: Limits, families: list[Family]
) -> Iterator[SearchSpace]:
    cuttings = cut_axes(kernel, target, families, limits)
    for lattice, axes in itertools.product(nest_lattices(families), cuttings):
        yield SearchSpace(kernel, target, limits, families, lattice, axes)


def _thin(lattice: Lattice) -> Lattice:
    """Drop evenly spaced points from the longest sides, until a batch fits.

    A side keeps its ends while it can, and then its smallest tile, which is the surest to fit.
    """
    lengths = [len(side) for side in lattice]
    while math.prod(lengths) > _BATCH:
        lengths[lengths.index(max(lengths))] -= 1
    return [
        [side[i * (len(side) - 1) // (n - 1)] for i in range(n)] if n > 1 else side[-1:]
        for side, n in zip(lattice, lengths)
    ]


class SearchSpace:
    """The candidates that share a loop nest. Its lattices have a last side, for the cores."""

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        limits: Limits,
        families: list[Family],
        lattice: Lattice,
        cuts: CutAxes = (),
    ) -> None:
        self._kernel, self._target, self._cuts = kernel, target, cuts
        cores = (limits.split.cores,) if limits.split else core_counts(target.cores)
        cores = cores[:1] if len(cuts) > 1 else cores
        self._cores = np.array([1] if kernel.needs_one_core else cores, float)
        self._extents, self._families = kernel.extents, families
        self.lattice = [*lattice, [*range(len(self._cores))]]
        self._tiles = [np.array(family.choices, float).T for family in families]
        self.orders = loop_orders(families, limits.split)
        looped = frozenset(
            axis for family, side in zip(families, lattice) if side[0] for axis in family.axes
        )
        self._pricer = Pricer(kernel, target, looped, limits.room)

    @property
    def likely(self) -> Lattice:
        """A lattice of the round sizes, which are priced first."""
        pairs = zip(self._families, self.lattice)
        sides = [[i for i in side if i in family.likely] or side for family, side in pairs]
        return _thin([*sides, self.lattice[-1]])

    @property
    def is_small(self) -> bool:
        return math.prod(map(len, self.lattice)) <= _BATCH

    def planes_through(self, picks: list[int]) -> list[Lattice]:
        """The points that differ from this one on no more than two sides."""
        movable = [n for n, side in enumerate(self.lattice) if len(side) > 1]
        return [
            [side if n in pair else [picks[n]] for n, side in enumerate(self.lattice)]
            for pair in itertools.combinations(movable, min(len(movable), 2))
        ]

    def best(self, lattices: list[Lattice], orders: Sequence[tuple[int, ...]]) -> Found | None:
        return next(iter(self.ranked(lattices, orders, 1)), None)

    def ranked(
        self, lattices: list[Lattice], orders: Sequence[tuple[int, ...]], count: int
    ) -> list[Found]:
        *points, cores = picks = np.concatenate([*map(_points_of, lattices)], axis=1)
        tiles = np.ones((len(self._extents), len(cores)))
        for family, choices, row in zip(self._families, self._tiles, points):
            tiles[list(family.axes)] = choices[:, row]
        ranked = self._pricer.ranked(tiles, self._sharing(tiles, self._cores[cores]), orders)
        found = itertools.islice(ranked, count)
        return [Found(self._on_fewest_cores(s), self, picks[:, i].tolist()) for s, i in found]

    def _sharing(self, tiles: np.ndarray, cores: Sizes) -> Sizes | Cutting:
        if not self._cuts:
            return cores
        kernel, target, ways = self._kernel, self._target, [cores]
        counts = [*map(ceil_div, self._extents, tiles)]
        if len(self._cuts) > 1:
            ways = choose_ways(kernel, target, self._cuts, counts, compute_cycles(kernel, target))
        return Cutting(self._cuts, counts, ways)

    def _on_fewest_cores(self, schedule: Schedule) -> Schedule:
        """Drop the cores that do not shorten the longest share, as they only add loads."""
        if self._cuts:
            return schedule
        tiles = math.prod(divide_up(self._extents[a], schedule.tiles[a]) for a in schedule.order)
        return schedule._replace(cores=divide_up(tiles, divide_up(tiles, schedule.cores)))


def _points_of(lattice: Lattice) -> np.ndarray:
    """A row for each side, and a column for each point."""
    points = np.empty((len(lattice), *map(len, lattice)), np.intp)
    for n, side in enumerate(lattice):
        points[n] = np.array(side).reshape(-1, *[1] * (len(lattice) - n - 1))
    return points.reshape(len(lattice), -1)
