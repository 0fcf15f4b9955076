"""Compare a target with measurements of the chip that it models, and fit its keys to them.

    python benchmarks/silicon.py tpu-v3 tpu-v3.csv --dtype float32
    python benchmarks/silicon.py trillium layers.csv gemm.csv --fit hbm.bytes_per_cycle=880,900

docs/validation.md says where the measurements come from, and which columns a file has.
"""

import argparse
import csv
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from measured import workload_of

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage

_LAUNCH_COSTS = range(0, 4000, 10)


class Row(NamedTuple):
    file: str
    group: str
    name: str
    module: Any
    measured_cycles: float


def read_rows(path: Path, dtype: str, target: libnpu.Target) -> Iterator[Row]:
    units = {"cycles": 1, "latency_us": target.clock_mhz, "latency_ns": target.clock_mhz / 1000}
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            group, name, (fn, shapes) = workload_of(row)
            module = stage(fn, [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes], {}).module
            (unit,) = units.keys() & row.keys()
            yield Row(path.name, group, name, module, float(row[unit]) * units[unit])


def estimate(rows: Sequence[Row], target: libnpu.Target, fuse: bool) -> np.ndarray:
    options = npu_compiler.Options(fuse=fuse)
    binaries = (npu_compiler.compile(row.module, target, options) for row in rows)
    return np.array([_runtime.run(each, timing_only=True).report.cycles for each in binaries])


def errors_of(cycles: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
    return cycles / np.array([row.measured_cycles for row in rows]) - 1


def summarize(errors: np.ndarray, rows: Sequence[Row]) -> None:
    for file in dict.fromkeys(row.file for row in rows):
        own = errors[[row.file == file for row in rows]]
        mean, worst = np.abs(own).mean(), max(own, key=abs)
        print(f"  {file}: mean error {mean:.1%}, worst {worst:+.1%}, {len(own)} rows")


def compare(rows: Sequence[Row], target: libnpu.Target, fuse: bool) -> None:
    cycles = estimate(rows, target, fuse)
    errors = errors_of(cycles, rows)
    print(f"{'workload':32}{'measured':>12}{'libnpu':>12}{'error':>9}")
    for row, ours, error in zip(rows, cycles, errors):
        print(f"{f'{row.group} {row.name}':32}{row.measured_cycles:12,.0f}{ours:12,}{error:+9.1%}")
    print(target.name)
    summarize(errors, rows)


def best_of(errors: np.ndarray, rows: Sequence[Row], is_fitted: np.ndarray) -> int:
    """`errors` has a line for each candidate. Every file counts the same, however long it is."""
    files = np.array([row.file for row in rows])
    parts = (errors[:, is_fitted & (files == file)] for file in np.unique(files[is_fitted]))
    return int(np.argmin(sum(np.abs(part).mean(axis=1) for part in parts)))


def fit(rows: Sequence[Row], target: libnpu.Target, fuse: bool, keys: Sequence[str]) -> None:
    """Find the best combination of the keys' values, and then again without each group of rows."""
    sides = []
    for key in keys:
        name, _, values = key.partition("=")
        sides.append([f"{name}={value}" for value in values.split(",")])
    candidates, lines = [], []
    for point in itertools.product(*sides):
        cycles = estimate(rows, libnpu.load_target(target, [*point, "launch_cycles=0"]), fuse)
        # The launch's cost only adds to every row, so trying one needs no compile.
        candidates += [" ".join([*point, f"launch_cycles={cost}"]) for cost in _LAUNCH_COSTS]
        lines += [errors_of(cycles + cost, rows) for cost in _LAUNCH_COSTS]
    errors = np.array(lines)

    groups, held_out = np.array([row.group for row in rows]), np.zeros(len(rows))
    for group in dict.fromkeys(groups) if len({*groups}) > 1 else ():
        best = best_of(errors, rows, groups != group)
        held_out[groups == group] = own = errors[best, groups == group]
        print(f"{group}: {np.abs(own).mean():.1%} when left out, with {candidates[best]}")
    if held_out.any():
        print("Each group, when it was left out of the fit")
        summarize(held_out, rows)
    best = best_of(errors, rows, np.ones(len(rows), bool))
    print(f"Fitted to all the rows: {candidates[best]}")
    summarize(errors[best], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target")
    parser.add_argument("measurements", type=Path, nargs="+")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("-k", default="", metavar="TEXT", help="only groups whose names have this")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--unfused", action="store_true", help="compile with fusion off")
    parser.add_argument("--fit", action="append", metavar="KEY=VALUE,VALUE")
    args = parser.parse_args()
    target = libnpu.load_target(args.target, args.set)
    every = (row for path in args.measurements for row in read_rows(path, args.dtype, target))
    if not (rows := [row for row in every if args.k in row.group]):
        parser.error(f"no group's name has {args.k!r} in it")
    if args.fit:
        fit(rows, target, not args.unfused, args.fit)
    else:
        compare(rows, target, not args.unfused)


if __name__ == "__main__":
    main()
