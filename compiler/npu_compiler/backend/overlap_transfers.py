"""Have the link to the host work while kernels run.

    while:                                   %w = transfer %weights[0]
        %w = transfer %weights[%i]           while %w:
        %t = kernel %x, %w           →           %t = kernel %x, %w
        %y = kernel %t                           %next = transfer %weights[%i + 1]
        transfer %t into %stack[%i]              transfer %t into %stack[%i]
                                                 %y = kernel %t
                                                 keep %t;  yield %next

A fetch starts as long before its first use as it is predicted to take, which may be in the trip
before. An offload starts when its origin is there, and a `keep` holds that memory until it should
be done. Neither is moved across a loop, and what is under way may take only so much of HBM.

A kernel that updates state on the host, as an optimiser's does, goes as early as it can. Otherwise
all of them would come last, when there is nothing left to compute beside their transfers.
"""

from __future__ import annotations

import dataclasses
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate, islice

from npu_compiler.backend.dialect.graph import (
    Arithmetic,
    Case,
    Graph,
    Keep,
    Transfer,
    While,
    overwritten_by,
)
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Block, Op, all_blocks
from npu_compiler.backend.dialect.values import Integer, Tensor, Value
from npu_compiler.backend.durations import predicted_cycles
from npu_compiler.backend.trips import Trip, trips_of
from npu_compiler.job import Job
from npu_visa.target import Target

# Each way, the bytes under way are at most this many of the block's largest transfer.
_DEPTH = 2
# Transfers take longer than they would alone, since they share HBM and the link.
_MARGIN = 1.5


def overlap_transfers(graph: Graph, job: Job) -> None:
    # Inner blocks go first, since their first fetches come out ahead of their loops.
    for block in reversed([*all_blocks(graph.main)]):
        ops: list[Op] = []
        for op in block.ops:
            if isinstance(op, While):
                ops += _schedule(op.body, op, job.target)
            for branch in op.branches if isinstance(op, Case) else ():
                _schedule(branch, None, job.target)
            ops.append(op)
        block.ops = ops
    _schedule(graph.main, None, job.target)


def _schedule(block: Block, loop: While | None, target: Target) -> list[Op]:
    """Give the ops that must go ahead of the loop, whose body it is."""
    if not any(isinstance(op, Transfer) for op in block.ops):
        return []
    block.ops = _rearranged(block.ops, _hoist_updates(_Clock(block, target)))
    clock = _Clock(block, target)
    block.ops = _rearranged(block.ops, {op: clock.ready[op] for op in clock.offloads})
    clock = _Clock(block, target)
    starts, late = _start_fetches(clock)
    prologue = _rotate(loop, clock, starts, late) if loop else []
    block.ops = _rearranged(block.ops, starts)
    clock = _Clock(block, target)
    block.ops = _rearranged(block.ops, _keep_origins(clock, loop))
    return prologue


class _Clock:
    """When each op of a block would start, if no transfer kept it waiting."""

    def __init__(self, block: Block, target: Target) -> None:
        self.ops, self.target = block.ops, target
        self.positions = {op: position for position, op in enumerate(self.ops)}
        self.times = [*accumulate((predicted_cycles(op, target) for op in self.ops), initial=0.0)]
        transfers = [op for op in self.ops if isinstance(op, Transfer)]
        self.offloads = [op for op in transfers if op.destination.is_on_host]
        self.fetches = [op for op in transfers if not op.destination.is_on_host]
        self.budget = _DEPTH * max(op.bytes for op in transfers)
        # The positions of each value's users, and of those that may update it in place.
        self.uses: dict[object, list[int]] = defaultdict(list)
        self._overwrites: dict[Value, list[int]] = defaultdict(list)
        self.makers: dict[object, Op] = {}
        # The first position that each op could have, if it took its arithmetic along.
        self.ready: dict[Op, int] = {}
        self.walls: list[int] = []
        for position, op in enumerate(self.ops):
            self._note(position, op)
        for value in block.yields:
            self.uses[value].append(len(self.ops))

    def _note(self, position: int, op: Op) -> None:
        makers = [self.makers[value] for value in op.operands() if value in self.makers]
        after = [self.ready[m] if _floats(m) else self.positions[m] + 1 for m in makers]
        for prior in overwritten_by(op):
            after += [use + 1 for use in self.uses[prior]]
            self._overwrites[prior].append(position)
        self.ready[op] = max([0, *after, *(wall + 1 for wall in self.walls[-1:])])
        for value in op.operands():
            self.uses[value].append(position)
        self.makers |= dict.fromkeys(op.results(), op)
        self.walls += [position] if isinstance(op, While | Case) else []

    def duration(self, op: Transfer) -> float:
        rate = min(self.target.host_rate, self.target.hbm_rate)
        return op.bytes / rate + max(
            self.target.host.latency_cycles, self.target.hbm.latency_cycles
        )

    def overwrite_of(self, op: Transfer) -> int:
        """Where its origin is next updated, or else the end."""
        later = (at for at in self._overwrites[op.origin] if at > self.positions[op])
        return next(later, len(self.ops))

    def position_at(self, time: float) -> int:
        """That of the op that runs then, or of those just before it that take no time."""
        running = max(bisect_right(self.times, time) - 1, 0)
        return bisect_left(self.times, self.times[running])


