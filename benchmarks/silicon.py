"""Compare a target with measurements of the chip that it models, and fit its keys to them.

    python benchmarks/silicon.py tpu-v3 tpu-v3.csv --dtype float32
    python benchmarks/silicon.py tpu-v6e tpu-v6e-gemm.csv --fit hbm.bytes_per_cycle=780,800,820

docs/validation.md says where the measurements come from. A row names its work with the columns `M`,
`K` and `N` or with `workload`, and gives `cycles` or `latency_ns`.
"""

import argparse
import csv
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage

# A function, and the shapes of its arguments.
Workload = tuple[Callable[..., Any], list[tuple[int, ...]]]


def gemm(m: int, k: int, n: int) -> Workload:
    return jnp.matmul, [(m, k), (k, n)]


def conv(*sizes: int) -> Workload:
    batch, height, width, inputs, outputs, taps, stride, padding = sizes

    def convolve(x: jax.Array, weights: jax.Array) -> jax.Array:
        layout = "NHWC", "HWIO", "NHWC"
        pads = [(padding, padding)] * 2
        return lax.conv_general_dilated(x, weights, (stride,) * 2, pads, dimension_numbers=layout)

    return convolve, [(batch, height, width, inputs), (taps, taps, inputs, outputs)]


def layernorm(rows: int, width: int) -> Workload:
    def normalize(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * gain + bias

    return normalize, [(rows, width), (width,), (width,)]


def softmax(rows: int, width: int) -> Workload:
    return jax.nn.softmax, [(rows, width)]


def attention(heads: int, length: int, depth: int) -> Workload:
    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        return jax.nn.softmax(q @ k.mT * depth**-0.5) @ v

    return attend, [(heads, length, depth)] * 3


WORKLOADS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (gemm, conv, layernorm, softmax, attention)
}


class Row(NamedTuple):
    name: str
    module: Any
    measured_cycles: float


def read_rows(path: Path, dtype: str, target: libnpu.Target) -> Iterator[Row]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            name = row.get("workload") or "gemm_{M}x{K}x{N}".format(**row)
            kind, _, sizes = name.partition("_")
            fn, shapes = WORKLOADS[kind](*map(int, sizes.split("x")))
            module = stage(fn, [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes], {}).module
            cycles = row.get("cycles") or float(row["latency_ns"]) * target.clock_mhz / 1000
            yield Row(name, module, float(cycles))


def estimate(rows: Sequence[Row], target: libnpu.Target, fuse: bool) -> np.ndarray:
    options = npu_compiler.Options(fuse=fuse)
    binaries = (npu_compiler.compile(row.module, target, options) for row in rows)
    return np.array([_runtime.run(each, timing_only=True).report.cycles for each in binaries])


def errors_of(cycles: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
    return cycles / np.array([row.measured_cycles for row in rows]) - 1


def summary(errors: np.ndarray) -> str:
    return f"mean error {np.abs(errors).mean():.1%}, worst {max(errors, key=abs):+.1%}"


def compare(rows: Sequence[Row], target: libnpu.Target, fuse: bool) -> None:
    cycles = estimate(rows, target, fuse)
    errors = errors_of(cycles, rows)
    print(f"{'workload':32}{'measured':>12}{'libnpu':>12}{'error':>9}")
    for row, ours, error in zip(rows, cycles, errors):
        print(f"{row.name:32}{row.measured_cycles:12,.0f}{ours:12,}{error:+9.1%}")
    print(f"{target.name}: {summary(errors)}, {len(rows)} rows")


def fit(rows: Sequence[Row], target: libnpu.Target, fuse: bool, keys: Sequence[str]) -> None:
    """Print every combination of the keys' values with its best launch cost, the best last."""
    sides = []
    for key in keys:
        name, _, values = key.partition("=")
        sides.append([f"{name}={value}" for value in values.split(",")])
    results = []
    for point in itertools.product(*sides):
        cycles = estimate(rows, libnpu.load_target(target, [*point, "launch_cycles=0"]), fuse)
        # The launch cost only adds to every row, so the best one makes some row exact.
        exact = [max(round(row.measured_cycles - ours), 0) for row, ours in zip(rows, cycles)]
        error, launch = min((np.abs(errors_of(cycles + n, rows)).mean(), n) for n in exact)
        outcome = summary(errors_of(cycles + launch, rows))
        results.append((error, f"{' '.join(point)} launch_cycles={launch}: {outcome}"))
    for _, line in sorted(results, reverse=True):
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target")
    parser.add_argument("measurements", type=Path)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("-k", default="", metavar="TEXT", help="only rows with this in their name")
    parser.add_argument("--unfused", action="store_true", help="compile with fusion off")
    parser.add_argument("--fit", action="append", metavar="KEY=VALUE,VALUE")
    args = parser.parse_args()
    target = libnpu.load_target(args.target)
    rows = [row for row in read_rows(args.measurements, args.dtype, target) if args.k in row.name]
    if not rows:
        parser.error(f"no row of {args.measurements} is chosen")
    if args.fit:
        fit(rows, target, not args.unfused, args.fit)
    else:
        compare(rows, target, not args.unfused)


if __name__ == "__main__":
    main()
