"""Checks of a driver's buffers, with no program."""

from __future__ import annotations

import numpy as np

from libnpu import _native
from npu_visa.program import Space
from npu_visa.target import Target

_SIZES = 0, 1, 63, 4097, 2**20 + 3
_PIECES = 4


def capacities(target: Target) -> dict[Space, int | None]:
    """The memories that the host allocates in. Its own has no stated size."""
    in_l2 = {Space.L2: target.l2.bytes} if target.l2.bytes else {}
    return {Space.HBM: target.hbm.bytes, **in_l2, Space.HOST: None}


def fault(
    system: _native.System, target: Target, space: Space, rng: np.random.Generator
) -> str | None:
    try:
        return _fault_in_copies(system, target, space, rng) or _fault_in_limit(
            system, target, space
        )
    except _native.SimulatorError as error:
        return f"the driver fails with {error.code} ({error})"


def _allocate(system: _native.System, chip: int, space: Space, size: int) -> _native.Buffer:
    return system.allocate(chip, list(Space).index(space), size)


def _fault_in_copies(
    system: _native.System, target: Target, space: Space, rng: np.random.Generator
) -> str | None:
    """All are written before any is read, so that two which share memory are seen."""
    capacity = capacities(target)[space]
    sizes = [min(size, capacity // len(_SIZES)) if capacity else size for size in _SIZES]
    held = []
    for chip in range(target.chips):
        for size in sizes:
            buffer, contents = _allocate(system, chip, space, size), bytearray(rng.bytes(size))
            buffer.write(0, bytes(contents))
            for start, end in _spans(rng, size):
                contents[start:end] = rng.bytes(end - start)
                buffer.write(start, bytes(contents[start:end]))
            held.append((chip, buffer, contents))
    for chip, buffer, contents in held:
        for start, end in (0, len(contents)), *_spans(rng, len(contents)):
            if (got := buffer.read(start, end - start)) != contents[start:end]:
                at = next(i for i in range(start, end) if got[i - start] != contents[i])
                return (
                    f"in a buffer of {len(contents):,} bytes on chip {chip}, byte {at:,} was "
                    f"written as {contents[at]:#04x}, and a read of {end - start:,} from "
                    f"{start:,} gives {got[at - start]:#04x}"
                )
    return None


def _fault_in_limit(system: _native.System, target: Target, space: Space) -> str | None:
    if (capacity := capacities(target)[space]) is None:
        return None
    try:
        _allocate(system, 0, space, capacity + 1)
    except _native.SimulatorError as error:
        if error.code == "RESOURCE_EXHAUSTED":
            return None
        raise
    return f"the driver allocates {capacity + 1:,} bytes, and the target has {capacity:,}"


def _spans(rng: np.random.Generator, size: int) -> list[list[int]]:
    return list(np.sort(rng.integers(size + 1, size=(_PIECES, 2))).tolist())