def _floats(op: Op) -> bool:
    return isinstance(op, Arithmetic) or (isinstance(op, Transfer) and op.destination.is_on_host)


def _rearranged(ops: list[Op], moved: Mapping[Op, int]) -> list[Op]:
    """Each that is `moved`, or new, goes ahead of that position, and after all that it needs."""
    arriving: dict[int, list[Op]] = defaultdict(list)
    for op, position in moved.items():
        arriving[position].append(op)
    makers = {value: op for op in (*ops, *moved) for value in op.results()}
    order: dict[Op, None] = {}
    for position in range(len(ops) + 1):
        staying = [op for op in ops[position : position + 1] if op not in moved]
        pending = [*arriving[position], *staying][::-1]
        while pending:
            needs = (makers.get(value) for value in pending[-1].operands())
            if missing := [op for op in needs if op and op not in order]:
                pending += missing
            else:
                order[pending.pop()] = None
    return [*order]


def _updates_of(clock: _Clock) -> set[Op]:
    """The kernels that read what is fetched and give what is offloaded, with those that use it.

    Nothing else in the block may need their results, which would otherwise wait in HBM.
    """
    fetches, offloads = set(clock.fetches), set(clock.offloads)

    def users_of(op: Op) -> set[Op]:
        uses = (at for value in op.results() for at in clock.uses[value])
        return {clock.ops[at] for at in uses if at < len(clock.ops)}

    def is_plain(op: Op) -> bool:
        return isinstance(op, Kernel) and not op.updates

    updates: set[Op] = set()
    for op in filter(is_plain, {user for fetch in fetches for user in users_of(fetch)}):
        others = (users := users_of(op)) - offloads
        if others != users and all(is_plain(x) and users_of(x) <= offloads for x in others):
            updates |= {op, *others}
    return updates


def _hoist_updates(clock: _Clock) -> dict[Op, int]:
    moved: dict[Op, int] = {}
    for op in sorted(_updates_of(clock), key=clock.positions.__getitem__):
        position, operands = clock.positions[op], op.operands()
        makers = [clock.makers[value] for value in operands if value in clock.makers]
        carried_along = [m for m in makers if isinstance(m, Arithmetic) or m in clock.fetches]
        before = [clock.positions[m] for m in makers if m not in carried_along]
        before += [at for at in clock.walls if at < position]
        # It stays the last to read what it could overwrite.
        sizes = {value.bytes for value in op.results() if isinstance(value, Tensor)}
        alike = (value for value in operands if isinstance(value, Tensor) and value.bytes in sizes)
        uses = (at for value in alike for at in clock.uses[value] if at < position)
        before += [at for at in uses if not isinstance(clock.ops[at], Transfer)]
        after = (moved.get(clock.ops[at], at + 1) for at in before)
        moved[op] = max([0, *after, *(clock.ready[m] for m in carried_along)])
    return moved


def _start_fetches(clock: _Clock) -> tuple[dict[Op, int], list[Transfer]]:
    """Their positions, and those that would have to start before the block does."""
    due = {op: min([*clock.uses[op.destination], clock.overwrite_of(op)]) for op in clock.fetches}
    fetches = sorted(due, key=due.__getitem__)
    times, time = {}, clock.times[-1]
    for op in reversed(fetches):
        times[op] = time = min(time, clock.times[due[op]]) - _MARGIN * clock.duration(op)
    totals = [*accumulate(op.bytes for op in fetches)]
    starts: dict[Op, int] = {}
    start = 0
    for op, total in zip(fetches, totals):
        # It has room once the fetches that are a budget ahead of it have come into use.
        crowding = bisect_left(totals, total - clock.budget)
        room = due[fetches[crowding]] if total > clock.budget else 0
        wall = max((at + 1 for at in clock.walls if at < due[op]), default=0)
        # The queue goes in order, so none may start ahead of one that is needed sooner.
        start = max(start, clock.position_at(times[op]), clock.ready[op], room, wall)
        starts[op] = start = min(start, due[op])
    return starts, [op for op in fetches if times[op] < 0 and not starts[op]]


