"""Candidate tiles of a loop nest: their sizes, and how often a core evaluates each step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce

import numpy as np

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.kernel import (
    Kernel,
)
from npu_compiler.backend.nest.bands import bands_of
from npu_compiler.backend.nest.loops import Layout, Loop
from npu_compiler.backend.rates import (
    Sizes,
    ceil_div,
)
from npu_compiler.backend.tile.cuts import Cutting
from npu_compiler.backend.tile.skipping import Skipping

# How often a core evaluates what lies in this loop and varies along these axes.
Repeats = Callable[[Loop, Axes], Sizes]


class Geometry:
    """`tiles` gives each axis an array of sizes. With `cores`, position i is a candidate."""

    def __init__(
        self, kernel: Kernel, tiles: Sequence[np.ndarray], nest: Loop, cores: Sizes | Cutting
    ) -> None:
        self.tiles, self.nest = tiles, nest
        # How many tiles each axis has.
        self.counts = [ceil_div(extent, tile) for extent, tile in zip(kernel.extents, tiles)]
        self.cutting = cores if isinstance(cores, Cutting) else None
        self.own_counts = self.cutting.own_counts if self.cutting else self.counts
        tile_count = product(self.counts[axis] for axis in nest.axes)
        if self.cutting:
            self.trips = product(self.own_counts[axis] for axis in nest.axes)
        else:
            self.trips = ceil_div(tile_count, cores)
        self.cores = tile_count / self.trips
        self.skipping = Skipping(kernel.extents, tiles, nest)
        # The elements of a tile, by its axes or by its layout.
        self._sizes: dict[Axes | Layout, Sizes] = {}

    def elements(self, space: Axes | Layout) -> Sizes:
        if space not in self._sizes:
            sides = (
                self.span(dim) if isinstance(dim, Affine) else self.tiles[dim] for dim in space
            )
            self._sizes[space] = product(sides)
        return self._sizes[space]

    def span(self, dim: Affine) -> Sizes:
        (axis, scale), *others = dim.terms
        if scale == 1 and not others:
            return self.tiles[axis]
        return 1 + sum(scale * (self.tiles[axis] - 1) for axis, scale in dim.terms)

    def repeats_in(self, order: Sequence[int]) -> Repeats:
        @cache
        def repeats(loop: Loop, varies: Axes) -> Sizes:
            if loop.parent is None:
                varies = self.cutting.widened(varies) if self.cutting else varies
                return self._evaluations(order, varies, self.trips)
            trips = product(self.counts[axis] for axis in loop.axes)
            own = self._evaluations(sorted(loop.axes), varies, trips)
            if bands := bands_of(loop):
                rows = self._evaluations(order, bands[0].rest.axes, self.trips)
                own = np.maximum(own * self.skipping.visited(loop, rows), 1)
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
                lasts = lasts & (self.own_counts[axis] == 1)
            else:
                period = np.where(lasts, period * self.own_counts[axis], period)
        is_constant = lasts
        straddles = (trips % period > 0) & (period % trips > 0)
        return np.where(is_constant, 1, ceil_div(trips, period) + np.where(straddles, 1, 0))


def greatest(values: Iterable[Sizes]) -> Sizes:
    return reduce(np.maximum, values)


def product(factors: Iterable[Sizes]) -> Sizes:
    result: Sizes = None
    for factor in factors:
        result = factor if result is None else result * factor
    return 1 if result is None else result
