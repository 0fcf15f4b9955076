"""Index maps: affine functions of a kernel's axes, which are numbered from 0."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

Axes = frozenset[int]


class Affine(NamedTuple):
    """offset + the sum of step * axis. Terms are sorted by axis, and no step is 0."""

    offset: int = 0
    terms: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def of(offset: int, terms: Iterable[tuple[int, int]]) -> Affine:
        steps: dict[int, int] = {}
        for axis, step in terms:
            steps[axis] = steps.get(axis, 0) + step
        return Affine(offset, tuple(sorted(term for term in steps.items() if term[1])))

    @staticmethod
    def axis(axis: int) -> Affine:
        return Affine(0, ((axis, 1),))

    @property
    def axes(self) -> Axes:
        return frozenset([axis for axis, _ in self.terms])

    def substitute(self, images: Mapping[int, Affine]) -> Affine:
        """Replace each axis that has an image."""
        offset = self.offset
        terms = []
        for axis, step in self.terms:
            image = images.get(axis)
            if image is None:
                terms.append((axis, step))
            else:
                offset += step * image.offset
                terms += [(inner, step * scale) for inner, scale in image.terms]
        return Affine.of(offset, terms)

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """Its least and its greatest value, over axes of these extents."""
        low = high = self.offset
        for axis, step in self.terms:
            if step < 0:
                low += step * (extents[axis] - 1)
            else:
                high += step * (extents[axis] - 1)
        return low, high

    def enumerates(self, count: int, extents: Sequence[int]) -> bool:
        """Whether it takes each value from 0 to count - 1 exactly once."""
        covered = 1
        for step, axis in sorted((abs(step), axis) for axis, step in self.terms):
            if step != covered:
                return False
            covered *= extents[axis]
        return covered == count and self.bounds(extents)[0] == 0

    def __str__(self) -> str:
        parts = [f"d{axis}" if step == 1 else f"d{axis} * {step}" for axis, step in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts)


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = []
    stride = 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))
