"""Pack lives into a memory that they nearly fill."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.allocation.intervals import lowest_gap
from npu_compiler.backend.allocation.timeline import Life

# A claim that is left out counts as this many times larger in the next try.
_PROMOTION = 2


def tight_fit(claims: Sequence[tuple[int, Life]], capacity: int, tries: int) -> dict[int, int]:
    """Give the offsets of the claims that fit, by number. Each is so many bytes for a life.

    The largest go first, and those that are left out go earlier in the next try.
    """
    urgency = [float(length) for length, _ in claims]
    best: dict[int, int] = {}
    for _ in range(tries):
        order = sorted(range(len(claims)), key=lambda number: -urgency[number])
        offsets = _fit_in_order(claims, order, capacity)
        best = max(best, offsets, key=len)
        if len(best) == len(claims):
            break
        for number in set(order) - offsets.keys():
            urgency[number] *= _PROMOTION
    return best


def _fit_in_order(
    claims: Sequence[tuple[int, Life]], order: list[int], capacity: int
) -> dict[int, int]:
    offsets: dict[int, int] = {}
    # A row for each that has its place: its life, and its first byte and its end.
    placed = np.empty((len(order), 4), np.int64)
    for number in order:
        (length, life), others = claims[number], placed[: len(offsets)]
        alive = others[(others[:, 0] <= life.last) & (others[:, 1] >= life.first)]
        offset = lowest_gap(alive[:, 2:].tolist(), length)
        if offset + length <= capacity:
            placed[len(offsets)] = *life, offset, offset + length
            offsets[number] = offset
    return offsets
