"""What the cost model knows of DRAM's channels, banks and rows.

A region takes as long as the busiest of three things: the buses that it reaches, the activates of
those channels, and the banks that it reaches. Sizes are numbers, or arrays of candidates.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_compiler.backend.rates import Sizes, burst_bytes, ceil_div
from npu_visa.target import Target

# A pitch in bytes, and how many runs lie that far apart.
_Axis = tuple[int, Sizes]
# A queue drains while the others fill, so about this many queuefuls of requests overlap.
_QUEUES_IN_REACH = 3


class Abreast(NamedTuple):
    """So many cores move such regions side by side, spread evenly over so many bytes."""

    cores: Sizes
    width: float


_ALONE = Abreast(1, 0)


def streaming_rate(target: Target) -> float:
    """The bytes a cycle that refresh leaves."""
    return target.hbm_rate * (1 - target.hbm.refresh_share if target.hbm.channels else 1)


def hbm_cycles(
    target: Target, element_bytes: float, dims: Sequence[tuple[int, Sizes]], writes: bool = False
) -> Sizes:
    """How long a region takes with HBM to itself. Its dims are (stride, extent)."""
    size = burst_bytes(target, element_bytes, dims)
    return size * dram_slowdown(target, element_bytes, dims, writes) / streaming_rate(target)


def row_cycles(target: Target, size: Sizes) -> Sizes:
    """The least that a run of so many bytes takes, since each row has one channel's bandwidth."""
    return np.minimum(size, target.hbm.row_bytes) * target.hbm.channels / streaming_rate(target)


def dram_slowdown(
    target: Target,
    element_bytes: float,
    dims: Iterable[tuple[int, Sizes]],
    writes: bool = False,
    abreast: Abreast = _ALONE,
    span: float = math.inf,
) -> Sizes:
    """How many times as long as a stream of as many bursts a region takes.

    It and the regions that follow it lie within `span` bytes.
    """
    hbm = target.hbm
    if not hbm.channels:
        return 1
    dims = sorted(dims, key=lambda dim: dim[0])
    run, axes = _runs_through_rows(hbm.row_bytes, element_bytes, dims)
    runs = math.prod(count for _, count in axes)
    rows = ceil_div(run, hbm.row_bytes)
    bursts = burst_bytes(target, element_bytes, dims) / hbm.burst_bytes / (runs * rows)

    # These are the picoseconds for one row, whose bursts go together.
    burst = 1e6 * hbm.channels * hbm.burst_bytes / (target.hbm_rate * target.clock_mhz)
    data = bursts * burst
    # Most kernels read while they write.
    bus = data + bursts * hbm.turnaround_ps / hbm.queue_bursts if writes else data
    miss = (hbm.write_recovery_ps if writes else hbm.read_recovery_ps) + hbm.open_row_ps
    banks = hbm.ranks * hbm.banks
    # Each bank keeps a row open, which is much of a small tensor.
    missed = max(1 - hbm.channels * banks * hbm.row_bytes / max(span, 1), 0)
    opened = np.maximum(missed, bursts * hbm.burst_bytes / hbm.row_bytes)
    bank = data + missed * np.maximum(max(miss - burst, 0), hbm.row_cycle_ps - data)

    def reached(places: int, queued: Sizes) -> Sizes:
        most = min(places, max(span / hbm.row_bytes, 1))
        if not axes or most == 1:  # A lone run is part of a stream.
            return most
        in_reach = _QUEUES_IN_REACH * queued / (bursts * rows)
        together = _rows_abreast(places * hbm.row_bytes, hbm.row_bytes, rows, abreast)
        return np.minimum(_places_reached(places, hbm.row_bytes, together, axes, in_reach), most)

    at_bank = hbm.queue_bursts + hbm.bank_queue_bursts
    at_channel = hbm.queue_bursts + banks * hbm.bank_queue_bursts / np.maximum(bursts / 4, 1)
    time = np.maximum(
        np.maximum(bus, opened * hbm.activate_ps) / reached(hbm.channels, at_channel),
        bank / reached(hbm.channels * banks, at_bank),
    )
    return time * hbm.channels / data


def _runs_through_rows(
    row_bytes: int, element_bytes: float, dims: Sequence[tuple[int, Sizes]]
) -> tuple[Sizes, list[_Axis]]:
    """A run that skips no row, and the axes along which it repeats."""
    run: Sizes = element_bytes
    axes = []
    for stride, extent in dims:
        pitch = math.ceil(stride * element_bytes)
        continues = (pitch <= row_bytes) | (pitch <= run)
        if not np.all(continues):
            axes.append((pitch, np.where(continues, 1, extent)))
        run = np.where(continues, run + (extent - 1) * stride * element_bytes, run)
    return run, axes


def _rows_abreast(size: int, row_bytes: int, rows: Sizes, abreast: Abreast) -> Sizes:
    """The rows of all the cores' runs, but for those that are a multiple of `size` apart."""
    apart = np.int64(abreast.width // abreast.cores)
    distinct = np.minimum(abreast.cores, size // np.gcd(apart, size))
    return np.maximum(np.minimum(rows * distinct, abreast.width / row_bytes), rows)


def _places_reached(
    places: int, row_bytes: int, rows: Sizes, axes: Sequence[_Axis], in_reach: Sizes
) -> Sizes:
    """How many of the places that rows go round are at work, with so many runs in reach at once.

    Tiles overlap too, and the next is taken to go on along the outermost axis of this one.
    """
    reached: Sizes = places
    within = rows
    for pitch, count in axes:
        onward: Sizes = places
        for period, drift in _near_periods(pitch, places * row_bytes):
            onward = np.minimum(onward, period * within + in_reach * drift / row_bytes)
        onward = np.maximum(onward, within)
        reached = np.where(count > 1, onward, reached)
        within, in_reach = np.minimum(onward, within * count), in_reach / count
    return reached


def _near_periods(pitch: int, size: int) -> Iterator[tuple[int, int]]:
    """After how many steps round a circle they come nearer their start than before, and how near.

    Steps of 1,032 round 4,096 are 32 from it after 4, and so creep along in 4 clusters.
    """
    before, period, far, near = 0, 1, size, pitch % size
    while near:
        yield period, near
        times, rest = divmod(far, near)
        before, period, far, near = period, before + times * period, near, rest
    yield period, 0
