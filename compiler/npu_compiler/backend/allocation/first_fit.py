"""Pack lives into one memory, each at the lowest offset that is free when it starts."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections.abc import Mapping

from npu_compiler.backend.allocation.homes import Home


def first_fit(lengths: Mapping[Home, int], delay: int = 0) -> tuple[dict[Home, int], int]:
    """Give each home's offset, and the size of the memory.

    Lives that touch, or come within `delay` points of each other, get different memory.
    """
    offsets: dict[Home, int] = {}
    memory = _FreeList()
    alive: list[tuple[int, int, int]] = []  # A heap of (minus its last point, offset, length).
    size = 0
    # Points are numbered from the program's end.
    for home in sorted(lengths, key=lambda home: -home.life.end):
        while alive and -alive[0][0] > home.life.end + delay:
            memory.free(*heapq.heappop(alive)[1:])
        length = lengths[home]
        offset = offsets[home] = memory.allocate(length)
        heapq.heappush(alive, (-home.life.start, offset, length))
        size = max(size, offset + length)
    return offsets, size


class _FreeList:
    def __init__(self) -> None:
        self._holes: list[tuple[int, int]] = []  # (start, end), in order.
        self._top = 0
        # No hole is this long, so such requests need no search.
        self._too_long = math.inf

    def allocate(self, length: int) -> int:
        if length < self._too_long:
            for position, (start, end) in enumerate(self._holes):
                if start + length <= end:
                    rest = [(start + length, end)] if start + length < end else []
                    self._holes[position : position + 1] = rest
                    return start
            self._too_long = length
        self._top += length
        return self._top - length

    def free(self, start: int, length: int) -> None:
        holes, end = self._holes, start + length
        position = bisect_left(holes, (start, end))
        if position < len(holes) and holes[position][0] == end:
            end = holes.pop(position)[1]
        if position and holes[position - 1][1] == start:
            position -= 1
            start = holes.pop(position)[0]
        if end == self._top:
            self._top = start
        elif start < end:
            holes.insert(position, (start, end))
            self._too_long = max(self._too_long, end - start + 1)
