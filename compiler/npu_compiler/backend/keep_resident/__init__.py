"""Keep tensors in SRAM, from one kernel to the next and from one trip of a loop to the next.

    while %h:                                 %w' = reside;  %h' = reside;  %t' = reside
        %t = kernel %h, %w                    copy %w' ← %w;  copy %h' ← %h
        yield %t                     →        while:
                                                  kernel %h', %w' into %t'
                                                  copy %h' ← %t'
                                              copy %h ← %h'

A core reads only its own SRAM, so a writer and its readers must divide a tensor among the cores
alike. `uses` finds what could stay, `splits` chooses neighbouring kernels' splits together,
`placing` hands out the room, and `rewrite` drops the traffic that is no longer needed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from npu_compiler.backend.dialect.graph import Graph, own_target
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.keep_resident.placing import Plan, place
from npu_compiler.backend.keep_resident.rewrite import Needs, rewrite, with_residents
from npu_compiler.backend.keep_resident.splits import Splits
from npu_compiler.backend.keep_resident.uses import Site, Uses
from npu_compiler.backend.tile.candidates import Limits
from npu_compiler.backend.tile.search import schedule_of
from npu_compiler.job import Job
from npu_visa.program import TILE_ALIGNMENT
from npu_visa.target import Target

# Rooms are rounded down to such parts of SRAM, so that like kernels share one search.
_PARTS = 8
# What a kernel may lose even if no neighbour gains by it.
_TOLERANCE = 0.01


def keep_resident(graph: Graph, job: Job) -> None:
    target = own_target(graph, job.target)
    uses = Uses(graph, target, min_room=_part(target))
    splits = Splits(uses, target)
    while True:
        plan = place(uses, splits, target)
        needs = Needs(uses, plan)
        kernels = {site: _retiled(site, plan, needs, splits, target) for site in uses.sites}
        gains = {site: _gain(site, kernel) for site, kernel in kernels.items()}
        if not (losers := [site for site in uses.sites if _loses(site, plan, gains)]):
            return rewrite(graph, uses, plan, needs, {s: k for s, k in kernels.items() if k})
        # A loser gets more room, failing that its own split, and in the end is left alone.
        roomy = [s for s in losers if s.schedule.predicted.sram_bytes <= plan.rooms[s.position]]
        restored = [site for site in roomy if splits.restore(site)]
        for site in (site for site in losers if site not in restored):
            uses.concede(site, plan.rooms[site.position])
        if restored or any(site.is_fixed for site in losers):
            splits.choose()


def _part(target: Target) -> int:
    return max(target.sram.bytes // _PARTS, TILE_ALIGNMENT)


def _retiled(site: Site, plan: Plan, needs: Needs, splits: Splits, target: Target) -> Kernel | None:
    """The kernel as the plan would have it, or None if it cannot change as it would have to."""
    own, room = site.schedule, plan.rooms[site.position]
    is_touched = any(port in plan.residents for port in site.ports)
    if not is_touched and own.predicted.sram_bytes <= room:
        return site.kernel
    if site.is_fixed:
        return None
    kernel, split = with_residents(site, plan, needs), None
    if is_touched:
        option = splits.option_of(site)
        split = option.split
        if option.factoring:
            kernel = option.factoring.apply(kernel)
    kernel.schedule = schedule_of(kernel, target, Limits(room - room % _part(target), split))
    return kernel


def _gain(site: Site, kernel: Kernel | None) -> float:
    if kernel is None or kernel.schedule is None:
        return -math.inf
    return site.runs * (site.schedule.predicted.cycles - kernel.schedule.predicted.cycles)


def _loses(site: Site, plan: Plan, gains: Mapping[Site, float]) -> bool:
    """Whether it has lost more than those that it shares a resident tensor with have gained."""
    chains = {port.chain for port in site.ports if port.chain and port in plan.residents}
    ports = (port for chain in chains for port in (*chain.writers, *chain.readers))
    sharers = {port.site for port in ports if port in plan.residents} - {site}
    allowed = _TOLERANCE * site.runs * site.schedule.predicted.cycles
    return -gains[site] > allowed + sum(max(gains[other], 0) for other in sharers)
