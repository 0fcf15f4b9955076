"""The keys of a chip's links to other chips and to the host."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from npu_visa.errors import TargetError
from npu_visa.keys.key import MAX_CYCLES, count_key, flag_key, per_second_key, size_key

# Columns, rows and planes.
Sides = tuple[int, int, int]


def _side_key(doc: str) -> Any:
    return count_key(doc, 0, 4096, 0, takes_none=True, is_added=True)


@dataclass(frozen=True)
class Link:
    torus: bool = flag_key("Whether chips form a torus, or else a ring.", False)
    dimensions: int = count_key("The torus's axes. Each has two links.", 2, 3, 2, is_added=True)
    columns: int = _side_key("The torus's first side. With none, it is as compact as can be.")
    rows: int = _side_key("Its second side.")
    planes: int = _side_key("Its third side. A torus that gives one has three dimensions.")
    switch: bool = flag_key(
        "Whether chips hang on one switch, in place of a torus or a ring.", False, is_added=True
    )
    bytes_per_cycle: int = size_key("Bandwidth of a link, each way.", 1, 2**30, 50)
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key("What each link on a route adds.", 0, MAX_CYCLES, 1000)
    queue_entries: int = count_key("Instructions that a core can queue on a link.", 16, 2**16, 1024)

    @property
    def has_three_axes(self) -> bool:
        return self.dimensions == 3 or self.planes > 0

    @property
    def queues(self) -> int:
        """Those of a core, which link instructions number from 0."""
        return 6 if self.has_three_axes else 4

    def sides_for(self, chips: int) -> Sides:
        """Those of a launch on so many chips. A ring is one row, and so is a switch.

        `visa/native/topology.cc` has the same rules.
        """
        self._check_shape()
        if self.switch or not self.torus:
            return chips, 1, 1
        planes = self.planes or (chips if self.has_three_axes else 1)
        limits = self.columns or chips, self.rows or chips, planes
        if sides := _most_compact(chips, limits):
            return sides
        shape = "x".join(map(str, limits[: 2 + self.has_three_axes]))
        raise TargetError(
            f"{chips} chips are neither the {math.prod(limits)} of the {shape} torus nor a block "
            "within it; change their number, or link.columns, link.rows and link.planes"
        )

    def _check_shape(self) -> None:
        given = {"columns": self.columns, "rows": self.rows}
        given |= {"planes": self.planes} if self.has_three_axes else {}
        shaping = [name for name, side in given.items() if side]
        if shaping and (missing := [name for name in given if name not in shaping]):
            raise TargetError(
                f"link.{shaping[0]} needs link.{missing[0]} too; give all of the torus's sides"
            )
        if (shaping or self.has_three_axes) and (self.switch or not self.torus):
            name, plain = (
                (shaping[0], "the sides to none") if shaping else ("dimensions", "it to 2")
            )
            cause = "link.switch is true" if self.switch else "link.torus is false"
            raise TargetError(
                f"link.{name} shapes a torus, but {cause}; change that, or set {plain}"
            )


@functools.lru_cache(maxsize=256)
def _most_compact(chips: int, limits: Sides) -> Sides | None:
    """The block with the least sum of sides. Of two such, that whose first sides are longer."""
    divisors = [count for count in range(1, chips + 1) if chips % count == 0]
    blocks = [(chips // (r * p), r, p) for p in divisors for r in divisors if chips % (r * p) == 0]
    fitting = (block for block in blocks if all(a <= b for a, b in zip(block, limits)))
    return min(fitting, key=lambda block: (sum(block), -block[0], -block[1]), default=None)


@dataclass(frozen=True)
class Host:
    """The link between a chip and the host's memory. With none, it costs nothing."""

    bytes_per_cycle: int = size_key(
        "Bandwidth, shared by both ways.", 0, 2**30, 0, takes_none=True, is_added=True
    )
    bytes_per_second: int | None = per_second_key()
    latency_cycles: int = count_key(
        "From a request to its first byte.", 0, MAX_CYCLES, 0, is_added=True
    )
