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
# Tokens in a window, and the choices of pages in a trip.
_SHORT_WINDOW, _LONG_WINDOW = 8, 128
_SHORT_PAGES, _MAX_LONG_PAGES = (8, 32, 128), 32
# Counts up to these are exact. Above them, there are this many buckets to each doubling.
_TOKEN_STEPS, _TRIP_STEPS = (256, 2), (8, 4)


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
    pages: Any  # [trips, pages]
    # For each of those, its run and the position of its first key. Padding has the run -1.
    runs: Any
    starts: Any


class Batch(NamedTuple):
    tokens: Any
    positions: Any
    # Padding has the run -2, and so sees nothing, and the slot -1.
    runs: Any
    slots: Any
    predicting: Any  # Indexes the tokens.
    # By the size of their windows.
    attention: dict[int, Trips]


def make_batch(runs: Sequence[Run], limits: Limits) -> Batch:
    """Its predictions are in the order of the runs."""
    short = max(_SHORT_WINDOW, _power_of_two(2 * limits.short_run))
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
    wanted = [i for run, each in enumerate(runs) for i in spans[run][::-1][: each.predictions][::-1]]
    predicting = np.zeros(min(size, limits.predictions), np.int32)
    predicting[: len(wanted)] = wanted

    needed = sum(pages_for(run.start + len(run.tokens)) for run in runs)
    width = next((n for n in _SHORT_PAGES if needed <= 2 * n), _SHORT_PAGES[-1])
    loops = [(min(short, size), width, False)]
    if size > short:
        loops.append((min(max(_LONG_WINDOW, 2 * short), size), min(width, _MAX_LONG_PAGES), True))
    attention = {}
    for window, pages, is_long in loops:
        own = {run: span for run, span in spans.items() if (len(span) > short) == is_long}
        trips = list(_trips(runs, own, window, pages))
        pieces = 2 * math.ceil(size / window) if is_long else min(size, limits.predictions + 1)
        pieces += size // short if is_long else 0
        most = pieces * (math.ceil(pages_for(limits.length) / pages) + 1)
        attention[window] = _tables(trips, _rounded(most, *_TRIP_STEPS), pages)
    return Batch(tokens, positions, owners, slots, predicting, attention)


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def bucket_of(tokens: int, most: int) -> int:
    exact, steps = _TOKEN_STEPS
    return min(_power_of_two(tokens) if tokens <= exact else _rounded(tokens, exact, steps), most)


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _rounded(number: int, exact: int, steps: int) -> int:
    step = 1 if number <= exact else _power_of_two(number) // (2 * steps)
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


def _tables(trips: Sequence[_Trip], rows: int, width: int) -> Trips:
    firsts, table = np.zeros(rows, np.int32), np.zeros((3, rows, width), np.int32)
    table[1] = -1
    for row, (first, entries) in enumerate(trips):
        firsts[row] = first
        table[:, row, : len(entries)] = np.transpose(entries)
    return Trips(np.int32(_rounded(len(trips), *_TRIP_STEPS)), firsts, *table)
