"""Software pipelining of a loop, so that one trip's collectives pass behind another's kernels.

    for %i in 0 .. 9:                     %w = all_gather %weights[0]
        %w = all_gather %weights[%i]      for %i in 0, 2 .. 8:
        %x = kernel %x, %w          →         %v = all_gather %weights[%i + 1];  %x = kernel %x, %w
                                              %w = all_gather %weights[%i + 2];  %x = kernel %x, %v
                                          %x = kernel %x, %w

Each op has a stage, and step s runs it for trip s - stage. The first and the last steps lack some
stages, and stand outside the new loop, so every op runs as often as it did and on the same values.
The new body has two steps, since the two tensors can then take turns with no copy between them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from npu_compiler.backend.dialect.cloning import cloned, fresh
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Arithmetic, While, overwritten_by
from npu_compiler.backend.dialect.op import Block, Op, all_ops
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.durations import predicted_cycles
from npu_compiler.backend.overlap.scheduler import schedule
from npu_compiler.backend.overlap.stages import Dataflow
from npu_compiler.backend.trips import Trip, count_trips
from npu_visa.target import Target

_STEPS_IN_BODY = 2
# More code must be predicted to save at least this share of the cycles.
_MIN_GAIN = 0.01

# A value of the old body, and the trip that makes it.
_Instance = tuple[Value, int]


class Pipeline(NamedTuple):
    """What takes a loop's place. Its steps are scheduled, but not yet their ops' regions."""

    # It yields the loop's results.
    block: Block
    # The new loop in it, unless the trips are so few that all stand outside.
    steady: While | None
    cycles: float


class _Staging(NamedTuple):
    ahead: set[Op]
    behind: set[Op]
    # Whether the next trip's collectives are queued before this trip's own.
    is_ahead_first: bool = True


def pipelined(loop: While, target: Target) -> Pipeline | None:
    """None unless its trips can be counted, and it is predicted to gain."""
    flow = Dataflow(loop, target)
    if not flow.can_be_staged or (trips := count_trips(loop) or 0) < _STEPS_IN_BODY:
        return None
    order = schedule(loop.body.ops, target)
    plain = trips * (order.cycles + _copy_cycles(loop, order.ops, target))

    def fastest(stagings: list[_Staging]) -> tuple[Pipeline, _Staging]:
        built = ((_Builder(flow, each, target).build(trips), each) for each in stagings)
        return min(built, key=lambda pair: pair[0].cycles)

    early = (_Staging(ops, set(), is_first) for ops in flow.ahead() for is_first in (True, False))
    best, staging = fastest([_Staging(set(), set()), *early])
    if late := [staging._replace(behind=ops) for ops in flow.behind(staging.ahead)]:
        best = min(best, fastest(late)[0], key=lambda pipeline: pipeline.cycles)
    whole = plain + trips * _inner_loop_cycles(loop.body, target)
    return best if plain - best.cycles > _MIN_GAIN * whole else None


def _inner_loop_cycles(block: Block, target: Target) -> float:
    """A schedule leaves these out. A loop of unknown length counts as one trip."""
    cycles = 0.0
    for loop in (op for op in block.ops if isinstance(op, While)):
        trip = sum(predicted_cycles(op, target) for op in loop.body.ops)
        cycles += (count_trips(loop) or 1) * (trip + _inner_loop_cycles(loop.body, target))
    return cycles


def _copy_cycles(loop: While, ops: list[Op], target: Target) -> float:
    """A body copies a tensor that is still needed when the next one should take its memory."""
    last_use: dict[object, int] = {v: at for at, op in enumerate(ops) for v in op.operands()}
    last_use |= dict.fromkeys(loop.body.yields, len(ops))
    # A collective reads all the while that it writes.
    written = {
        value: at - isinstance(op, Collective)
        for at, op in enumerate(ops)
        for value in op.results()
    }
    heirs = [(prior, at) for at, op in enumerate(ops) for prior in overwritten_by(op)]
    for carried, passed in zip(loop.carried, loop.body.yields):
        heirs += [(carried, written.get(passed, -2))] if isinstance(passed, Tensor) else []
    copied = (v for v, at in heirs if isinstance(v, Tensor) and last_use.get(v, -1) > at)
    return sum(2 * (v.bytes / target.hbm_rate + target.hbm.latency_cycles) for v in copied)


class _Stretch:
    """Consecutive steps in one block. `outside` gives what was made before them."""

    def __init__(
        self,
        flow: Dataflow,
        first: int,
        values: list[Tensor | Integer],
        outside: Callable[[_Instance], Value],
    ) -> None:
        """The loop's registers have these values in trip `first`, the oldest that it works on."""
        self._flow, self._first, self._outside = flow, first, outside
        self.ops: list[Op] = []
        self.cycles = 0.0
        self._made: dict[_Instance, Value] = {}
        self._trips = [Trip(flow.loop, values, self.ops)]

    def trip(self, number: int) -> Trip:
        while self._first + len(self._trips) <= number:
            self._trips.append(Trip(self._flow.loop, self._trips[-1].passed_on(), self.ops))
        return self._trips[number - self._first]

    def get(self, value: Value, trip: int) -> Value:
        flow = self._flow
        if isinstance(value, Register) and value in flow.counters:
            return self.trip(trip).register(value)
        if value in flow.origins:
            value, trip = flow.origins[value], trip - 1
        if value not in flow.makers:
            return value
        return self._made.get((value, trip)) or self._outside((value, trip))

    def add_step(self, trips: Mapping[Op, int], target: Target) -> None:
        """Run each of these ops for its trip."""
        copies = [self._copy(op, trip) for op, trip in trips.items()]
        order = schedule(copies, target)
        self.ops += order.ops
        self.cycles += order.cycles

    def _copy(self, op: Op, trip: int) -> Op:
        own = {value: fresh(value) for each in all_ops(Block([op])) for value in each.results()}
        self._made |= {(value, trip): own[value] for value in op.results()}
        return cloned(op, lambda value: own.get(value) or self.get(value, trip))


