"""What could stay on the chip for all its life: intermediates, and what a loop reads again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from npu_compiler.backend.allocation.capacities import length_of
from npu_compiler.backend.allocation.timeline import ASSUMED_TRIPS, Life
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import (
    Call,
    Case,
    Graph,
    Receive,
    Send,
    Transfer,
    While,
    sliced_kernels,
)
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.keep_on_chip.free_space import FreeSpace
from npu_compiler.backend.tile.search import is_chosen_by_search
from npu_visa.program import Space
from npu_visa.target import Target

# For each loop, the tensors that are copied ahead of it, and the memory that each goes to.
Hoisted = dict[Op, dict[Tensor, Space]]

# A copy ahead of a loop overlaps nothing, so it must save more than it costs.
_MIN_REREADS = 4


class _Claim(NamedTuple):
    tensors: list[Tensor]
    life: Life
    # How many times its bytes would otherwise cross HBM.
    crossings: float
    loop: While | None = None


class Claims:
    """Finds the tensors that could stay on the chip, and how much traffic each would save."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._target = target
        # In order, without the loops and branches around them.
        self.ops: list[Op] = []
        self.lives_of_ops: dict[Op, Life] = {}
        # The kernels whose schedules may change.
        self.retilable: set[Op] = set()
        # Tensors that pass their contents on to each other share a list.
        self._homes: dict[Tensor, list[Tensor]] = {}
        self._uses: dict[Tensor, list[tuple[int, tuple[While, ...]]]] = defaultdict(list)
        self._given = {*graph.arguments, *graph.constants}
        self._barred: set[object] = {*self._given, *graph.main.yields}
        self._defined: dict[Value, tuple[While, ...]] = {}
        self._rereads: dict[tuple[While, Tensor], float] = defaultdict(float)
        self._walk(graph.main, ())
        self._claims = [*self._intermediates(), *self._invariants()]
        self._claims.sort(key=lambda each: -each.crossings / (each.life.last + 1 - each.life.first))

    def grant(self, free_space: FreeSpace) -> tuple[dict[Tensor, Space], Hoisted]:
        """Hand out the free space, first to the claims that save the most for their room."""
        spaces: dict[Tensor, Space] = {}
        hoisted: Hoisted = defaultdict(dict)
        for tensors, life, _, loop in self._claims:
            if tensors[0] in spaces:
                continue
            if space := free_space.take(length_of(tensors[0], self._target), life):
                (hoisted[loop] if loop else spaces).update(dict.fromkeys(tensors, space))
        # What has since got a place for all its life needs no copy.
        for copies in hoisted.values():
            for tensor in copies.keys() & spaces.keys():
                del copies[tensor]
        return spaces, hoisted

    def _walk(self, block: Block, loops: tuple[While, ...]) -> None:
        sliced = sliced_kernels(block)
        for op in block.ops:
            first = len(self.ops)
            self._defined |= dict.fromkeys(
                op.results(), (*loops, op) if isinstance(op, While) else loops
            )
            if isinstance(op, While):
                self._pass_on(op.carried, op.initial)
                for inner in op.regions():
                    self._walk(inner, (*loops, op))
                self._pass_on(op.carried, op.body.yields)
            elif isinstance(op, Case):
                for branch in op.branches:
                    self._walk(branch, loops)
                    self._pass_on(op.outputs, branch.yields)
            else:
                self._visit(op, loops, is_sliced=op in sliced)
            self.lives_of_ops[op] = Life(first, max(len(self.ops) - 1, first))

    def _visit(self, op: Op, loops: tuple[While, ...], is_sliced: bool) -> None:
        if isinstance(op, Kernel):
            if not is_sliced and is_chosen_by_search(op, self._target):
                self.retilable.add(op)
                self._note_rereads(op, loops)
            self._pass_on(op.updates.keys(), op.updates.values())
        elif isinstance(op, Call):
            outputs, inputs = op.aliases.keys(), op.aliases.values()
            self._pass_on([op.outputs[i] for i in outputs], [op.inputs[i] for i in inputs])
        values = [*op.operands(), *op.results()]
        if isinstance(op, Send | Receive | Collective):
            self._barred.update(values)
        elif isinstance(op, Transfer):
            self._barred.add(op.origin)
        for value in values:
            if isinstance(value, Tensor):
                self._uses[value].append((len(self.ops), loops))
        self.ops.append(op)

    def _pass_on(self, targets: Iterable[object], values: Iterable[object]) -> None:
        """Record that each value and its target will share their memory."""
        for pair in zip(targets, values):
            tensors = [each for each in pair if isinstance(each, Tensor)]
            if len(tensors) == 2:
                few, many = sorted((self._homes.setdefault(t, [t]) for t in tensors), key=len)
                if few is not many:
                    many += few
                    self._homes |= dict.fromkeys(few, many)

    def _note_rereads(self, kernel: Kernel, loops: tuple[While, ...]) -> None:
        for load in kernel.loads():
            tensor = load.tensor
            around = loops[len(self._defined.get(tensor, ())) :]
            if around and not load.args and not tensor.dtype.is_packed:
                # With a shift, each trip of the innermost loop reads another slice.
                share = (
                    1 / ASSUMED_TRIPS
                    if load.access.shifts
                    else kernel.size(load.access.axes) / tensor.size
                )
                self._rereads[around[0], tensor] += min(share, 1) * ASSUMED_TRIPS ** len(around)

    def _intermediates(self) -> Iterable[_Claim]:
        homes: dict[int, list[Tensor]] = {}
        for tensor in self._uses:
            home = self._homes.setdefault(tensor, [tensor])
            homes[id(home)] = home
        for home in homes.values():
            is_barred = not self._barred.isdisjoint(home) or any(t.is_on_host for t in home)
            if is_barred or not home[0].size:
                continue
            uses = [use for tensor in home for use in self._uses.get(tensor, ())]
            # It lasts through every loop that it outlives.
            depth = min(len(loops) for _, loops in uses)
            if any(tensor in loop.carried for tensor in home for loop in uses[0][1]):
                depth = max(depth - 1, 0)
            lives = [
                self.lives_of_ops[loops[depth]] if len(loops) > depth else Life(at, at)
                for at, loops in uses
            ]
            life = Life(min(lives).first, max(each.last for each in lives))
            yield _Claim(home, life, sum(ASSUMED_TRIPS ** len(loops) for _, loops in uses))

    def _invariants(self) -> Iterable[_Claim]:
        for (loop, tensor), reads in self._rereads.items():
            if reads > _MIN_REREADS and tensor.space is Space.HBM:
                yield _Claim([tensor], self.lives_of_ops[loop], reads - 1, loop)
