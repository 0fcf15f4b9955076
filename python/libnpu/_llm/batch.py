"""One step's tokens, padded to a bucket of shapes, and the plan of its attention.

A step takes a run of tokens from each of several sequences. Their keys and values lie in pages.
Attention is a loop whose every trip takes a window of the step's tokens and a list of pages, which
may belong to several sequences. So its work follows the keys that exist, and not the longest
sequence. Short runs, as in decoding, have a loop with a small window, and long ones another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

PAGE = 16
# Tokens are padded to a power of two up to the first of these. Above it, each doubling has the
# second for its number of buckets.
_TOKEN_BUCKETS = 256, 2


class _Loop(NamedTuple):
    window: int
    pages: int  # In a trip, at most.
    buckets: tuple[int, int]  # Of trips, likewise.


_SHORT, _LONG = _Loop(8, 128, (2, 4)), _Loop(128, 32, (2, 2))


class Run(NamedTuple):
    """Consecutive tokens of one sequence."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    # How many of its last tokens are to have the next one predicted.
    predictions: int


class Limits(NamedTuple):
    """What any step of an engine keeps within."""

    pages: int
    tokens: int
    predictions: int
    length: int  # Of a sequence.
    short_run: int = 1


class Trips(NamedTuple):
    count: Any
    first_tokens: Any  # [trips]: where each window starts
    # [trips, window]: each token's run and position. One that the trip is not for has the run -2.
    runs: Any
    positions: Any
    # [trips, pages]: each page, its run and the position of its first key. Padding has the run -1.
    pages: Any
    owners: Any
    starts: Any


class Batch(NamedTuple):
    tokens: Any
    positions: Any
    slots: Any  # Padding has -1.
    predicting: Any  # Indexes the tokens.
    # By the size of their windows.
    attention: dict[int, Trips]


def make_batch(runs: Sequence[Run], limits: Limits) -> Batch:
    """Its predictions are in the order of the runs."""
    short = max(_SHORT.window, _power_of_two(2 * limits.short_run))
    # Each loop's runs are neighbours.
    order = sorted(range(len(runs)), key=lambda run: len(runs[run].tokens) > short)
    ends = np.cumsum([len(runs[run].tokens) for run in order]).tolist()
    spans = {run: range(end - len(runs[run].tokens), end) for run, end in zip(order, ends)}
    size = bucket_of(ends[-1], limits.tokens)
    tokens, positions, owners, slots = np.full((4, size), [[0], [0], [-2], [-1]], np.int32)
    for run, span in spans.items():
        own, at = slice(span.start, span.stop), runs[run].start + np.arange(len(span))
        tokens[own], positions[own], owners[own] = runs[run].tokens, at, run
        slots[own] = np.take(runs[run].pages, at // PAGE) * PAGE + at % PAGE
    wanted = [
        i for run, each in enumerate(runs) for i in spans[run][::-1][: each.predictions][::-1]
    ]
    predicting = np.zeros(min(size, limits.predictions), np.int32)
    predicting[: len(wanted)] = wanted

    # By all that the bucket may hold, and not by this step.
    each, sequences = pages_for(limits.length), min(size, limits.predictions // limits.short_run)
    held, attention = min(sequences * each, limits.pages), {}
    short_loop = _SHORT._replace(window=short)
    for loop in [short_loop, _LONG] if size > short else [short_loop]:
        is_long = loop is _LONG
        window = min(max(loop.window, 2 * short) if is_long else short, size)
        width = min(loop.pages, held)
        taken = {run: span for run, span in spans.items() if (len(span) > short) == is_long}
        trips = list(_trips(runs, taken, window, width))
        pieces = sequences + math.ceil(size / window) if is_long else sequences
        most = 1 if size <= short and held == width else pieces * (each // width + 2)
        count = np.int32(_rounded(len(trips), *loop.buckets))
        firsts, *table = _tables(trips, _rounded(most, *loop.buckets), width)
        # The last window is moved back, over tokens that the trip is not for.
        at = np.minimum(firsts, size - window)[:, None] + np.arange(window, dtype=np.int32)
        own_runs = np.where(at < firsts[:, None], -2, owners[at])
        attention[window] = Trips(count, at[:, 0], own_runs, positions[at], *table)
    return Batch(tokens, positions, slots, predicting, attention)


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def bucket_of(tokens: int, most: int) -> int:
    return min(_rounded(tokens, *_TOKEN_BUCKETS), most)


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _rounded(number: int, coarse_until: int, steps: int) -> int:
    above = _power_of_two(number)
    step = above if number <= coarse_until else max(above // (2 * steps), 1)
    return -(-number // step) * step


# The first token of a window, and its (page, run, position) triples.
_Trip = tuple[int, list[tuple[int, int, int]]]


def _trips(
    runs: Sequence[Run], spans: dict[int, range], window: int, width: int
) -> Iterator[_Trip]:
    """No trip has the pages of a run twice, or those of a run that is only partly in its window."""
    first, entries = 0, list[tuple[int, int, int]]()
    for run, span in spans.items():
        is_cut = len(span) > window
        for piece in (span[i : i + window] for i in range(0, len(span), window)):
            if entries and (is_cut or piece.stop > first + window):
                yield first, entries
                entries = []
            for page in range(pages_for(runs[run].start + piece.stop - span.start)):
                if len(entries) == width:
                    yield first, entries
                    entries = []
                first = first if entries else piece.start
                entries.append((runs[run].pages[page], run, page * PAGE))
    if entries:
        yield first, entries


def _tables(trips: Sequence[_Trip], rows: int, width: int) -> list[np.ndarray]:
    firsts, table = np.zeros(rows, np.int32), np.zeros((3, rows, width), np.int32)
    table[1] = -1
    for row, (first, entries) in enumerate(trips):
        firsts[row] = first
        table[:, row, : len(entries)] = np.transpose(entries)
    return [firsts, *table]
