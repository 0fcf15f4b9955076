"""Run the points that are still to do, and write the results."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from libnpu import _text
from libnpu._outputs import Output, check_distinct
from libnpu.cli._progress import Progress
from libnpu.cli._sweep import plot, points, results, setup
from libnpu.cli._sweep.journal import Journal
from libnpu.cli._sweep.limits import Limits
from libnpu.cli._sweep.points import FAILED, OK, Axis, Outcome, Point
from libnpu.cli._sweep.search import Search
from libnpu.cli._sweep.study import Study

_MAX_GRID, _MAX_SEARCHED = 100_000, 10_000_000
# A search learns from at least so many rounds, however many workers it has.
_MIN_ROUNDS = 10

Found = list[tuple[Point, Outcome]]


def sweep(args: argparse.Namespace) -> None:
    if args.budget == 0:
        raise ValueError("--budget must be at least 1 point")
    axes = points.parse_axes(args.vary, _MAX_SEARCHED if args.budget else _MAX_GRID)
    study = setup.study_of(args, (s["chips"] for axis in axes for s in axis if "chips" in s))
    limits = Limits(args.limit, study.target)
    stem = Path(args.programs[0]).stem
    csv = Output(f"{stem}-sweep.csv" if args.output is None else args.output)
    if csv.is_stream:
        raise ValueError(f"a sweep writes files beside its CSV, so {csv.name} must be a file too")
    picture = Output(f"{csv.name.removesuffix('.csv')}.svg")
    check_distinct([csv.name, picture.name], setup.files_read(args))

    journal = Journal(Path(f"{csv.name}.unfinished"), study.digest)
    try:
        found = (_searched if args.budget else _whole_grid)(args, study, axes, limits, journal)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the same command resumes the sweep") from None

    outcomes = [limits.judged(outcome) for _, outcome in found]
    rows = [*map(results.Row, (point for point, _ in found), outcomes, limits.front(outcomes))]
    title = f"{', '.join(Path(each).name for each in args.programs)} on {study.target.name}"
    csv.write(results.as_csv(args.programs, study.target.name, rows))
    picture.write(plot.draw(title, None if args.budget else axes[0], limits.costs, rows))
    statuses = [outcome.status for outcome in outcomes]
    if FAILED not in statuses:
        journal.delete()
    wrote = _text.printable(f"Wrote {csv.name} and {picture.name}.")
    print(*results.table(rows), *results.verdict(rows, limits.costs), wrote, sep="\n")
    if FAILED in statuses:
        failed = _text.counted(statuses.count(FAILED), "point")
        raise RuntimeError(f"{failed} failed; the same command tries again, and keeps the rest")
    if OK not in statuses:
        raise ValueError(f"no point is feasible; at the last, {outcomes[-1].reason}")


def _whole_grid(
    args: argparse.Namespace, study: Study, axes: Sequence[Axis], limits: Limits, journal: Journal
) -> Found:
    grid = {_key_of(point): point for point in points.grid(axes)}
    known = {_key_of(point): outcome for point, outcome in journal.read() if _key_of(point) in grid}
    _say_if_resuming(len(known), len(grid))
    for key, point in grid.items() if args.limit else ():
        if key not in known and (outcome := limits.foregone(point)):
            known[key] = outcome
    left = [point for key, point in grid.items() if key not in known]
    with setup.pool_of(args, study) as pool, Progress(len(known), len(grid)) as progress:
        for point, outcome in _noted(pool.outcomes(left), journal, progress):
            known[_key_of(point)] = outcome
    return [(point, known[key]) for key, point in grid.items()]


def _searched(
    args: argparse.Namespace, study: Study, axes: Sequence[Axis], limits: Limits, journal: Journal
) -> Found:
    """Points that are over the area limit cost none of the budget."""
    search, budget = Search(axes, limits), min(args.budget, math.prod(map(len, axes)))
    found = [each for each in journal.read() if search.position_of(each[0]) is not None]
    _say_if_resuming(len(found), budget)
    for point, outcome in found:
        search.learn(point, outcome)
    with setup.pool_of(args, study) as pool, Progress(min(len(found), budget), budget) as progress:
        width = max(min(pool.width, budget // _MIN_ROUNDS), 1)
        while asked := search.propose(min(width, budget - len(found))):
            done = [*_noted(pool.outcomes(asked), journal, progress)]
            # In the order asked, so that the search does not depend on which worker is quicker.
            for point, outcome in sorted(done, key=lambda each: asked.index(each[0])):
                search.learn(point, outcome)
                found.append((point, outcome))
    if not found:
        first = points.joined(axis[0] for axis in axes)
        return [(first, limits.foregone(first) or Outcome(FAILED))]
    return sorted(found, key=lambda each: search.position_of(each[0]) or ())


def _key_of(point: Point) -> str:
    return repr(sorted(point.items()))


def _say_if_resuming(done: int, total: int) -> None:
    if done:
        print(f"npu: resuming, with {done} of {total} points done", file=sys.stderr)


def _noted(
    finished: Iterable[tuple[Point, Outcome]], journal: Journal, progress: Progress
) -> Iterator[tuple[Point, Outcome]]:
    for point, outcome in finished:
        journal.add(point, outcome)
        progress.advance()
        yield point, outcome
