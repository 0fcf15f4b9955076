"""How the target's chips are wired, and the rings that run through a group of them.

Chips are numbered row by row. Links 0 and 1 lead to the next and the previous column, and 2 and 3
likewise to rows. `visa/native/topology.h` routes by the same numbers.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_visa.target import Target

LINKS = 4
# The search for two rings gives up after this many tries for each chip.
_TRIES_PER_CHIP = 200
_NEAR_COLUMNS = 4


class Hop(NamedTuple):
    """A chip of a ring, and the link by which it sends to the next."""

    chip: int
    link: int


Ring = tuple[Hop, ...]


class Topology(NamedTuple):
    columns: int
    rows: int

    @staticmethod
    def of(target: Target) -> Topology:
        max_rows = math.isqrt(target.chips) if target.link.torus else 1
        rows = max(count for count in range(1, max_rows + 1) if target.chips % count == 0)
        return Topology(target.chips // rows, rows)

    @property
    def chips(self) -> int:
        return self.columns * self.rows

    def neighbour(self, chip: int, link: int) -> int:
        row, column = divmod(chip, self.columns)
        step = -1 if link % 2 else 1
        if link < 2:
            return row * self.columns + (column + step) % self.columns
        return (row + step) % self.rows * self.columns + column

    def offsets(self, origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """The chips that lie from chip 0 as each destination does from its origin."""
        rows = (destinations // self.columns - origins // self.columns) % self.rows
        return rows * self.columns + (destinations - origins) % self.columns

    def moved(self, chips: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        rows = (chips // self.columns + offsets // self.columns) % self.rows
        return rows * self.columns + (chips + offsets) % self.columns

    def distances(self, offsets: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(offsets, self.columns)
        return np.minimum(rows, self.rows - rows) + np.minimum(columns, self.columns - columns)

    def _ahead(self, origin: int, destination: int) -> tuple[int, int]:
        """The steps forward along each axis."""
        rows = destination // self.columns - origin // self.columns
        return (destination - origin) % self.columns, rows % self.rows

    def distance(self, origin: int, destination: int) -> int:
        ahead = self._ahead(origin, destination)
        return sum(min(steps, size - steps) for steps, size in zip(ahead, self))

    def first_link(self, origin: int, destination: int, choice: int) -> int:
        """The start of a shortest route. Different choices spread over those that are as short."""
        links = [
            2 * axis + backwards
            for axis, (steps, size) in enumerate(zip(self._ahead(origin, destination), self))
            for backwards, length in enumerate((steps, size - steps))
            if steps and 2 * length <= size
        ]
        return links[choice % len(links)] if links else 0

    def route(self, origin: int, link: int, destination: int) -> list[Hop]:
        """After `link`, the shortest way along that axis and then the other. Ties go as it did."""
        hops: list[Hop] = []
        way, axis, chip = link % 2, link // 2, origin
        while chip != destination:
            hops.append(Hop(chip, link))
            chip = self.neighbour(chip, link)
            ahead = self._ahead(chip, destination)
            axis = axis if ahead[axis] else 1 - axis
            excess = 2 * ahead[axis] - self[axis]
            direction = way if excess == 0 else 1 if excess > 0 else 0
            link = 2 * axis + direction
        return hops

    def rings(self, group: Sequence[int]) -> list[Ring]:
        """Rings through the group that share few links. Each is followed by its reverse."""
        if len(group) == self.chips and self.rows > 1 and (both := _two_rings(self)):
            return [ring for forward in both for ring in (forward, _reverse(forward))]
        order, left = [min(group)], np.sort(group)[1:]
        while left.size:
            nearest = self.distances(self.offsets(np.array(order[-1]), left)).argmin()
            order.append(int(left[nearest]))
            left = np.delete(left, nearest)
        return [
            tuple(Hop(a, self.first_link(a, b, way)) for a, b in zip(chips, chips[1:] + chips[:1]))
            for way, chips in enumerate((order, order[::-1]))
        ]


def _reverse(ring: Ring) -> Ring:
    return tuple(Hop(ring[i].chip, ring[i - 1].link ^ 1) for i in reversed(range(len(ring))))


def _zigzag(torus: Topology, row: int) -> Ring:
    """Through two rows, changing from one to the other in each column."""
    ring: list[Hop] = []
    for column in range(torus.columns):
        chip = (row + column) % 2 * torus.columns + column
        ring += Hop(chip, 2), Hop(torus.neighbour(chip, 2), 0)
    return tuple(ring)


@functools.cache
def _two_rings(torus: Topology) -> list[Ring] | None:
    """Two rings through every chip that use every link between them, and so all the bandwidth.

    One colour starts as the rows and the other as the columns. Swapping the colours around a square
    keeps two links of each at every chip, and can join two cycles into one.
    The squares on the diagonal join all the rows and as many columns. A search does what is left.
    """
    if torus.rows == 2:
        return None if torus.columns % 2 else [_zigzag(torus, 0), _zigzag(torus, 1)]
    colours = {Hop(chip, link): link // 2 for chip in range(torus.chips) for link in range(LINKS)}

    def cycles(colour: int) -> list[Ring]:
        found, seen = [], set()
        for chip in range(torus.chips):
            ring: list[Hop] = []
            while chip not in seen:
                seen.add(chip)
                back = ring[-1].link ^ 1 if ring else None
                link = next(
                    k for k in range(LINKS) if colours[Hop(chip, k)] == colour and k != back
                )
                ring.append(Hop(chip, link))
                chip = torus.neighbour(chip, link)
            found += [tuple(ring)] if ring else []
        return found

    def swap(sides: Sequence[Hop]) -> None:
        for side in sides:
            colours[side] ^= 1
            colours[Hop(torus.neighbour(*side), side.link ^ 1)] ^= 1

    def square(corner: int) -> Sequence[Hop]:
        below, beside = torus.neighbour(corner, 2), torus.neighbour(corner, 0)
        return Hop(corner, 0), Hop(below, 0), Hop(corner, 2), Hop(beside, 2)

    for row in range(torus.rows - 1):
        swap(square(row * torus.columns + row))
    # Each pair of squares joins two more columns, and leaves the first ring whole.
    for column in range(torus.rows - 1, torus.columns - 2, 2):
        swap(square(column))
        swap(square(torus.columns + column + 1))
    # Of an odd number of rows, the first and the last run the same way, and one square does it.
    if torus.rows % 2 and not torus.columns % 2:
        swap(square(torus.chips - 2))
    if len(found := cycles(0) + cycles(1)) == 2:
        return found
    count, chance = len(found), random.Random(0).random
    for _ in range(_TRIES_PER_CHIP * torus.chips):
        # At most the last column is still apart, so only squares near it can help.
        row, back = int(chance() * torus.rows), int(chance() * min(_NEAR_COLUMNS, torus.columns))
        sides = square((row + 1) * torus.columns - 1 - back)
        top, bottom, left, right = (colours[side] for side in sides)
        if not top == bottom != left == right:
            continue
        swap(sides)
        after = cycles(0) + cycles(1)
        if len(after) == 2:
            return after
        if len(after) <= count:
            count = len(after)
        else:
            swap(sides)
    return None
