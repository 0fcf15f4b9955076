"""Keep tensors in L2 or across the cores' SRAM, and bring weights there ahead of their kernels.

    %t = kernel %x, %v                        %w' = preload %w          : tensor<..., "l2">
    %y = kernel %t, %w              →         %t = kernel %x, %v        : tensor<..., "l2">
                                              %y = kernel %t, %w'

Any core can reach these memories, so their tensors ask nothing of how kernels are split. `claims`
gives room first to what is written and read again, `preloads` gives the rest to what HBM can send
while it would idle, and `panels` takes an operand that is too large a part at a time. Each set of
memories makes a plan, and the cost model picks one.
"""

from __future__ import annotations

from typing import NamedTuple

from npu_compiler.backend.allocation.capacities import capacities_of
from npu_compiler.backend.allocation.timeline import SMALL_OPS
from npu_compiler.backend.dialect.graph import Graph, without_sram
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.keep_on_chip.claims import Claims
from npu_compiler.backend.keep_on_chip.free_space import FreeSpace
from npu_compiler.backend.keep_on_chip.preloads import Planner
from npu_compiler.job import Job
from npu_visa.program import TILE_ALIGNMENT, Space

# The cores may lend one of these parts of their SRAM.
_LENT_PARTS = 2, 4
# Waiting for a preload pays only if later kernels' preloads can use the time that it frees.
_FORESIGHTS = 0, 0.9
# A plan whose tensors leave gaps too small to use is made again, with less of each memory.
_FILLS = 1, 0.9, 0.8, 0.7, 0.5


class _Plan(NamedTuple):
    cycles: float
    lent_bytes: int
    spaces: dict[Tensor, Space]
    blocks: dict[Block, list[Op]]


def keep_on_chip(graph: Graph, job: Job) -> None:
    target = job.target
    if not (target.l2.bytes or target.has_noc) or graph.lent_bytes:
        return
    claims = Claims(graph, target)
    capacities = capacities_of(job, 0)
    choices = [(capacities, 0)] if capacities else []
    if target.has_noc and target.cores > 1 and _may_lend(claims):
        for parts in _LENT_PARTS:
            lent = target.sram.bytes // parts // TILE_ALIGNMENT * TILE_ALIGNMENT
            # Lending is for what L2 has no room for.
            if sum(capacities.values()) < lent * target.cores:
                choices.append((capacities_of(job, lent), lent))
    plans = [_plan(graph, job, claims, {}, 0, 0)]
    plans += (_plan(graph, job, claims, *each, f) for each in choices for f in _FORESIGHTS)
    best = min(plans, key=lambda plan: plan.cycles)
    graph.lent_bytes = best.lent_bytes
    for tensor, space in best.spaces.items():
        tensor.space = space
    for block, ops in best.blocks.items():
        block.ops = ops


def _may_lend(claims: Claims) -> bool:
    """Whether every op can make do with less SRAM. Grids, sorts and the like count on all of it."""
    return all(isinstance(op, SMALL_OPS) or op in claims.retilable for op in claims.ops)


def _plan(
    graph: Graph,
    job: Job,
    claims: Claims,
    capacities: dict[Space, int],
    lent: int,
    foresight: float,
) -> _Plan:
    """Plan for memories of these capacities. The program is left as it is."""
    target = without_sram(job.target, lent)
    for fill in _FILLS:
        usable = {space: int(size * fill) for space, size in capacities.items()}
        free_space = FreeSpace(usable, len(claims.ops), target)
        spaces, hoisted = claims.grant(free_space)
        for tensor, space in spaces.items():
            tensor.space = space
        planner = Planner(claims, free_space, hoisted, target, foresight)
        cycles = planner.block(graph.main, {})
        for tensor in spaces:
            tensor.space = Space.HBM
        if free_space.packs_into(capacities):
            break
    return _Plan(cycles, lent, spaces, planner.blocks)
