"""Choose each kernel's tile sizes and loop order: a bounded search under the cost model."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable

from npu_compiler.backend.allocation.timeline import rooms_of_kernels
from npu_compiler.backend.dialect.canonical import structure_of
from npu_compiler.backend.dialect.explain import cannot_compile
from npu_compiler.backend.dialect.graph import Graph, Reside, all_kernels
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.memories import latency_of
from npu_compiler.backend.tile.bound import min_cycles
from npu_compiler.backend.tile.candidates import (
    NO_LIMITS,
    Limits,
    families_of,
)
from npu_compiler.backend.tile.space import Found, SearchSpace, spaces_of
from npu_visa.program import Space
from npu_visa.target import Target

# So many of the coarse search's results are refined, if they are within this factor of the best.
_REFINED, _HOPEFUL = 3, 1.3
_MAX_ROUNDS = 3
# The search stops at a schedule that is this near the least possible cycles.
_TOLERANCE = 0.01
# A layer and its gradient have about a hundred distinct kernels to price.
_MAX_REMEMBERED = 1024

_remembered: dict[Hashable, Schedule | None] = {}
_remembering = threading.Lock()


def schedule_of(kernel: Kernel, target: Target, limits: Limits = NO_LIMITS) -> Schedule | None:
    """The best schedule found for a canonical kernel, or None if none fits SRAM."""
    key = target, limits, structure_of(kernel)
    try:
        return _remembered[key]
    except KeyError:
        schedule = _search(kernel, target, limits) or _search(
            kernel, target, limits, allow_slivers=True
        )
    with _remembering:
        if len(_remembered) >= _MAX_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = schedule
    return schedule


def best_schedules(kernel: Kernel, target: Target, limits: Limits, count: int) -> list[Schedule]:
    """Up to `count` schedules, the cheapest first. Their tiles are round, so no two are close."""
    families = families_of(kernel, target, allow_slivers=False, split=limits.split)
    spaces = spaces_of(kernel, target, limits, families)
    found = [each for space in spaces for each in space.ranked([space.likely], space.orders, count)]
    return [each.schedule for each in sorted(found, key=lambda each: each.price)[:count]]


def is_chosen_by_search(kernel: Kernel, target: Target) -> bool:
    """Whether its schedule is the search's own, and not one that a user pinned or edited."""
    given, found = kernel.schedule, schedule_of(kernel, target)
    if given is None or found is None or given.is_pinned:
        return False
    return given.choices == found.choices


def schedule_new_kernels(graph: Graph, target: Target) -> None:
    """Schedule the kernels that have no schedule yet."""
    new = [kernel for kernel in all_kernels(graph.main) if kernel.schedule is None]
    has_residents = any(isinstance(op, Reside) for op in graph.main.ops)
    rooms = rooms_of_kernels(graph.main, target.sram.bytes) if new and has_residents else {}
    for kernel in new:
        room = rooms.get(kernel, target.sram.bytes)
        kernel.schedule = schedule_of(kernel, target)
        if kernel.schedule and kernel.schedule.predicted.sram_bytes > room:
            kernel.schedule = schedule_of(kernel, target, Limits(room))
        if kernel.schedule is None:
            raise cannot_compile(
                kernel,
                f"even its smallest tiles need more than the {target.sram.bytes} bytes of SRAM "
                f"that a core of {target.name} has",
            )


def _search(
    kernel: Kernel, target: Target, limits: Limits, allow_slivers: bool = False
) -> Schedule | None:
    families = families_of(kernel, target, allow_slivers, limits.split)
    if math.prod(kernel.extents) <= target.vector.lanes and not allow_slivers:
        # Too little work to share out, if it fits.
        whole = SearchSpace(kernel, target, limits, families, [[0]] * len(families))
        found = whole.best([[side[:1] for side in whole.lattice]], whole.orders[:1])
        return found.schedule if found else None
    least = min_cycles(kernel, target) * (1 + _TOLERANCE)
    memories = {node.tensor.space for node in kernel.nodes() if node.reaches_hbm} or {Space.HBM}
    good_enough = least + min(latency_of(target, each) for each in memories) + target.barrier_cycles
    results: list[Found] = []
    for space in spaces_of(kernel, target, limits, families):
        if found := space.best([space.lattice if space.is_small else space.likely], space.orders):
            if found.schedule.predicted.cycles <= least:
                return found.schedule
            results.append(found)
            if found.schedule.predicted.cycles <= good_enough:
                break
    results.sort(key=lambda found: found.price)
    hopeful = [found for found in results[:_REFINED] if found.price <= _HOPEFUL * results[0].price]
    best = min(map(_refined, hopeful), key=lambda found: found.price, default=None)
    return best.schedule if best else None


def _refined(found: Found) -> Found:
    """Vary two choices at a time around a schedule, for as long as that gains."""
    space = found.space
    if space.is_small:
        return found  # All of it has been priced.
    for _ in range(_MAX_ROUNDS):
        last = found
        found = space.best(space.planes_through(found.picks), space.orders) or found
        if found.price > last.price * (1 - _TOLERANCE):
            break
    return found
