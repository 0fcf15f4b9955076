"""The order of one block's ops, and of the steps of its collectives.

It follows a block with a predicted clock. Ops keep their order unless the links are idle or
the cores would wait, and what runs ahead of its turn may take only so much of HBM. The rounds of a
reduction need the cores, so a long kernel is cut into slices with a round after each.
"""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections import defaultdict, deque
from typing import NamedTuple

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Case, Receive, Send, While, overwritten_by
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.durations import predicted_cycles
from npu_compiler.backend.links.routes import Rings
from npu_visa.target import Target

# The part of HBM for results that are made ahead of their turn.
AHEAD_SHARE = 1 / 16
# How far past its turn to look for a kernel, and how many collectives the links may have queued.
_WINDOW, _MAX_IN_FLIGHT = 256, 4


class Order(NamedTuple):
    ops: list[Op]
    cycles: float  # As predicted.


def schedule(ops: list[Op], target: Target) -> Order:
    """Every collective has finished by the end."""
    return _Scheduler(ops, target).run()


def _dependences(ops: list[Op]) -> list[set[int]]:
    """For each op, the positions of those that must come before it."""
    made_by: dict[Value, int] = {}
    readers: dict[Value, list[int]] = defaultdict(list)
    last_control: list[int] = []
    before = []
    for position, op in enumerate(ops):
        operands = op.operands()
        needs = {made_by[value] for value in operands if value in made_by}
        for prior in overwritten_by(op):
            needs.update(readers.get(prior, ()))
        if isinstance(op, Send | Receive | While | Case):  # Any of these may reach the host.
            needs.update(last_control)
            last_control = [position]
        before.append(needs)
        made_by.update(dict.fromkeys(op.results(), position))
        for value in operands:
            if isinstance(value, Tensor):
                readers[value].append(position)
    return before


class _Flight:
    """A collective that has started, with its predicted cycles."""

    def __init__(self, position: int, op: Collective, target: Target) -> None:
        self.position, self.op = position, op
        self.next_step = 0
        self.arrival = 0.0  # Of the data that the next step needs.
        # For a round, on the links and on the cores; and on the links after the last round.
        self.passing = self.folding = 0.0
        self.spare = 0.0  # What the cores would wait in a round, if they did nothing else.
        if isinstance(op.route, Rings):
            once_round = op.route.cycles(op.block_bytes, target, reduces=False)
            self.passing = once_round / (op.route.members - 1)
            folded = op.block_bytes * op.route.blocks_passed / (op.route.members - 1)
            self.folding = 3 * folded / target.hbm_rate  # Two loads, a store.
            reducing = op.route.cycles(op.block_bytes, target, reduces=True)
            self.spare = reducing / (op.route.members - 1) - self.folding
            self.rest = once_round if op.gathers else 0.0
        else:
            self.rest = op.route.cycles(op.block_bytes, target)

    @property
    def rounds_left(self) -> int:
        return self.op.rounds + 1 - self.next_step


