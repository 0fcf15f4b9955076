"""Start collectives early and finish them late, with independent kernels in between.

    %w = all_gather %v              %w = all_gather_start %v
    %y = kernel %x, %w        →     %b = kernel %a
    %b = kernel %a                  all_gather_finish %w;  %y = kernel %x, %w

The pass follows a block with a predicted clock. Ops keep their order unless the links are idle or
the cores would wait, and what runs ahead of its turn may take only so much of HBM.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections import defaultdict, deque

from npu_compiler.backend.dialect.collective import Collective, Stage
from npu_compiler.backend.dialect.graph import Block, Case, Graph, Op, Transfer, While, all_blocks
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_visa.target import Target

# The part of HBM for results that are made ahead of their turn.
_AHEAD_SHARE = 1 / 16
# How far past its turn to look for a kernel, and how many collectives the links may have queued.
_WINDOW, _MOST_IN_FLIGHT = 256, 4


def overlap_collectives(graph: Graph, target: Target) -> None:
    for block in all_blocks(graph.main):
        if any(isinstance(op, Collective) for op in block.ops):
            block.ops = _Scheduler(block, target).run()


def _dependences(ops: list[Op]) -> list[set[int]]:
    """For each op, the positions of those that must come before it."""
    made_by: dict[Value, int] = {}
    readers: dict[object, list[int]] = defaultdict(list)
    last_control: list[int] = []
    before = []
    for position, op in enumerate(ops):
        operands = op.operands()
        needs = {made_by[value] for value in operands if value in made_by}
        if isinstance(op, While | Kernel):
            # A read that moved past an update in place would force a copy.
            for prior in op.initial if isinstance(op, While) else op.updates.values():
                needs.update(readers.get(prior, ()))
        if isinstance(op, Transfer | While | Case):  # Any of these may reach the host.
            needs.update(last_control)
            last_control = [position]
        before.append(needs)
        made_by.update(dict.fromkeys(op.results(), position))
        for value in operands:
            if isinstance(value, Tensor):
                readers[value].append(position)
    return before


class _Scheduler:
    """Ops go by their positions in the block, and sets of them are the bits of an integer."""

    def __init__(self, block: Block, target: Target) -> None:
        self._ops, self._before = block.ops, _dependences(block.ops)
        self._budget = target.hbm.bytes * _AHEAD_SHARE
        self._waiting = deque(i for i, op in enumerate(self._ops) if isinstance(op, Collective))
        self._unfinished = sum(1 << position for position in self._waiting)
        # The collectives that each op depends on, however indirectly.
        self._upstream: list[int] = []
        for needs in self._before:
            bits = 0
            for position in needs:
                bits |= self._upstream[position] | (self._unfinished & 1 << position)
            self._upstream.append(bits)

        self._order: list[Op] = []
        self._placed = [False] * len(self._ops)
        self._turn = 0  # The first op that is not placed.
        self._ahead: list[tuple[int, int]] = []  # A heap of (position, bytes) beyond it.
        self._now = 0.0
        self._in_flight: deque[tuple[int, float]] = deque()  # Each with the cycle of its end.

    def run(self) -> list[Op]:
        while self._turn < len(self._ops):
            if self._start_next():
                continue
            if not self._is_blocked(self._turn) and not isinstance(
                self._ops[self._turn], Collective
            ):
                self._place([self._turn])
            elif self._in_flight[0][1] <= self._now or not self._fill():
                self._finish_oldest()
        while self._in_flight:
            self._finish_oldest()
        return self._order

    def _is_blocked(self, position: int) -> bool:
        return bool(self._upstream[position] & self._unfinished)

    def _start_next(self) -> bool:
        if not self._waiting or self._is_blocked(position := self._waiting[0]):
            return False
        op = self._ops[position]
        assert isinstance(op, Collective)
        # One that reduces would keep the cores waiting behind what the links have queued.
        is_behind = self._in_flight and op.start_cycles and self._in_flight[-1][1] > self._now
        if len(self._in_flight) == _MOST_IN_FLIGHT or (is_behind and position != self._turn):
            return False
        return self._place_early(position)

    def _fill(self) -> bool:
        """Place a kernel that need not wait for the links."""
        for position in range(self._turn, min(self._turn + _WINDOW, len(self._ops))):
            is_free = not self._placed[position] and not self._is_blocked(position)
            if is_free and isinstance(self._ops[position], Kernel | While):
                return self._place_early(position)
        return False

    def _place_early(self, position: int) -> bool:
        """Place the op and all that it needs, if there is room for their results."""
        needed, pending = {position}, [position]
        while pending:
            found = [i for i in self._before[pending.pop()] - needed if not self._placed[i]]
            needed.update(found)
            pending += found
        held = sum(size for _, size in self._ahead) + sum(map(self._bytes, needed))
        if position != self._turn and self._ahead and held > self._budget:
            return False
        self._place(sorted(needed))
        return True

    def _bytes(self, position: int) -> int:
        results = self._ops[position].results()
        return sum(value.bytes for value in results if isinstance(value, Tensor))

    def _place(self, positions: list[int]) -> None:
        for position in positions:
            op = self._ops[position]
            if isinstance(op, Collective):
                op.stage = Stage.START
                links_free = max(self._now, self._in_flight[-1][1] if self._in_flight else 0)
                if op.start_cycles:
                    self._now = links_free = links_free + op.start_cycles
                self._in_flight.append((self._waiting.popleft(), links_free + op.link_cycles))
            elif isinstance(op, Kernel) and op.schedule:
                self._now += op.schedule.cycles
            self._order.append(op)
            self._placed[position] = True
            heapq.heappush(self._ahead, (position, self._bytes(position)))
        unplaced = (
            i for i in itertools.count(self._turn) if i == len(self._ops) or not self._placed[i]
        )
        self._turn = next(unplaced)
        while self._ahead and self._ahead[0][0] < self._turn:
            heapq.heappop(self._ahead)

    def _finish_oldest(self) -> None:
        position, end = self._in_flight.popleft()
        op = self._ops[position]
        assert isinstance(op, Collective)
        self._order.append(dataclasses.replace(op, stage=Stage.FINISH))
        self._unfinished &= ~(1 << position)
        self._now = max(self._now, end)