class _Builder:
    def __init__(self, flow: Dataflow, staging: _Staging, target: Target) -> None:
        self._flow, self._loop, self._target = flow, flow.loop, target
        ahead, behind, is_ahead_first = staging
        main = int(bool(ahead))
        self._depth = main + bool(behind)
        # Collectives start as a step does, and what waits for them comes at its end.
        first = flow.leading_to_collectives(behind | ahead if is_ahead_first else behind)
        moved = ahead | behind
        order = sorted(flow.ops, key=lambda op: 0 if op in first else 1 + (op in moved))
        self._stages = {op: main - (op in ahead) + (op in behind) for op in order}
        # What the new loop carries besides registers, by what each is in its first trip.
        self._carried: dict[_Instance, Value] = {}

    def build(self, trips: int) -> Pipeline:
        loop, depth = self._loop, self._depth
        given: dict[_Instance, Value] = {
            (passed, -1): value
            for passed, value in zip(loop.body.yields, loop.initial)
            if isinstance(passed, Tensor) and isinstance(value, Tensor)
        }
        before = _Stretch(self._flow, 0, loop.initial, given.__getitem__)
        rounds = (trips - depth) // _STEPS_IN_BODY
        if rounds < 2:
            results = self._finish(before, range(trips + depth), trips)
            return Pipeline(Block(before.ops, results), None, before.cycles)

        # Trips are numbered as if the new loop went round once.
        trips -= (rounds - 1) * _STEPS_IN_BODY
        self._run(before, range(depth), trips)
        counters: list[Tensor | Integer] = [
            value if isinstance(value, Tensor) else Register() for value in loop.carried
        ]
        body = _Stretch(self._flow, 0, counters, self._carry)
        self._run(body, range(depth, depth + _STEPS_IN_BODY), trips)
        after = _Stretch(
            self._flow,
            _STEPS_IN_BODY,
            counters,
            lambda key: self._carry((key[0], key[1] - _STEPS_IN_BODY)),
        )
        results = self._finish(after, range(depth + _STEPS_IN_BODY, trips + depth), trips)
        steady = self._steady(before, body, counters, rounds)
        each_round = body.cycles + _copy_cycles(steady, body.ops, self._target)
        cycles = before.cycles + rounds * each_round + after.cycles
        return Pipeline(Block([*before.ops, steady, *after.ops], results), steady, cycles)

    def _run(self, stretch: _Stretch, steps: range, trips: int) -> None:
        for step in steps:
            each = ((op, step - stage) for op, stage in self._stages.items())
            stretch.add_step({op: trip for op, trip in each if 0 <= trip < trips}, self._target)

    def _finish(self, stretch: _Stretch, steps: range, trips: int) -> list[Any]:
        self._run(stretch, steps, trips)
        return [stretch.get(value, trips) for value in self._loop.carried]

    def _carry(self, key: _Instance) -> Value:
        return self._carried.setdefault(key, fresh(key[0]))

    def _steady(
        self, before: _Stretch, body: _Stretch, counters: list[Tensor | Integer], rounds: int
    ) -> While:
        loop, source = self._loop, self._loop.source
        count, goes_on, following = Register(), Register(), Register()
        body.ops.append(Arithmetic("add", following, (count, 1), source))
        # Each is a carried value, its initial one, and what the body yields for it.
        rows: list[tuple[Any, Any, Any]] = [(count, 0, following)]
        passed = body.trip(_STEPS_IN_BODY - 1).passed_on()
        rows += (row for row in zip(counters, loop.initial, passed) if isinstance(row[0], Register))
        done: set[_Instance] = set()
        # What is passed through a whole body needs a place for each of its trips.
        while pending := [key for key in self._carried if key not in done]:
            for value, trip in pending:
                ends = before.get(value, trip), body.get(value, trip + _STEPS_IN_BODY)
                rows.append((self._carried[value, trip], *ends))
            done.update(pending)
        carried, initial, yields = map(list, zip(*rows))
        condition = Block([Arithmetic("slt", goes_on, (count, rounds), source)], [goes_on])
        return While(carried, initial, condition, Block(body.ops, yields), source)
