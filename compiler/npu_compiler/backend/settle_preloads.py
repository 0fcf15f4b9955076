"""Wait for each preload just before its bytes are first needed.

    section:  preload %a ← %v                   section:  preload %a ← %v
    section:  preload %b ← %w                   section:  preload %b ← %w
    section reads %a                 →          section writes %a:  settle 1
                                                section reads %a

A settle counts as the write, so `place_barriers` then orders it with the other cores. What a
trip of a loop has started to or from the host may be left for the next trip to settle.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Case, Graph, Placement, While
from npu_compiler.backend.dialect.op import Block, Op, all_ops
from npu_compiler.backend.dialect.scheduled import If, MemRef, Section, TileOp, tensor_uses
from npu_compiler.backend.dialect.values import Register, Tensor
from npu_compiler.job import Job
from npu_visa.program import Space
from npu_visa.target import Target


class _Pending(NamedTuple):
    destination: Tensor
    origin: Tensor
    # A loop has left it, if the loop ran at all. So no settle can count on its being there.
    is_due: bool = False


def transferring_core(target: Target) -> int:
    """The core that issues transfers to and from the host.

    A core's preloads go in order, so these slow ones keep out of the way of the first core's.
    """
    return min(1, target.cores - 1)


def settle_preloads(graph: Graph, job: Job) -> None:
    add_settles(graph, job)


def add_settles(graph: Graph, job: Job) -> list[Op]:
    """Add only the settles that are lacking, and give the ops that needed one."""
    target, guarded = job.target, []
    issuers = {0} if target.l2.bytes or target.has_noc else set()
    if any(buffer.space is Space.HOST for buffer in graph.buffers):
        issuers |= {0, transferring_core(target)}
    for core in sorted(issuers):
        settler = _Settler(graph.placements, core, target.cores)
        settler.block(graph.main)
        guarded += settler.guarded
    return guarded


class _Settler:
    """Places the settles for the preloads that one core issues."""

    def __init__(self, placements: Mapping[Tensor, Placement], core: int, cores: int) -> None:
        self._placements, self._core, self._cores = placements, core, cores
        self.guarded: list[Op] = []

    def block(self, block: Block) -> None:
        """Settle all the block's preloads within it.

        Preloads finish in order, so a settle here can only help those of the blocks around it.
        """
        if pending := self._follow_block(block, ()):
            self._settle(block.ops, pending, len(pending), block.ops[-1])

    def _loop(self, loop: While) -> list[_Pending]:
        """Place the loop's settles, and give the preloads that its last trip leaves pending."""
        self.block(loop.condition)
        pending = self._follow_block(loop.body, ())
        if due := [i for i, each in enumerate(pending) if not self._may_linger(each, loop)]:
            self._settle(loop.body.ops, pending, due[-1] + 1, loop.body.ops[-1])
        if pending:
            self._follow_block(loop.body, pending)
        return [each._replace(is_due=True) for each in pending]

    def _may_linger(self, pending: _Pending, loop: While) -> bool:
        """Whether the preload may go on into the next trip.

        Only one to or from the host may, and only if nothing else in the loop takes its ends'
        memory.
        """
        ends, places = (pending.destination, pending.origin), self._placements
        if pending.is_due or not any(end.is_on_host for end in ends):
            return False
        tested = [use for op in loop.condition.ops for use in tensor_uses(op)]
        return not self._races(pending, tested) and not any(
            self._overlap(tensor, end) and places[tensor].home != places[end].home
            for _, tensor, _ in tensor_uses(loop)
            for end in ends
        )

    def _follow_block(self, block: Block, earlier: Sequence[_Pending]) -> list[_Pending]:
        """Settle what the block's ops need, and give the preloads that are left pending."""
        pending = [*earlier]
        ops: list[Op] = []
        for op in block.ops:
            if not (isinstance(op, Section) and op.resumes and _is_settle(op)):
                uses = [*tensor_uses(op)] if pending else []
                needed = [i for i, each in enumerate(pending) if self._races(each, uses)]
                if needed:
                    self._settle(ops, pending, needed[-1] + 1, op)
            if isinstance(op, While):
                pending += self._loop(op)
            if isinstance(op, Case):
                for inner in op.branches:
                    self.block(inner)
            if isinstance(op, Section):
                self._follow(op, pending)
            ops.append(op)
        block.ops = ops
        return pending

    def _follow(self, section: Section, pending: list[_Pending]) -> None:
        """Bring `pending` up to date with the section's own preloads and settles."""
        core, body = _issuer(section)
        if core != self._core:
            return
        for op in all_ops(body):
            match op:
                case TileOp(
                    "preload", (MemRef(memory=Tensor() as to), MemRef(memory=Tensor() as of))
                ):
                    pending.append(_Pending(to, of))
                case TileOp("settle", (int(left),)) if op in body.ops:
                    del pending[: max(len(pending) - left, 0)]

    def _settle(self, ops: list[Op], pending: list[_Pending], count: int, user: Op) -> None:
        done, pending[:] = pending[:count], pending[count:]
        origins, destinations = [each.origin for each in done], [each.destination for each in done]
        cores, reads = self._core + 1, [*dict.fromkeys(origins)]
        section = Section("settle", cores, reads, destinations, None, resumes=True)
        section.core = Register() if self._cores > 1 else None
        section.body.ops.append(settle := TileOp("settle", (len(pending),), None))
        if section.core and self._core:
            section.body.ops = [If("eq", section.core, self._core, Block([settle]), None)]
        ops.append(section)
        self.guarded.append(user)

    def _races(self, pending: _Pending, uses: list[tuple[Op, Tensor, bool]]) -> bool:
        return pending.is_due or any(
            self._overlap(tensor, pending.destination)
            or (writes and self._overlap(tensor, pending.origin))
            for _, tensor, writes in uses
        )

    def _overlap(self, first: Tensor, second: Tensor) -> bool:
        (name, start, _), (other, begin, _) = self._placements[first], self._placements[second]
        return name == other and start < begin + second.bytes and begin < start + first.bytes


def _is_settle(section: Section) -> bool:
    return [getattr(op, "instruction", "") for op in _issuer(section)[1].ops] == ["settle"]


def _issuer(section: Section) -> tuple[int, Block]:
    """The core that issues the section's preloads and settles, and what that core runs."""
    match section.body.ops:
        case [If("eq", core, int(number), body)] if core is section.core:
            return number, body
    return 0, section.body
