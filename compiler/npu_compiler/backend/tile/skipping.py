"""How much of its work a kernel's bands let it skip, for many tile sizes at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from npu_compiler.backend.nest.bands import Band, bands_of, coverage, trim_of
from npu_compiler.backend.nest.loops import Loop, Step
from npu_compiler.backend.rates import Sizes, ceil_div

# Engines overlap less well on trimmed tiles: if their lengths rise, and if they alternate.
_RISING, _ALTERNATING = 1.05, 1.35


class Skipping:
    def __init__(self, extents: Sequence[int], tiles: Sequence[np.ndarray], nest: Loop) -> None:
        self._extents, self._tiles, self._trim = extents, tiles, trim_of(nest)

    def visited(self, loop: Loop, rows: Sizes) -> Sizes:
        """The share of a banded loop's tiles that a core visits, if it enters at so many rows."""
        axis, bands = min(loop.axes), bands_of(loop)
        covered, tile = coverage(axis, bands, self._extents), self._tiles[axis]
        # An edge that crosses a tile costs all of it.
        spread = self._spread(bands[0])
        aligned = np.gcd(np.asarray(spread, np.int64), tile.astype(np.int64))
        ragged = covered.edges * (spread + tile - aligned) / 2
        # Long rows are paired with short ones, and an odd one out may be the longest.
        unpaired = (covered.greatest - covered.mean) * (rows % 2) / rows
        return np.minimum(covered.mean + unpaired + ragged / self._extents[axis], 1)

    def is_trimmed(self, step: Step) -> bool:
        trim = self._trim
        return bool(trim and {trim.axis, *trim.moves_with} <= step.free | step.node.folded)

    @cached_property
    def untrimmed(self) -> Sizes:
        """The mean share that is left of the trimmed axis."""
        assert self._trim is not None
        axis, bands, _ = self._trim
        overhang = (self._spread(bands[0]) - 1) / (2 * self._extents[axis])
        return np.minimum(coverage(axis, bands, self._extents).mean_end + overhang, 1)

    def unevenness(self, order: Sequence[int], trips: Sizes) -> Sizes:
        """How much longer the engines take, because trimmed tiles differ in length.

        The lengths rise if a core's trips make whole sweeps of the axes, and otherwise they
        alternate.
        """
        if self._trim is None or not self._trim.moves_with:
            return 1
        sweep = order[min(map(order.index, self._trim.moves_with)) :]
        period = math.prod(ceil_div(self._extents[axis], self._tiles[axis]) for axis in sweep)
        return np.where(trips % period > 0, _ALTERNATING, _RISING)

    def _spread(self, band: Band) -> Sizes:
        """How far the band's edge moves within one tile of the other axes."""
        reach = sum(abs(scale) * (self._tiles[axis] - 1) for axis, scale in band.rest.terms)
        return 1 + reach // band.step