def _rotate(loop: While, clock: _Clock, starts: dict[Op, int], late: list[Transfer]) -> list[Op]:
    """Have each trip fetch for the next, where that pays. Give the fetches for the first."""
    if len([*islice(trips_of(loop), 2)]) < 2:
        return []
    first = _Trip(loop, loop.initial, [])
    following = _Trip(loop, loop.body.yields, [])
    late = [op for op in late if first.can_issue(op)]
    floor = max((at for op, at in starts.items() if op not in late), default=0)
    end = clock.times[-1]
    spare, rotated = end - clock.times[floor], {}
    for op in late:
        uses, duration = clock.uses[op.destination], clock.duration(op)
        # While its last contents are in use it needs other memory, and so a copy for each trip.
        free = min(max(max(uses, default=0) + 1, floor), len(clock.ops))
        copy = 2 * op.bytes / clock.target.hbm_rate + clock.target.hbm.latency_cycles
        in_place = min(duration, spare, end - clock.times[free])
        gain, position = max((in_place, free), (min(duration, spare) - copy, floor))
        if gain > 0:
            rotated[op] = position
            spare -= min(duration, spare) if position < free else gain
    # The queue goes in order, so this trip's fetches come before the next one's.
    floor = max((at for op, at in starts.items() if op not in rotated), default=0)
    for op, position in rotated.items():
        del starts[op]
        ahead = following.transfer(op, following.condition())
        starts[ahead] = max(position, floor)
        loop.initial.append(first.transfer(op, 1).destination)
        loop.carried.append(op.destination)
        loop.body.yields.append(ahead.destination)
    # New arithmetic goes at the end, from where the transfers take along what they need.
    starts |= {op: len(clock.ops) for op in following.ops if op not in starts}
    loop.body.ops = [op for op in clock.ops if op not in rotated]
    gone = sorted(clock.positions[op] for op in rotated)
    starts |= {op: position - bisect_left(gone, position) for op, position in starts.items()}
    return first.ops


class _Trip(Trip):
    """It issues the loop's transfers too."""

    def can_issue(self, op: Transfer) -> bool:
        pending, seen = [*op.operands(), *self.loop.condition.yields], set()
        while pending:
            value = pending.pop()
            if isinstance(maker := self.makers.get(value), Arithmetic):
                pending += [] if maker in seen else maker.operands()
                seen.add(maker)
            elif maker or (isinstance(value, Tensor) and value in self.loop.carried):
                return False
        return op.condition == 1

    def condition(self) -> Integer:
        (test,) = self.loop.condition.yields
        assert not isinstance(test, Tensor)
        return self.value(test)

    def transfer(self, op: Transfer, condition: Integer) -> Transfer:
        shifts = tuple([(self.register(each), step) for each, step in op.read.shifts])
        copy = dataclasses.replace(
            op,
            destination=dataclasses.replace(op.destination),
            read=op.read._replace(shifts=shifts),
            condition=condition,
        )
        self.ops.append(copy)
        return copy


def _keep_origins(clock: _Clock, loop: While | None) -> dict[Op, int]:
    """For each offload, a `keep` and its position."""
    keeps: dict[Op, int] = {}
    end, time = len(clock.ops), 0.0
    totals = [*accumulate(op.bytes for op in clock.offloads)]
    successors = dict(zip(loop.carried, loop.body.yields)) if loop else {}
    for op, total in zip(clock.offloads, totals):
        position = clock.positions[op]
        time = max(time, clock.times[position]) + _MARGIN * clock.duration(op)
        limits = [bisect_left(clock.times, time), *(at for at in clock.walls if at > position)]
        crowding = clock.offloads[bisect_right(totals, total - op.bytes + clock.budget) :][:1]
        # Held past the op that could take its memory over, it would cost a copy.
        heir = clock.makers.get(successors.get(op.origin))
        rivals = [clock.positions[each] for each in (*crowding, heir) if each]
        limits += [at for at in (*rivals, clock.overwrite_of(op)) if position < at < end]
        if not op.origin.is_on_host:
            keeps[Keep(op.origin, op.source)] = min(*limits, end)
            op.lingers = bool(loop) and min(limits) > end
    return keeps
