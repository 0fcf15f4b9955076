"""Choose each kernel's tile sizes and loop order: a bounded search under the cost model."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.canonical import structure_of
from npu_compiler.backend.dialect.graph import Graph, all_kernels
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.tiling.buffers import assign_buffers
from npu_compiler.backend.tiling.candidates import Family, families_of, loop_orders
from npu_compiler.backend.tiling.cost import CostModel
from npu_compiler.backend.tiling.nest import build_nest
from npu_compiler.errors import CompileError
from npu_visa.target import Target

# Candidates priced at once. A larger space is searched coarsely, then finely around the best.
_BATCH = 1500
_MOST_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class Schedule:
    tiles: tuple[int, ...]
    # The outer loop's axes, outermost first.
    order: tuple[int, ...]
    # The folded axes that have loops of their own.
    split: Axes
    # For each buffer, in the order that they are first written.
    slots: tuple[int, ...]
    sram_bytes: int
    cycles: int
    limiter: str


_remembered: dict[Hashable, Schedule | None] = {}
_remembering = threading.Lock()


def schedule_of(kernel: Kernel, target: Target) -> Schedule | None:
    """The best schedule found for a canonical kernel, or None if none fits SRAM."""
    key = target, structure_of(kernel)
    try:
        return _remembered[key]
    except KeyError:
        schedule = _search(kernel, target, False) or _search(kernel, target, True)
    with _remembering:
        if len(_remembered) >= _MOST_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = schedule
    return schedule


def schedule_kernel(kernel: Kernel, target: Target) -> None:
    kernel.schedule = schedule_of(kernel, target)
    if kernel.schedule is None:
        source = kernel.stores[0].source
        where = f" for {source.op} at {source.file}:{source.line}" if source else ""
        raise CompileError(
            f"the {target.sram.bytes} bytes of SRAM on {target.name} cannot hold even the "
            f"smallest tiles{where}"
        )


def schedule_kernels(graph: Graph, target: Target) -> None:
    for kernel in all_kernels(graph.main):
        schedule_kernel(kernel, target)


def _search(kernel: Kernel, target: Target, allow_slivers: bool) -> Schedule | None:
    families = families_of(kernel, target, allow_slivers)
    orders = loop_orders(families)
    if math.prod(kernel.extents) <= target.vector.lanes and not allow_slivers:
        # Too little work to share out, if it fits.
        return _best(kernel, target, families, [[0]] * len(families), orders[:1])[0]
    everything = [list(range(len(family.choices))) for family in families]
    coarse = _thin(everything)
    best, picks = _best(kernel, target, families, coarse, orders)
    if best and coarse != everything:
        reaches = [-(-len(full) // len(few)) for full, few in zip(everything, coarse)]
        nearby = [
            [i for i in full if abs(i - pick) <= reach]
            for full, pick, reach in zip(everything, picks, reaches)
        ]
        finer, _ = _best(kernel, target, families, _thin(nearby), [best.order])
        if finer and finer.cycles < best.cycles:
            return finer
    return best


def _thin(grid: list[list[int]]) -> list[list[int]]:
    """Drop evenly spaced points from the longest sides, keeping their ends, until a batch fits."""
    lengths = [len(side) for side in grid]
    while math.prod(lengths) > _BATCH and max(lengths) > 2:
        lengths[lengths.index(max(lengths))] -= 1
    return [
        [side[i * (len(side) - 1) // max(length - 1, 1)] for i in range(length)]
        for side, length in zip(grid, lengths)
    ]


def _best(
    kernel: Kernel,
    target: Target,
    families: list[Family],
    grid: list[list[int]],
    orders: Sequence[tuple[int, ...]],
) -> tuple[Schedule | None, list[int]]:
    """The best point of the grid, and which choice of each family it is."""
    count = math.prod(map(len, grid))
    points = np.indices([len(side) for side in grid]).reshape(len(grid), count)
    picks = [np.array(side)[row] for side, row in zip(grid, points)]
    tiles = np.ones((len(kernel.extents), count))
    splits = np.zeros(count, np.int64)
    inner = [family for family in families if not family.is_outer]
    for family, pick in zip(families, picks):
        tiles[list(family.axes)] = np.array(family.choices)[pick].T
        if not family.is_outer:
            splits |= (pick > 0) << inner.index(family)

    best, best_picks = None, []
    for mask in sorted(set(splits.tolist())):
        members = np.flatnonzero(splits == mask)
        split = frozenset(a for i, f in enumerate(inner) if mask >> i & 1 for a in f.axes)
        nest = build_nest(kernel, split)
        buffers = list(dict.fromkeys(assign_buffers(nest).values()))
        model = CostModel(kernel, target, list(tiles[:, members]), nest)
        for order in orders:
            estimate = model.estimate(order, buffers)
            i = int(np.argmin(estimate.cycles))
            if estimate.cycles[i] < (best.cycles if best else math.inf):
                best = Schedule(
                    tuple(map(int, tiles[:, members[i]])),
                    order,
                    split,
                    tuple([int(_at(slots, i)) for slots in estimate.slots]),
                    int(estimate.sram_bytes[i]),
                    int(estimate.cycles[i]),
                    max(estimate.busy, key=lambda name: _at(estimate.busy[name], i)),
                )
                best_picks = [int(pick[members[i]]) for pick in picks]
    return best, best_picks


def _at(values: np.ndarray | float, i: int) -> float:
    return float(values[i] if isinstance(values, np.ndarray) and values.ndim else values)
