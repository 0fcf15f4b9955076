"""Which of a loop's ops could run a trip ahead of the rest, or a trip behind.

A collective can go ahead together with all that it depends on, in its own trip and in earlier ones,
as a gather of a layer's weights does with the slice that picks them. It can go behind together with
all that depends on it, as a sum of gradients does with the store that stacks them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Arithmetic, Read, Transfer, While
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Op, all_ops, values_among
from npu_compiler.backend.dialect.values import Register, Tensor, Value
from npu_compiler.backend.durations import predicted_cycles
from npu_compiler.backend.overlap.scheduler import AHEAD_SHARE
from npu_visa.target import Target

Edges = Mapping[Op, Iterable[Op]]


class Dataflow:
    """Of a loop's body. Its counters' arithmetic is left out, since any trip can repeat that."""

    def __init__(self, loop: While, target: Target) -> None:
        self.loop, self._budget = loop, target.hbm.bytes * AHEAD_SHARE
        self.counters: set[Value] = {v for v in loop.carried if isinstance(v, Register)}
        self.makers: dict[Value, Op] = {}
        self.ops: list[Op] = []
        for op in loop.body.ops:
            if isinstance(op, Arithmetic) and self.makers.keys().isdisjoint(op.operands()):
                self.counters.add(op.result)
            else:
                self.makers |= dict.fromkeys(op.results(), op)
                self.ops.append(op)
        # Each carried tensor, and the one that it was in the trip before.
        self.origins: dict[Value, Value] = {
            carried: passed
            for carried, passed in zip(loop.carried, loop.body.yields)
            if isinstance(passed, Tensor)
        }
        self._needs: dict[Op, list[Op]] = defaultdict(list)
        self._users: dict[Op, list[Op]] = defaultdict(list)
        for op in self.ops:
            for value in op.operands():
                if maker := self.makers.get(self.origins.get(value, value)):
                    self._needs[op].append(maker)
                    self._users[maker].append(op)
        self._collectives = [op for op in self.ops if isinstance(op, Collective)]
        self._cycles = {
            op: 0 if isinstance(op, Collective) else predicted_cycles(op, target) for op in self.ops
        }

    @property
    def can_be_staged(self) -> bool:
        """Each trip must make what it passes on. Transfers are rotated already, for this body."""
        loop, passed = self.loop, set(self.origins.values())
        registers = values_among(y for y in loop.body.yields if not isinstance(y, Tensor))
        return (
            len(passed) == len(self.origins)
            and passed <= self.makers.keys()
            and self.makers.keys().isdisjoint(registers)
            and all(isinstance(op, Arithmetic) for op in loop.condition.ops)
            and not any(isinstance(op, Transfer) for op in all_ops(loop.body))
        )

    def ahead(self) -> Iterator[set[Op]]:
        """Sets of ops that could go ahead: for the first collective, for half, and for all."""
        return self._movable(self._collectives, self._needs, set())

    def behind(self, ahead: set[Op]) -> Iterator[set[Op]]:
        """Likewise from the last."""
        return self._movable(self._collectives[::-1], self._users, ahead)

    def leading_to_collectives(self, ops: set[Op]) -> set[Op]:
        """Those of these that a collective among them needs in the same trip, or that are one."""
        found: set[Op] = set()
        for op in reversed(self.ops):
            if op in ops and (isinstance(op, Collective) or not found.isdisjoint(self._users[op])):
                found.add(op)
        return found

    def _movable(
        self, collectives: list[Collective], edges: Edges, taken: set[Op]
    ) -> Iterator[set[Op]]:
        sets: list[set[Op]] = []
        for collective in collectives:
            ops = _reached(collective, edges, sets[-1] if sets else set())
            is_plain = all(isinstance(op, Kernel | Arithmetic | Read | Collective) for op in ops)
            # What stays must have the work that is to hide them.
            is_light = 2 * sum(map(self._cycles.__getitem__, ops)) < sum(self._cycles.values())
            held = sum(op.result.tensor.bytes for op in ops if isinstance(op, Collective))
            fits = held <= self._budget
            if is_plain and is_light and fits and ops.isdisjoint(taken) and ops not in sets[-1:]:
                sets.append(ops)
        picks = {0, (len(sets) - 1) // 2, len(sets) - 1} if sets else set()
        return (sets[number] for number in sorted(picks))


def _reached(start: Op, edges: Edges, known: set[Op]) -> set[Op]:
    """These `known` ops, with `start` and all that it leads to."""
    reached, pending = {*known}, [start]
    while pending:
        if (op := pending.pop()) not in reached:
            reached.add(op)
            pending += edges[op]
    return reached
