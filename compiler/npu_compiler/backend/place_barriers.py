"""Put a barrier wherever cores would otherwise race. A core's own accesses need none.

section cores 2, writes %t             section cores 2, writes %t
section cores 2, reads %x       →      section cores 2, reads %x
section cores 2, reads %t              barrier
                                       section cores 2, reads %t
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from npu_compiler.backend.allocation.intervals import Intervals
from npu_compiler.backend.dialect.graph import Case, Graph, Placement, While
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.scheduled import Arrive, Barrier, Section, tensor_uses
from npu_compiler.backend.dialect.values import Partition, Tensor
from npu_compiler.job import Job


def place_barriers(graph: Graph, job: Job) -> None:
    _Placer(graph.placements, job.target.cores, hoists=True).block(graph.main, Hazards())


def add_barriers(graph: Graph, cores: int) -> list[Op]:
    """Add only the barriers that are lacking, and give the ops that needed one."""
    placer = _Placer(graph.placements, cores)
    placer.block(graph.main, Hazards())
    return placer.guarded


def race_free_reads(graph: Graph, cores: int) -> dict[Section, list[Tensor]]:
    """For each section after a barrier, the tensors that it could safely read ahead of that."""
    placer = _Placer(graph.placements, cores)
    placer.block(graph.main, Hazards())
    return placer.race_free


class Touch(NamedTuple):
    """Bytes of a buffer that an op reads or writes."""

    buffer: str
    start: int
    end: int
    writes: bool
    # Whether any core but the first takes part.
    is_shared: bool
    # How the cores divide them up, if each touches only its own: a period and a block, in bytes.
    division: tuple[int, int] | None
    # Whether the op has had these bytes to itself since an earlier one.
    is_held: bool = False


class _Touched:
    """The bytes of one buffer that touches of one kind have reached."""

    def __init__(self) -> None:
        self.touches: dict[Touch, None] = {}
        self._all = Intervals()
        # Bytes that may have gone to different cores at different times.
        self._mixed = Intervals()
        self._divisions: dict[tuple[int, int], tuple[int, int] | None] = {}

    def add(self, touch: Touch) -> None:
        if self.meets_another_core(touch):
            self._mixed.add(touch.start, touch.end)
        self._all.add(touch.start, touch.end)
        self._divisions[touch.start, touch.end] = touch.division
        self.touches[touch] = None

    def meets_another_core(self, touch: Touch) -> bool:
        span = touch.start, touch.end
        is_alike = touch.division and self._divisions.get(span) == touch.division
        return (self._mixed if is_alike else self._all).overlaps(*span)


class Hazards:
    """What has been touched since the last barrier. A branch adds to what came before it."""

    def __init__(self, before: Hazards | None = None) -> None:
        self._before = before
        self._touched: dict[tuple[str, bool, bool], _Touched] = defaultdict(_Touched)

    def add(self, touches: Iterable[Touch]) -> None:
        for touch in touches:
            self._touched[touch.buffer, touch.writes, touch.is_shared].add(touch)

    def clear(self) -> None:
        self._before = None
        self._touched.clear()

    def join(self, branches: Sequence[Hazards]) -> None:
        """Go on from whichever of these branches ran."""
        if all(branch._before is None for branch in branches):
            self.clear()
        for branch in branches:
            for touched in branch._touched.values():
                self.add(touched.touches)

    def race_with(self, touch: Touch) -> bool:
        return any(
            self._touched[key].meets_another_core(touch)
            for writes in ((True, False) if touch.writes else (True,))
            for is_shared in ((True, False) if touch.is_shared else (True,))
            if (key := (touch.buffer, writes, is_shared)) in self._touched
        ) or (self._before is not None and self._before.race_with(touch))


class _Placer:
    def __init__(
        self, placements: Mapping[Tensor, Placement], cores: int, hoists: bool = False
    ) -> None:
        self._placements, self._cores, self._hoists = placements, cores, hoists
        self.guarded: list[Op] = []
        self.race_free: dict[Section, list[Tensor]] = {}

    def block(self, block: Block, hazards: Hazards) -> None:
        ops: list[Op] = []
        for op, after in zip_longest(block.ops, block.ops[1:]):
            if isinstance(op, While):
                # What only the first trip would need goes ahead of the loop.
                if self._hoists and self._races(self._touches(op), hazards):
                    ops.append(Barrier(op.source))
                    hazards.clear()
                self._while(op, hazards)
            elif isinstance(op, Case):
                branches = [Hazards(hazards) for _ in op.branches]
                for branch, own in zip(op.branches, branches):
                    self.block(branch, own)
                hazards.join(branches)
            elif isinstance(op, Barrier | Arrive):
                self._note_race_free(after, hazards)
                hazards.clear()
            else:
                touches = list(self._touches(op))
                if self._races(touches, hazards):
                    self.guarded.append(op)
                    ops.append(Barrier())
                    hazards.clear()
                hazards.add(touches)
            ops.append(op)
        block.ops = ops

    def _while(self, loop: While, hazards: Hazards) -> None:
        self.block(loop.condition, hazards)
        self.block(loop.body, trip := Hazards(hazards))
        # What one trip leaves may race with the next, as far as that one's first barrier.
        if not self._guard_first_race(loop.condition, trip):
            self._guard_first_race(loop.body, trip)
        hazards.join([Hazards(hazards), trip])

    def _guard_first_race(self, block: Block, hazards: Hazards) -> bool:
        """Whether the block has a barrier, or has now been given one."""
        for position, (op, after) in enumerate(zip_longest(block.ops, block.ops[1:])):
            if isinstance(op, Barrier | Arrive):
                self._note_race_free(after, hazards)
                return True
            if self._races(self._touches(op), hazards):
                self.guarded.append(op)
                block.ops.insert(position, Barrier())
                return True
        return False

    def _races(self, touches: Iterable[Touch], hazards: Hazards) -> bool:
        return any(hazards.race_with(touch) for touch in touches if not touch.is_held)

    def _note_race_free(self, op: Op | None, hazards: Hazards) -> None:
        if not isinstance(op, Section) or op.resumes:
            return
        (own := Hazards(hazards)).add(touch for touch in self._touches(op) if touch.writes)
        reads = self.race_free.get(op, op.reads)
        self.race_free[op] = [t for t in reads if not own.race_with(self._touch(t, False, 2))]

    def _touch(
        self, tensor: Tensor, writes: bool, cores: int, part: Partition | None = None
    ) -> Touch:
        (buffer, start, _), width = self._placements[tensor], tensor.dtype.bytes
        division = (part.period * width, part.block * width) if part else None
        return Touch(buffer, start, start + tensor.bytes, writes, cores > 1, division)

    def _touches(self, op: Op) -> Iterator[Touch]:
        for user, tensor, writes in tensor_uses(op):
            if isinstance(user, Section):
                touch = self._touch(tensor, writes, user.cores, user.partitions.get(tensor))
                yield touch._replace(is_held=True) if user.resumes else touch
            else:
                yield self._touch(tensor, writes, self._cores)
