"""Integers that are linear in the indices, as they pass from kernel to tensor to kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import Kernel


class Digit(NamedTuple):
    """index // stride % extent, of one axis. A tensor has one axis, which is its flat index."""

    axis: int
    stride: int
    extent: int


class Line(NamedTuple):
    """The sum of scale * digit. Equal sums are equal tuples."""

    terms: tuple[tuple[Digit, int], ...] = ()

    @staticmethod
    def of(terms: Iterable[tuple[Digit, int]]) -> Line:
        scales: dict[Digit, int] = {}
        for digit, scale in terms:
            scales[digit] = scales.get(digit, 0) + scale
        merged: list[tuple[Digit, int]] = []
        for digit, scale in sorted(term for term in scales.items() if term[1]):
            if merged:
                (axis, stride, extent), below = merged[-1]
                if (digit.axis, digit.stride, scale) == (axis, stride * extent, below * extent):
                    merged[-1] = Digit(axis, stride, extent * digit.extent), below
                    continue
            merged.append((digit, scale))
        return Line(tuple(merged))

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [scale * (digit.extent - 1) for digit, scale in self.terms]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)

    def times(self, factor: int) -> Line:
        return Line.of((digit, scale * factor) for digit, scale in self.terms)

    def stored(self, index: Affine) -> Line | None:
        """As a function of the tensor's index, when each step of the kernel stores at `index`."""
        steps = dict(index.terms)
        if any(step < 0 for step in steps.values()):
            return None
        return Line.of(
            (Digit(0, steps[axis] * stride, extent), scale)
            for (axis, stride, extent), scale in self.terms
        )

    def loaded(self, index: Affine, extents: Sequence[int]) -> tuple[Line, int] | None:
        """The line as a kernel sees it that loads at `index`, and an offset to add to it.

        There is none if one digit would carry into another.
        """
        terms, offset = [], 0
        for (_, stride, extent), scale in self.terms:
            own, below = [], []
            for digit, step in _parts(index, extents, (stride, stride * extent)):
                if step % stride:
                    below.append((digit, step))
                elif step % (stride * extent):
                    own.append((digit, step // stride))
            start, rest = divmod(index.offset % (stride * extent), stride)
            if not (_is_within(own, start, extent) and _is_within(below, rest, stride)):
                return None
            terms += [(digit, step * scale) for digit, step in own]
            offset += start * scale
        return Line.of(terms), offset


def _is_within(terms: list[tuple[Digit, int]], offset: int, size: int) -> bool:
    low, high = Line(tuple(terms)).bounds
    return offset + low >= 0 and offset + high < size


def _parts(
    index: Affine, extents: Sequence[int], places: Sequence[int]
) -> Iterator[tuple[Digit, int]]:
    """The index's terms, with axes cut where they step evenly across one of `places`."""
    for axis, step in index.terms:
        stride, extent = 1, extents[axis]
        for place in places:
            inner, excess = divmod(place, abs(step * stride))
            if not excess and 1 < inner < extent and extent % inner == 0:
                yield Digit(axis, stride, inner), step * stride
                stride, extent = stride * inner, extent // inner
        yield Digit(axis, stride, extent), step * stride


def as_affine(line: Line, kernel: Kernel) -> Affine | None:
    """Split the kernel's axes until each digit is made of whole ones, if that can be done."""
    cuts: dict[int, set[int]] = {}
    for (axis, stride, extent), _ in line.terms:
        cuts.setdefault(axis, {1, kernel.extents[axis]}).update((stride, stride * extent))
    spans = {axis: [*zip(sorted(at), sorted(at)[1:])] for axis, at in cuts.items()}
    if any(end % start for each in spans.values() for start, end in each):
        return None
    images = {}
    for axis, ((_, extent), *outer) in spans.items():
        kernel.extents[axis] = extent
        added = [(kernel.add_axis(end // start), start) for start, end in outer]
        images[axis] = Affine(0, ((axis, 1), *added))
    kernel.substitute(images)
    terms = [
        (part, scale * start // stride)
        for (axis, stride, extent), scale in line.terms
        for part, start in images[axis].terms
        if stride <= start < stride * extent
    ]
    return Affine.of(0, terms)
