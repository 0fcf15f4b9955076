"""Collectives. Each is built by the algorithm that `links/algorithms.py` prices lowest.

A reduction that goes directly is an exchange and then an ordinary kernel, which fuses as any does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.dialect.bits import identity_of
from npu_compiler.backend.dialect.collective import Blocks, Collective, Spacing
from npu_compiler.backend.dialect.values import Integer, Tensor
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.algorithms import Algorithm, Kind, costs_of
from npu_compiler.backend.links.routes import Exchange, Groups, Plan, Rings
from npu_compiler.backend.links.topology import Topology
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.structure.elementwise import instruction_for
from npu_compiler.backend.structure.padding import read_padded
from npu_compiler.backend.structure.reduction import fold_first_axis
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.elementwise import INSTRUCTION_OF
from npu_compiler.mlir import ir
from npu_visa.dtypes import I16, U32


@lowers("npu.chip_id")
def chip_id(lowering: Lowering, op: ir.Operation) -> View:
    return View.splat(lowering.arithmetic("chipid"), U32)


@lowers("npu.permute")
def permute(lowering: Lowering, op: ir.Operation, x: View) -> View:
    ends = np.array([integers(op, "origins"), integers(op, "destinations")]).T
    sends = np.pad(ends, ((0, 0), (0, 2)))  # Each has one block.
    route = routes.direct(Topology.of(lowering.target), sends)
    origin, result = Blocks(lowering.materialize(x), Spacing(0, 0)), Tensor(x.dtype, x.shape)
    _append(
        lowering, "collective_permute", route, x, (1, x.size), origin, Blocks(result, Spacing(0, 0))
    )
    return View.of(result)


@lowers("npu.all_to_all")
def all_to_all(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return _Group.of(lowering, op).all_to_all(x)


@lowers("npu.all_gather")
def all_gather(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return _Group.of(lowering, op).all_gather(x, op.attributes["axis"].value)


@lowers("npu.reduce_scatter")
def reduce_scatter(lowering: Lowering, op: ir.Operation, x: View) -> View:
    axis = op.attributes["axis"].value
    return _Group.of(lowering, op).reduce_scatter(x, axis, _fold_of(op, x))


@lowers("npu.all_reduce")
def all_reduce(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return _Group.of(lowering, op).all_reduce(x, _fold_of(op, x))


def _fold_of(op: ir.Operation, x: View) -> str:
    return instruction_for(INSTRUCTION_OF[f"stablehlo.{op.attributes['fold'].value}"], x.dtype)


class _Group:
    """The chips of an op's groups. Results have a first axis with a place for each member."""

    def __init__(self, lowering: Lowering, groups: Groups, name: str) -> None:
        self._lowering, self._name = lowering, name
        self._groups, self._size = groups, len(groups[0])
        self._topology = Topology.of(lowering.target)
        self._costs = costs_of(lowering.target, groups[0])

    @staticmethod
    def of(lowering: Lowering, op: ir.Operation) -> _Group:
        size, chips = op.attributes["group_size"].value, integers(op, "groups")
        groups = (tuple(chips[start : start + size]) for start in range(0, len(chips), size))
        return _Group(lowering, tuple(groups), op.name.removeprefix("npu."))

    def all_to_all(self, x: View) -> View:
        dense = self._lowering.dense
        match self._choose(Kind.ALL_TO_ALL, x.pick(0, 0)):
            case Algorithm.PHASES:
                outer, inner = self._phases()
                y = x.split(0, outer._size)
                for phase in outer, inner:
                    y = phase.all_to_all(y).transpose(_to_front(1, len(y.shape)))
                return dense(y, x.shape)
            case Algorithm.SHIFTS:
                steps = self._costs.shifts(Kind.ALL_TO_ALL)
                y = self._by_distance(x, steps, 0)
                for step in steps:
                    y = self._exchange(step, dense(y, (step.peers, y.size // step.peers)))
                    y = y.split(1, y.shape[1] * self._size // x.size).transpose([1, 0, 2])
                # Each block has come from the member before that of the block before it.
                y = _head(dense(y, (y.shape[0] * y.shape[1], *x.shape[1:])), self._size)
                return self._rotated(y.reverse([0]), self._place(steps, -1, -1))
        return self._exchange(Exchange(self._size, scatters=True), x)

    def all_gather(self, x: View, axis: int) -> View:
        """In memory, the members' axis lies before `axis` if it can, so that the two merge."""
        dense, algorithm = self._lowering.dense, self._choose(Kind.GATHER, x)
        if algorithm is Algorithm.SHIFTS:
            y, steps = x, self._costs.shifts(Kind.GATHER)
            for step in steps:
                y = self._gather(self._direct(step), step.peers, y, 0)
            y = _head(dense(y, (y.size // x.size, *x.shape)), self._size)
            return self._rotated(y, self._place(steps, -1))
        axis = axis if self._has_long_rows(x, axis) else 0
        shape = (*x.shape[:axis], self._size, *x.shape[axis:])
        match algorithm:
            case Algorithm.DIRECT:
                x = self._gather(self._direct(Exchange(self._size, False)), self._size, x, axis)
            case Algorithm.PHASES:
                for phase in reversed(self._phases()):
                    x = phase.all_gather(x, axis).transpose(_from_front(axis, len(x.shape) + 1))
            case _:
                tensor = self._lowering.materialize(x)
                for plan in self._rings(algorithm):
                    count = max(line.width * line.members for line in plan.route.lines())
                    tensor = self._move(plan, x, axis, tensor, count)
                x = View.of(tensor, dtype=x.dtype)
        return dense(x, shape).transpose(_to_front(axis, len(shape)))

    def reduce_scatter(self, x: View, axis: int, fold: str) -> View:
        """`x` has a first axis for the members, which in memory is likely to lie before `axis`."""
        lowering, block = self._lowering, x.pick(0, 0)
        match algorithm := self._choose(Kind.SCATTER, block):
            case Algorithm.DIRECT:
                return fold_first_axis(
                    lowering, fold, self._exchange(Exchange(self._size, True), x)
                )
            case Algorithm.PHASES:
                outer, inner = self._phases()
                # The inner members' axis goes where it is likely to lie.
                order = [0, *(1 + each for each in _from_front(axis, len(x.shape)))]
                x = outer.reduce_scatter(x.split(0, outer._size).transpose(order), axis, fold)
                return inner.reduce_scatter(x.transpose(_to_front(axis, len(x.shape))), axis, fold)
            case Algorithm.SHIFTS:
                steps = self._costs.shifts(Kind.SCATTER)
                x = self._by_distance(x, steps, identity_of(fold, x.dtype))
                for step in steps:
                    slabs = lowering.dense(x, (step.peers, x.size // step.peers))
                    x = fold_first_axis(lowering, fold, self._exchange(step, slabs))
                return lowering.dense(x, block.shape)
        axis = axis if self._has_long_rows(block, axis) else 0
        tensor = lowering.materialize(x.transpose(_from_front(axis, len(x.shape))))
        for plan in reversed(self._rings(algorithm)):
            count = max(line.width for line in plan.route.lines())
            tensor = self._move(plan, block, axis, tensor, count, fold)
        return View.of(tensor, block.shape)

    def all_reduce(self, x: View, fold: str) -> View:
        lowering, block = self._lowering, divide_up(x.size, self._size)
        match algorithm := self._costs.choose_all_reduce(x.size, x.dtype.bytes).algorithm:
            case Algorithm.WHOLE:
                return fold_first_axis(lowering, fold, self.all_gather(x, 0))
            case Algorithm.PHASES:
                outer, inner = self._phases()
                return outer.all_reduce(inner.all_reduce(x, fold), fold)
            case Algorithm.HALVES:
                padded = _padded(lowering, lowering.dense(x, (x.size,)), self._size * block, 0)
                own = self.reduce_scatter(padded.split(0, self._size), 0, fold)
                total = lowering.dense(self.all_gather(own, 0), padded.shape)
                return lowering.dense(_head(total, x.size), x.shape)
        origin = Blocks(lowering.materialize(x), Spacing(block, 0))
        result = Blocks(Tensor(x.dtype, x.shape), Spacing(block, 0))
        (plan,) = self._rings(algorithm)
        _append(lowering, self._name, plan, x, (1, block), origin, result, fold)
        return View.of(result.tensor)

    def _choose(self, kind: Kind, block: View) -> Algorithm:
        return self._costs.choose(kind, block.size * block.dtype.bytes).algorithm

    def _phases(self) -> list[_Group]:
        """The outer groups, and the inner ones, whose members are consecutive."""
        sides = (width := self._costs.sides[0]), self._size // width
        parts = (routes.along(self._groups, sides, axis) for axis in (1, 0))
        return [_Group(self._lowering, groups, self._name) for groups in parts]

    def _direct(self, pattern: Exchange) -> Plan:
        return routes.exchange(self._topology, self._groups, pattern)

    def _rings(self, algorithm: Algorithm) -> list[Plan[Rings]]:
        """In the order in which they gather."""
        if algorithm is Algorithm.RINGS:
            return [routes.rings(self._topology, self._groups)]
        stages = range(len(self._costs.sides))
        return [routes.grid_stage(self._topology, self._groups, stage) for stage in stages]

    def _exchange(self, pattern: Exchange, x: View) -> View:
        """`x` has a first axis for the peers."""
        origin = self._lowering.materialize(x)
        result = self._move(self._direct(pattern), x.pick(0, 0), 0, origin, pattern.peers)
        return View.of(result, x.shape)

    def _gather(self, plan: Plan, peers: int, x: View, axis: int) -> View:
        return View.of(self._move(plan, x, axis, self._lowering.materialize(x), peers))

    def _move(
        self, plan: Plan, block: View, axis: int, origin: Tensor, count: int, fold: str = ""
    ) -> Tensor:
        """From a tensor of such blocks to one of `count`. Both stack them before `axis`."""
        outer, inner = block.shape[:axis], block.shape[axis:]
        rows, columns = math.prod(outer), math.prod(inner)
        held = origin.bytes // (block.size * block.dtype.bytes)
        result = Tensor(block.dtype, (*outer, *[count] * (count > 1), *inner))
        given = Blocks(origin, Spacing(columns, held * columns))
        taken = Blocks(result, Spacing(columns, count * columns))
        partial = [Tensor(origin.dtype, origin.shape)] if fold else []
        _append(
            self._lowering, self._name, plan, block, (rows, columns), given, taken, fold, partial
        )
        return result

    def _place(self, steps: list[Exchange], sign: int, offset: int = 0) -> Integer:
        """This chip's place in its group times `sign`, plus the offset and each step's `first`."""
        lowering, table = self._lowering, np.empty(self._topology.chips, I16.numpy)
        offset += sum(step.first for step in steps)
        table[np.array(self._groups)] = (sign * np.arange(self._size) + offset) % self._size
        places = lowering.constant(I16, table.shape, table.tobytes())
        return lowering.scalar(places.slice([lowering.arithmetic("chipid")], (1,)))

    def _rotated(self, x: View, first: Integer) -> View:
        """Its blocks from `first` on, and then those before that."""
        doubled = x.broadcast((2, *x.shape), range(1, len(x.shape) + 1))
        flat = self._lowering.dense(doubled, (2 * self._size, *x.shape[1:]))
        return flat.slice([first], x.shape)

    def _by_distance(self, x: View, steps: list[Exchange], fill: int) -> View:
        """Its blocks from that of the first member that the steps reach, and as many as they do."""
        x = self._rotated(x, self._place(steps, 1))
        return _padded(self._lowering, x, math.prod(step.peers for step in steps), fill)

    def _has_long_rows(self, block: View, axis: int) -> bool:
        """Short rows waste bandwidth, so such blocks are packed first."""
        row_bytes = math.prod(block.shape[axis:]) * block.dtype.bytes
        return row_bytes >= routes.MIN_RUN_BURSTS * self._lowering.target.hbm.burst_bytes


def _head(x: View, count: int) -> View:
    return x.slice([], (count, *x.shape[1:]))


def _padded(lowering: Lowering, x: View, count: int, fill: int) -> View:
    """To so many along its first axis."""
    if (shape := (count, *x.shape[1:])) == x.shape:
        return x
    return lowering.compute(read_padded(lowering, x, [0] * len(shape), shape, fill), shape)


def _to_front(axis: int, rank: int) -> list[int]:
    return [axis, *range(axis), *range(axis + 1, rank)]


def _from_front(axis: int, rank: int) -> list[int]:
    return [*range(1, axis + 1), 0, *range(axis + 1, rank)]


def _append(
    lowering: Lowering,
    name: str,
    plan: Plan,
    x: View,
    extents: tuple[int, int],
    origin: Blocks,
    result: Blocks,
    fold: str = "",
    partial: Sequence[Tensor] = (),
) -> None:
    if plan not in lowering.route_tables:
        chips = lowering.target.chips
        lowering.route_tables[plan] = Tensor(I16, (chips, len(plan.table) // I16.bytes // chips))
        lowering.graph.constants[lowering.route_tables[plan]] = plan.table
    route = plan.route, lowering.route_tables[plan]
    written = [result.tensor, *partial], result.spacing
    lowering.append(
        Collective(name, *route, x.dtype, *extents, *origin, *written, lowering.source, fold)
    )
