"""Go through a program with a predicted clock, and choose what each kernel has preloaded.

HBM idles while kernels compute. A preload that starts early enough uses that time, and costs its
own kernel only what is left of it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_compiler.backend.allocation.capacities import alignment_of
from npu_compiler.backend.allocation.timeline import ASSUMED_TRIPS, Life
from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Case, Preload, Transfer, While
from npu_compiler.backend.dialect.kernel import Access, Kernel
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.keep_on_chip.claims import Claims, Hoisted
from npu_compiler.backend.keep_on_chip.free_space import FreeSpace
from npu_compiler.backend.keep_on_chip.operands import (
    LoadedRegion,
    operands_of,
    scheduled,
    with_copies,
    with_preloads,
)
from npu_compiler.backend.keep_on_chip.panels import Candidate, in_panels
from npu_compiler.backend.rounding import round_up
from npu_compiler.backend.tile.pricing import priced
from npu_visa.program import Space
from npu_visa.target import Target

# An operand is worth a preload if HBM takes this part of its latency to send it.
_WORTHWHILE = 0.25


@dataclass(slots=True)
class _Stretch:
    """Ops that follow each other with no loop or branch between, by their positions."""

    # No preload may start before this op, since they go in order.
    earliest: int
    # The cycles for which HBM idles during each, and that no preload has yet taken.
    idle: dict[int, float] = field(default_factory=dict)
    # Where each value is first there.
    defined: dict[Value, int] = field(default_factory=dict)
    # The kernel that each preload so far is for.
    readers: list[int] = field(default_factory=list)

    def idle_since(self, first: int) -> float:
        return sum(cycles for position, cycles in self.idle.items() if position >= first)

    def spend(self, first: int, cycles: float) -> None:
        for position in [*self.idle]:
            spent = min(cycles, self.idle[position]) if position >= first else 0
            cycles -= spent
            self.idle[position] -= spent
            if position < first or not self.idle[position]:
                del self.idle[position]


class Planner:
    """Chooses the preloads, and works out what each block would then hold.

    It counts on later preloads to use the part `foresight` of the time that it leaves HBM idle.
    """

    def __init__(
        self,
        claims: Claims,
        free_space: FreeSpace,
        hoisted: Hoisted,
        target: Target,
        foresight: float,
    ) -> None:
        self._claims, self._free_space, self._hoisted = claims, free_space, hoisted
        self._target, self._foresight = target, foresight
        # What each block is to hold.
        self.blocks: dict[Block, list[Op]] = {}
        # By position, the preloads that start ahead of an op.
        self._starting: dict[int, list[Op]] = defaultdict(list)

    def block(self, block: Block, copies: Mapping[Tensor, Tensor]) -> float:
        """Plan the block and give its cycles. Kernels read the `copies` made ahead of loops."""
        cycles, stretch = 0.0, None
        planned: list[tuple[int | None, list[Op]]] = []
        for op in block.ops:
            if isinstance(op, While | Case):
                candidate, stretch = self._control(op, copies), None
                planned.append((None, candidate.ops))
            else:
                position = self._claims.lives_of_ops[op].first
                stretch = stretch or _Stretch(position)
                candidate = self._op(op, position, stretch, copies)
                stretch.idle[position] = max(candidate.cycles - candidate.hbm_cycles, 0)
                # A preload of what is still on its way from the host would have to wait for it.
                there = len(self._claims.ops) if isinstance(op, Transfer) else position + 1
                stretch.defined |= dict.fromkeys(op.results(), there)
                if isinstance(op, Collective) or isinstance(candidate.ops[-1], While):
                    stretch = None
                planned.append((position, candidate.ops))
            cycles += candidate.cycles
        self.blocks[block] = []
        for at, ops in planned:
            self.blocks[block] += ops if at is None else [*self._starting[at], *ops]
        return cycles

    def _control(self, op: While | Case, copies: Mapping[Tensor, Tensor]) -> Candidate:
        preloads = [_whole(t, space, op) for t, space in self._hoisted.get(op, {}).items()]
        copies = {**copies, **{each.origin: each.destination for each in preloads}}
        sending = sum(each.origin.bytes for each in preloads) / self._target.hbm_rate
        inner = sum(self.block(block, copies) for block in op.regions())
        runs = ASSUMED_TRIPS if isinstance(op, While) else 1 / len(op.branches)
        return Candidate([*preloads, op], sending + runs * inner, sending)

    def _op(
        self, op: Op, position: int, stretch: _Stretch, copies: Mapping[Tensor, Tensor]
    ) -> Candidate:
        if not isinstance(op, Kernel):
            return Candidate([op], 0, 0)
        if op not in self._claims.retilable:
            return self._fixed(op)
        target, kernel = self._target, with_copies(op, copies)
        if math.isinf(scheduled(kernel, target)):
            return Candidate([op], math.inf, 0)
        space, room = self._free_space.largest_at(position)
        best, chosen = self._best_preloads(kernel, position, stretch)
        for candidate in in_panels(kernel, space, room, target):
            if candidate.cycles < best.cycles:
                best, chosen = candidate, []
        for size in best.panel_bytes:
            self._free_space.take_from(space, self._length(size), Life(position, position))
        for preload, start, cycles in chosen:
            self._starting[start].append(preload)
            self._free_space.take_from(
                space, self._length(preload.destination.bytes), Life(start, position)
            )
            stretch.spend(start, cycles)
            stretch.earliest = start
            stretch.readers.append(position)
        return best

    def _best_preloads(
        self, kernel: Kernel, position: int, stretch: _Stretch
    ) -> tuple[Candidate, list[tuple[Preload, int, float]]]:
        """The kernel with its best preloads, if any. Each has its start and its cycles of HBM."""
        target, (space, room) = self._target, self._free_space.largest_at(position)
        best, chosen = _candidate_of(kernel), []
        for operands in self._choices(kernel, room):
            reader, preloads = with_preloads(kernel, operands, space)
            if math.isinf(scheduled(reader, target)):
                continue
            starts = self._starts(operands, space, position, stretch)
            sending = [operand.cycles(target) for operand in operands]
            late = max(sum(sending[i:]) - stretch.idle_since(at) for i, at in enumerate(starts))
            wait = max(late + target.hbm.latency_cycles, 0)
            ops, cycles, hbm_cycles, _ = _candidate_of(reader)
            candidate = Candidate(ops, cycles + wait + target.barrier_cycles, hbm_cycles + wait)
            if self._price(candidate) < self._price(best):
                best, chosen = candidate, [*zip(preloads, starts, sending)]
        return best, chosen

    def _price(self, candidate: Candidate) -> float:
        return candidate.cycles - self._foresight * (candidate.cycles - candidate.hbm_cycles)

    def _fixed(self, kernel: Kernel) -> Candidate:
        """A kernel that keeps its schedule, priced with its tensors' new memories."""
        assert kernel.schedule is not None
        tiles, order, cores, room, is_pinned, cuts, _ = kernel.schedule
        schedule = priced(kernel, self._target, tiles, [order], cores, room, cuts)
        (kernel := kernel.copy()).schedule = schedule._replace(is_pinned=is_pinned)
        return _candidate_of(kernel)

    def _length(self, size: int) -> int:
        return round_up(size, alignment_of(self._target))

    def _choices(self, kernel: Kernel, room: int) -> list[list[LoadedRegion]]:
        """Sets of operands to preload: all that fit, the largest, and all that fit without it."""
        least = _WORTHWHILE * self._target.hbm.latency_cycles
        operands = [each for each in operands_of(kernel) if each.cycles(self._target) >= least]
        operands.sort(key=lambda operand: -operand.bytes)
        fitting = self._fitting(operands, room)
        largest = fitting[:1]
        others = self._fitting([each for each in operands if each not in largest], room)
        choices = [fitting, largest, others] if len(fitting) > 1 else [fitting, others]
        return [each for each in choices if each]

    def _fitting(self, operands: list[LoadedRegion], room: int) -> list[LoadedRegion]:
        fitting = []
        for operand in operands:
            if self._length(operand.bytes) <= room:
                fitting.append(operand)
                room -= self._length(operand.bytes)
        return fitting

    def _starts(
        self, operands: list[LoadedRegion], space: Space, position: int, stretch: _Stretch
    ) -> list[int]:
        """Where each preload starts: as early as its origin, the room and the queue allow."""
        depth, start, size, starts = self._target.scalar.scoreboard_entries, stretch.earliest, 0, []
        for number, operand in enumerate(operands, len(stretch.readers)):
            if 0 <= (oldest := number - depth) < len(stretch.readers):
                start = max(start, stretch.readers[oldest] + 1)
            needs: list[Value] = [operand.load.tensor, *operand.load.registers]
            start = max(start, *(min(stretch.defined.get(value, 0), position) for value in needs))
            size += self._length(operand.bytes)
            start = self._free_space.free_since(space, size, Life(start, position))
            starts.append(start)
        return starts


def _candidate_of(kernel: Kernel) -> Candidate:
    assert kernel.schedule is not None
    return Candidate(
        [kernel], kernel.schedule.predicted.cycles, kernel.schedule.predicted.hbm_cycles
    )


def _whole(tensor: Tensor, space: Space, loop: Op) -> Preload:
    copy = Tensor(tensor.dtype, (tensor.size,), space=space)
    return Preload(copy, tensor, Access(Affine.axis(0)), loop.source)
