"""Which tiles of an inner loop can be skipped, because its folds' terms vanish there.

A causal mask gives the band 0 <= d0 - d1 < n. For each tile of d0, the loop over d1 then ends at
the diagonal. If d1 has no loop, its one tile is trimmed to end there.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.kernel import NO_AXES, Window
from npu_compiler.backend.nest.loops import Loop

# Coverage is averaged over so many positions of the other axes.
_SAMPLES = 64


class Band(NamedTuple):
    """0 <= step * the loop's outermost axis + rest < size, where step > 0."""

    step: int
    rest: Affine
    size: int


class Trim(NamedTuple):
    """A folded axis that is one tile, whose terms all vanish beyond these bands."""

    axis: int
    bands: tuple[Band, ...]
    # The axes that its end moves with. What does not vary along all of them is left whole.
    moves_with: Axes


class Coverage(NamedTuple):
    """The share of an axis that lies in its bands, over all positions of the other axes."""

    mean: float
    greatest: float
    # How many of its two ends are cut short, on average.
    edges: float
    # The share that lies before their end.
    mean_end: float


def bands_along(axis: int, windows: Iterable[Window]) -> tuple[Band, ...]:
    """The windows that move along this axis, as bands of it."""
    bands = []
    for position, _, size in windows:
        others = [term for term in position.terms if term[0] != axis]
        step = dict(position.terms).get(axis, 0)
        if step > 0:
            bands.append(Band(step, Affine.of(position.offset, others), size))
        elif step < 0:
            mirrored = Affine.of(size - 1 - position.offset, [(a, -s) for a, s in others])
            bands.append(Band(-step, mirrored, size))
    return tuple(bands)


def bands_of(loop: Loop) -> tuple[Band, ...]:
    return bands_along(min(loop.axes), loop.windows) if loop.windows else ()


def trim_of(nest: Loop) -> Trim | None:
    """The axis whose one tile can be cut short at the end of its bands, if there is one.

    Every fold over the axis must have the bands, and nothing else may need its far end.
    """
    steps = [*nest.steps()]
    folds = [step.node for step in steps if step.node.folded]
    if not (banded := [fold for fold in folds if fold.access.windows]):
        return None
    axis = min(banded[0].folded)
    windows = [set(fold.access.windows) for fold in folds if axis in fold.folded]
    bands = bands_along(axis, sorted(set.intersection(*windows)))
    moves_with = NO_AXES.union(*(band.rest.axes for band in bands))
    is_looped = any(axis in step.loop.axes for step in steps)
    is_per_tile = moves_with <= nest.axes.difference(*(fold.folded for fold in folds))
    return Trim(axis, bands, moves_with) if bands and is_per_tile and not is_looped else None


def uneven_axes(nest: Loop) -> Axes:
    """The outer axes whose tiles differ in how much they skip."""
    loops = {step.loop for step in nest.steps() if step.loop.windows}
    bands = [band for loop in loops for band in bands_of(loop)]
    trim = trim_of(nest)
    return nest.axes & NO_AXES.union(
        *(b.rest.axes for b in (*bands, *(trim.bands if trim else ())))
    )


def coverage(axis: int, bands: tuple[Band, ...], extents: Sequence[int]) -> Coverage:
    spans = tuple((band.step, *band.rest.bounds(extents), band.size) for band in bands)
    return _coverage(extents[axis], spans)


@lru_cache(maxsize=256)
def _coverage(extent: int, spans: tuple[tuple[int, int, int, int], ...]) -> Coverage:
    first, end = np.zeros(_SAMPLES), np.full(_SAMPLES, float(extent))
    for step, low, high, size in spans:
        rest = low + (high - low) * (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        first, end = np.maximum(first, -rest / step), np.minimum(end, (size - rest) / step)
    shares = np.clip((end - first) / extent, 0, 1)
    edges = np.count_nonzero(first > 0) + np.count_nonzero(end < extent)
    mean, mean_end = (sum(x.tolist()) / _SAMPLES for x in (shares, np.clip(end / extent, 0, 1)))
    return Coverage(mean, float(shares.max()), edges / _SAMPLES, mean_end)
