"""How much of each memory on the chip is free, at each op of the program."""

from __future__ import annotations

import numpy as np

from npu_compiler.backend.allocation.tight_fit import tight_fit
from npu_compiler.backend.allocation.timeline import Life
from npu_compiler.backend.memories import bandwidth_of
from npu_visa.program import Space
from npu_visa.target import Target

# This is far fewer tries than `plan_hbm` has, whose lives differ a little from these.
_MAX_TRIES = 4


class FreeSpace:
    def __init__(self, capacities: dict[Space, int], positions: int, target: Target) -> None:
        fastest = sorted(capacities, key=lambda space: -bandwidth_of(target, space))
        self._free = {space: np.full(positions, capacities[space], np.int64) for space in fastest}
        self._taken: dict[Space, list[tuple[int, Life]]] = {space: [] for space in fastest}

    def take(self, size: int, life: Life) -> Space | None:
        """Take so many bytes from the fastest memory that has them, and say which that is."""
        for space, free in self._free.items():
            if free[life.first : life.last + 1].min() >= size:
                self.take_from(space, size, life)
                return space
        return None

    def largest_at(self, position: int) -> tuple[Space, int]:
        sizes = ((space, int(free[position])) for space, free in self._free.items())
        return max(sizes, key=lambda each: each[1], default=(Space.HBM, 0))

    def free_since(self, space: Space, size: int, life: Life) -> int:
        """The first position from which so many bytes are free, for the rest of this life."""
        short = np.flatnonzero(self._free[space][life.first : life.last + 1] < size)
        return life.first + (int(short[-1]) + 1 if short.size else 0)

    def take_from(self, space: Space, size: int, life: Life) -> None:
        self._free[space][life.first : life.last + 1] -= size
        self._taken[space].append((size, life))

    def packs_into(self, capacities: dict[Space, int]) -> bool:
        """Whether all that was taken can have addresses, which needs more than enough bytes."""
        return all(
            len(tight_fit(taken, capacities[space], _MAX_TRIES)) == len(taken)
            for space, taken in self._taken.items()
        )
