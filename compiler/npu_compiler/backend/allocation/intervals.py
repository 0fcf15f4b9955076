"""Sets of integers that come in long runs: the points of a life, or the bytes of a buffer."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Intervals:
    def __init__(self) -> None:
        # The start and then the end of each half-open run. No two runs touch.
        self._bounds: list[int] = []

    def __len__(self) -> int:
        return len(self._bounds) // 2

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._bounds[::2], self._bounds[1::2])

    @property
    def start(self) -> int:
        return self._bounds[0]

    @property
    def end(self) -> int:
        return self._bounds[-1]

    def add(self, start: int, end: int) -> None:
        if start < end:
            first, last = bisect_left(self._bounds, start), bisect_right(self._bounds, end)
            # A bound at an odd position lies within a run, which then takes its place.
            self._bounds[first:last] = [x for x, at in ((start, first), (end, last)) if at % 2 == 0]

    def update(self, other: Intervals) -> None:
        for start, end in other:
            self.add(start, end)

    def overlaps(self, start: int, end: int) -> bool:
        first = bisect_right(self._bounds, start)
        return start < end and (first % 2 == 1 or first < bisect_left(self._bounds, end))

    def isdisjoint(self, other: Intervals) -> bool:
        few, many = sorted((self, other), key=len)
        return not any(many.overlaps(start, end) for start, end in few)


def lowest_gap(taken: Iterable[tuple[int, int]], length: int) -> int:
    """The lowest offset from which `length` bytes meet none of these (start, end) pairs."""
    offset = 0
    for start, end in sorted(taken):
        if offset + length <= start:
            break
        offset = max(offset, end)
    return offset
