"""If a longer search is asked for, simulate each kernel's best schedules and keep the fastest.

One trial runs the whole program, with every kernel on its next schedule. The last trial gives each
kernel the schedule that it was fastest on. The fastest program stands, so a search never loses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from npu_compiler.backend.allocation.timeline import rooms_of_kernels
from npu_compiler.backend.dialect.canonical import structure_of
from npu_compiler.backend.dialect.explain import explain_schedule
from npu_compiler.backend.dialect.graph import Graph, own_target, sliced_kernels
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import all_blocks
from npu_compiler.backend.dialect.partition import split_of
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.tile.candidates import Limits
from npu_compiler.backend.tile.search import best_schedules
from npu_compiler.job import Job, Timing


class _Group(NamedTuple):
    """Kernels that are alike, and the schedules to try. Their own is the first."""

    kernels: list[Kernel]
    schedules: list[Schedule]


def simulate_schedules(graph: Graph, job: Job) -> None:
    if job.options.search == 1 or not (groups := _groups(graph, job)):
        return
    totals: dict[tuple[int, ...], int] = {}
    cycles: list[dict[int, int]] = [{} for _ in groups]

    def run(picks: tuple[int, ...]) -> bool:
        _adopt(groups, picks)
        if (timing := job.time(graph) if job.time else None) is None:
            return False
        totals[picks] = timing.cycles
        for group, pick, seen in zip(groups, picks, cycles):
            seen.setdefault(pick, _cycles_of(group.kernels[0], timing))
        return True

    for trial in range(max(len(group.schedules) for group in groups)):
        if not run(tuple([trial if trial < len(group.schedules) else 0 for group in groups])):
            break
    if not totals:
        job.ignored.append("The longer search is ignored: the program cannot be timed ahead.")
        return
    if (fastest := tuple([min(seen, key=seen.__getitem__) for seen in cycles])) not in totals:
        run(fastest)
    _adopt(groups, min(totals, key=totals.__getitem__))


def _adopt(groups: list[_Group], picks: tuple[int, ...]) -> None:
    for group, pick in zip(groups, picks):
        for kernel in group.kernels:
            kernel.schedule = group.schedules[pick]


def _cycles_of(kernel: Kernel, timing: Timing) -> int:
    tail = explain_schedule(kernel)
    return sum(cycles for note, cycles in timing.kernels if note.endswith(tail))


def _groups(graph: Graph, job: Job) -> list[_Group]:
    target = own_target(graph, job.target)
    rooms = rooms_of_kernels(graph.main, target.sram.bytes)
    alike: dict[tuple[Hashable, Schedule, Limits], list[Kernel]] = defaultdict(list)
    for kernel in _free_kernels(graph):
        assert kernel.schedule is not None
        limits = Limits(rooms[kernel], split_of(kernel) if kernel.residents() else None)
        alike[structure_of(kernel), kernel.schedule, limits].append(kernel)
    groups = []
    for (_, own, limits), kernels in alike.items():
        found = best_schedules(kernels[0], target, limits, job.options.search)
        others = [each for each in found if each.choices != own.choices]
        groups.append(_Group(kernels, [own, *others][: job.options.search]))
    return [group for group in groups if len(group.schedules) > 1]


def _free_kernels(graph: Graph) -> Iterator[Kernel]:
    """The kernels that no user has pinned, and that no collective takes in slices."""
    for block in all_blocks(graph.main):
        sliced = sliced_kernels(block)
        for op in block.ops:
            if (
                isinstance(op, Kernel)
                and op.schedule
                and not (op.schedule.is_pinned or op in sliced)
            ):
                yield op
