"""Run the points that are still to do, and write the results."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from libnpu import _text
from libnpu.cli import _arrays, _files, _programs
from libnpu.cli._sweep import cluster, local, points, results, script
from libnpu.cli._sweep.journal import Journal
from libnpu.cli._sweep.points import FAILED, OK, Outcome, Point, Study, Subject
from libnpu.cli._sweep.progress import Progress
from npu_visa.target import KEYS

# Inputs are sent with every point, and a timing-only run reads only scalars and indices.
_MOST_INPUT_BYTES = 2**20


def sweep(args: argparse.Namespace) -> None:
    axes, file = points.parse_axes(args.vary), script.file_of(args.program)
    study = _study_of_script(args, axes) if file else _study(args)
    grid = {study.name_of(point): point for point in points.grid(axes)}
    csv = args.output if args.output is not None else f"{Path(args.program).stem}-sweep.csv"
    if _files.is_stream(csv):
        raise ValueError(f"a sweep writes files beside its CSV, so {csv} must be a file too")
    plot = f"{csv.removesuffix('.csv')}.svg"
    wanted = {"inputs": [file or args.program, *args.inputs]}
    _files.check_writable(csv, plot, **wanted)

    journal = Journal(Path(f"{csv}.unfinished"))
    outcomes = {name: outcome for name, outcome in journal.read().items() if name in grid}
    if outcomes:
        print(f"npu: resuming, with {len(outcomes)} of {len(grid)} points done", file=sys.stderr)
    try:
        _run(args, study, grid, outcomes, journal)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the same command resumes the sweep") from None

    rows = [(point, outcomes[name]) for name, point in grid.items()]
    title = f"{Path(args.program).name} on {study.target.name}"
    with _files.staged(csv, plot, **wanted) as (csv_path, plot_path):
        assert csv_path and plot_path
        results.write_csv(csv_path, args.program, study.target.name, rows)
        plot_path.write_text(results.plot(title, axes, rows), encoding="utf-8")
    statuses = [outcome.status for _, outcome in rows]
    if FAILED not in statuses:
        journal.delete()
    print(*results.table(rows), _text.printable(f"Wrote {csv} and {plot}."), sep="\n")
    if FAILED in statuses:
        failed = _text.counted(statuses.count(FAILED), "point")
        raise RuntimeError(f"{failed} failed; the same command tries again, and keeps the rest")
    if OK not in statuses:
        raise ValueError(f"no point is feasible; at the last, {rows[-1][1].reason}")


def _study(args: argparse.Namespace) -> Study:
    arrays = _arrays.read(args.inputs)
    recipe, target = _programs.read_recipe(args, [array.shape for _, array in arrays])
    known = [(name, a if a.nbytes <= _MOST_INPUT_BYTES else None) for name, a in arrays]
    return Study(Subject(recipe, known), target, _programs.launch_options(args))


def _study_of_script(args: argparse.Namespace, axes: Mapping[str, Sequence[int]]) -> Study:
    if args.inputs:
        raise ValueError("a script's function gives the arguments, so --inputs has no use")
    target, key = _programs.chosen_target(args), KEYS["chips"]
    counts = [
        count for count in axes.get("chips", [target.chips]) if key.least <= count <= key.most
    ]
    subjects = script.subjects(args.program, counts, fuse=not args.no_fuse)
    return Study(subjects, target, _programs.launch_options(args))


def _run(
    args: argparse.Namespace,
    study: Study,
    grid: Mapping[str, Point],
    outcomes: dict[str, Outcome],
    journal: Journal,
) -> None:
    left = {name: point for name, point in grid.items() if name not in outcomes}
    if args.scheduler:
        finished = cluster.outcomes(study, left, args.scheduler)
    else:
        finished = local.outcomes(study, left, args.jobs or local.usable_cpus())
    with contextlib.closing(finished), Progress(len(outcomes), len(grid)) as progress:
        for name, outcome in finished:
            outcomes[name] = outcome
            journal.add(name, outcome)
            progress.advance()
