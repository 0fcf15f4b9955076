"""How the target's chips are wired, and the rings that run through a group of them.

Chips are numbered row by row, and then plane by plane. Links 0 and 1 lead to the next and the
previous column, 2 and 3 likewise to rows, and 4 and 5 to planes. `visa/native/topology.h` routes by
the same numbers.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npu_visa.target import Target

# Of a chip in a torus of two dimensions.
_PLANE_LINKS = 4
# The search for two rings gives up after this many tries for each chip.
_TRIES_PER_CHIP = 200
_NEAR_COLUMNS = 4

Chips = TypeVar("Chips", int, np.ndarray)


class Hop(NamedTuple):
    """A chip of a ring, and the link by which it sends to the next."""

    chip: int
    link: int


Ring = tuple[Hop, ...]


class Topology(NamedTuple):
    """Chips on a switch are numbered as one row, and send everything by link 0."""

    columns: int
    rows: int
    planes: int = 1
    is_switch: bool = False

    @staticmethod
    def of(target: Target) -> Topology:
        return Topology(*target.link.sides_for(target.chips), target.link.switch)

    @property
    def sides(self) -> tuple[int, int, int]:
        return self.columns, self.rows, self.planes

    @property
    def chips(self) -> int:
        return math.prod(self.sides)

    def coordinates(self, chips: Chips) -> tuple[Chips, Chips, Chips]:
        rows = chips // self.columns
        return chips % self.columns, rows % self.rows, rows // self.rows

    def _number(self, coordinates: Iterable[Any]) -> Any:
        """Coordinates wrap round."""
        column, row, plane = (at % side for at, side in zip(coordinates, self.sides))
        return (plane * self.rows + row) * self.columns + column

    def neighbour(self, chip: int, link: int) -> int:
        at = [*self.coordinates(chip)]
        at[link // 2] += -1 if link % 2 else 1
        return int(self._number(at))

    def _ahead(self, origins: Chips, destinations: Chips) -> list[Chips]:
        """The steps forward along each axis."""
        ends = zip(self.coordinates(origins), self.coordinates(destinations), self.sides)
        return [(to - start) % side for start, to, side in ends]

    def offsets(self, origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """The chips that lie from chip 0 as each destination does from its origin."""
        return np.asarray(self._number(self._ahead(origins, destinations)))

    def moved(self, chips: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        pairs = zip(self.coordinates(chips), self.coordinates(offsets))
        return np.asarray(self._number(at + by for at, by in pairs))

    def distances(self, offsets: np.ndarray) -> np.ndarray:
        if self.is_switch:
            return np.minimum(offsets, 1)
        axes = zip(self.coordinates(offsets), self.sides)
        return np.sum([np.minimum(steps, side - steps) for steps, side in axes], axis=0)

    def first_links(self, origin: int, destination: int) -> list[int]:
        """Those by which a shortest route starts."""
        links = [
            2 * axis + backwards
            for axis, (steps, side) in enumerate(zip(self._ahead(origin, destination), self.sides))
            for backwards, length in enumerate((steps, side - steps))
            if steps and 2 * length <= side
        ]
        return [0] if self.is_switch or not links else links

    def route(self, origin: int, link: int, destination: int) -> list[Hop]:
        """After `link`, the shortest way along that axis and each next one. Ties go as it did.

        On a switch it is the way out of one port, and the way into another, here called link 1.
        """
        if self.is_switch and origin != destination:
            return [Hop(origin, 0), Hop(destination, 1)]
        hops: list[Hop] = []
        way, axis, chip = link % 2, link // 2, origin
        while chip != destination:
            hops.append(Hop(chip, link))
            chip = self.neighbour(chip, link)
            ahead = self._ahead(chip, destination)
            while any(ahead) and not ahead[axis]:
                axis = (axis + 1) % len(ahead)
            excess = 2 * ahead[axis] - self.sides[axis]
            link = 2 * axis + (way if excess == 0 else excess > 0)
        return hops

    def load(self, origins: np.ndarray, destinations: np.ndarray) -> float:
        """About how many of a group's messages cross the busiest link, if all groups do alike."""
        members = np.unique(origins)
        if self.is_switch:
            return np.count_nonzero(origins != destinations) / len(members)
        loads = [0.0]
        ends = self.coordinates(origins), self.coordinates(destinations)
        for start, to, side, own in zip(*ends, self.sides, self.coordinates(members)):
            for first, steps in (start, (to - start) % side), (to, (start - to) % side):
                # Those that go halfway round are shared between the two directions.
                share = (np.sign(side - 2 * steps) + 1) / 2
                marks = [np.bincount(at, share, 2 * side) for at in (first, first + steps)]
                crossing = np.cumsum(marks[0] - marks[1]).reshape(2, side).sum(axis=0)
                # A group's own lines share each cut, and other groups fill the gaps in a line.
                loads += crossing.max() * len(np.unique(own)), crossing.sum()
        return float(max(loads)) / len(members)

    def grid_of(self, group: Sequence[int]) -> tuple[int, ...]:
        """Its sides, the fastest first, if each runs along an axis of its own. Else its size."""
        at, sides, axes = np.array(self.coordinates(np.array(group))).T, [], []
        while len(at) > 1:
            moving = np.flatnonzero(at[1] != at[0])
            others = np.delete(at, moving[0], axis=1)
            side = int(np.append((others != others[0]).any(axis=1), True).argmax())
            if len(moving) > 1 or len(at) % side or moving[0] in axes:
                return (len(group),)
            lines = at.reshape(-1, side, at.shape[1])
            if (lines - lines[:, :1] != lines[0] - lines[0, 0]).any():
                return (len(group),)
            sides.append(side)
            axes.append(moving[0])
            at = lines[:, 0]
        return tuple(sides)

    def rings(self, group: Sequence[int]) -> list[Ring]:
        """Rings through the group that share few links. Each is followed by its reverse.

        One ring is enough to fill the ports of a switch.
        """
        if self.is_switch:
            return [tuple(Hop(chip, 0) for chip in sorted(group))]
        is_plane = len(group) == self.chips and self.planes == 1 < self.rows <= self.columns
        if is_plane and (both := _two_rings(self)):
            return [ring for forward in both for ring in (forward, _reverse(forward))]
        order, left = [min(group)], np.sort(group)[1:]
        while left.size:
            nearest = self.distances(self.offsets(np.array(order[-1]), left)).argmin()
            order.append(int(left[nearest]))
            left = np.delete(left, nearest)
        return [
            tuple(Hop(a, self.first_links(a, b)[way]) for a, b in zip(chips, chips[1:] + chips[:1]))
            for way, chips in ((0, order), (-1, order[::-1]))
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
    links = range(_PLANE_LINKS)
    colours = {Hop(chip, link): link // 2 for chip in range(torus.chips) for link in links}

    def cycles(colour: int) -> list[Ring]:
        found, seen = [], set()
        for chip in range(torus.chips):
            ring: list[Hop] = []
            while chip not in seen:
                seen.add(chip)
                back = ring[-1].link ^ 1 if ring else None
                link = next(k for k in links if colours[Hop(chip, k)] == colour and k != back)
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