class _Scheduler:
    """Ops go by their positions in the block, and sets of them are the bits of an integer."""

    def __init__(self, ops: list[Op], target: Target) -> None:
        self._ops, self._before = ops, _dependences(ops)
        self._target = target
        # What it costs a kernel to drain its pipeline and fill it again.
        refill = target.cores * target.sram.bytes / 4 / target.hbm_rate
        self._interruption = refill + 4 * target.hbm.latency_cycles
        self._budget = target.hbm.bytes * AHEAD_SHARE
        self._waiting = deque(i for i, op in enumerate(self._ops) if isinstance(op, Collective))
        self._unfinished = sum(1 << position for position in self._waiting)
        # The collectives that each op depends on, however indirectly.
        self._upstream: list[int] = []
        for needs in self._before:
            bits = 0
            for position in needs:
                bits |= self._upstream[position] | (self._unfinished & 1 << position)
            self._upstream.append(bits)

        # Those that go on with the one before, which others may pass while they wait for it.
        self._later_phases = {
            later
            for earlier, later in itertools.pairwise(self._waiting)
            if self._upstream[later] >> earlier & 1
            and self._ops[earlier].source == self._ops[later].source
        }

        self._order: list[Op] = []
        self._placed = [False] * len(self._ops)
        self._turn = 0  # The first op that is not placed.
        self._ahead: list[tuple[int, int]] = []  # A heap of (position, bytes) beyond it.
        self._now = self._links_free = 0.0
        self._in_flight: list[_Flight] = []

    def run(self) -> Order:
        while self._turn < len(self._ops):
            if self._start_next():
                continue
            needs = self._upstream[self._turn] & self._unfinished
            if not needs and not isinstance(self._ops[self._turn], Collective):
                self._place([self._turn])
                continue
            awaited = (flight for flight in self._in_flight if needs >> flight.position & 1)
            flight = next(awaited, self._in_flight[0])
            if (flight.arrival <= self._now and not flight.rounds_left) or not self._fill():
                self._finish(flight)
        while self._in_flight:
            self._finish(self._in_flight[0])
        return Order(self._order, self._now)

    def _is_blocked(self, position: int) -> bool:
        return bool(self._upstream[position] & self._unfinished)

    def _reducing(self) -> _Flight | None:
        return next((flight for flight in self._in_flight if flight.rounds_left), None)

    def _start_next(self) -> bool:
        for position in self._waiting:
            if not self._is_blocked(position):
                break
            if position not in self._later_phases:
                return False
            if self._end_earlier_phase(position):
                return True
        else:
            return False
        op = self._ops[position]
        assert isinstance(op, Collective)
        # Rounds would keep the cores waiting behind whatever else the links have queued.
        is_behind = op.rounds and self._links_free > self._now and position != self._turn
        if len(self._in_flight) == _MAX_IN_FLIGHT or is_behind or self._reducing():
            return False
        return self._place_early(position)

    def _end_earlier_phase(self, position: int) -> bool:
        """Or else a collective's next phase would hold up all those behind it until its turn."""
        op, needs = self._ops[position], self._upstream[position] & self._unfinished
        for flight in self._in_flight:
            is_phase = needs == 1 << flight.position and flight.op.source == op.source
            if is_phase and flight.arrival <= self._now and not flight.rounds_left:
                self._finish(flight)
                return True
        return False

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
                self._waiting.remove(position)
                self._start(_Flight(position, op, self._target))
            else:
                self._order.append(op)
                if isinstance(op, Kernel):
                    self._run(op)
                else:
                    self._now += predicted_cycles(op, self._target)
            self._placed[position] = True
            heapq.heappush(self._ahead, (position, self._bytes(position)))
        while self._turn < len(self._ops) and self._placed[self._turn]:
            self._turn += 1
        while self._ahead and self._ahead[0][0] < self._turn:
            heapq.heappop(self._ahead)

    def _start(self, flight: _Flight) -> None:
        self._in_flight.append(flight)
        # Rounds that leave the cores little time to spare are best taken straight away.
        self._take(flight, 1 + (flight.op.rounds if flight.spare < self._interruption else 0))

    def _run(self, kernel: Kernel) -> None:
        """Follow the kernel with the rounds that it leaves time for."""
        assert kernel.schedule is not None
        cycles, flight = kernel.schedule.predicted.cycles, self._reducing()
        if flight is None:
            self._now += cycles
            return
        # An all-reduce's second half is as long as its rounds, and should have slices to hide it.
        wanted = flight.rounds_left + (flight.op.rounds if flight.op.gathers else 0)
        tiles = kernel.max_slices
        slices = max(min(round(cycles / flight.passing), wanted, tiles), 1)
        if slices == 1:
            self._now += cycles
            if flight.arrival <= self._now:
                self._take(flight, 1)
            return
        steps = min(slices, flight.rounds_left)
        self._take(flight, steps, slices, cycles / slices)
        self._now += (slices - steps) * cycles / slices

    def _take(self, flight: _Flight, steps: int, slices: int = 1, between: float = 0) -> None:
        """Place a collective's next steps, each after `between` cycles of other work."""
        part = range(flight.next_step, flight.next_step + steps)
        self._order.append(dataclasses.replace(flight.op, part=part, slices=slices))
        for step in part:
            self._now = max(self._now + between, flight.arrival)
            if step <= flight.op.rounds:
                sent = flight.passing if step < flight.op.rounds else flight.rest
                flight.arrival = self._links_free = max(self._now, self._links_free) + sent
                self._now += flight.folding if step else 0
        flight.next_step = part.stop

    def _finish(self, flight: _Flight) -> None:
        self._take(flight, flight.rounds_left + 1)
        self._in_flight.remove(flight)
        self._unfinished &= ~(1 << flight.position)
