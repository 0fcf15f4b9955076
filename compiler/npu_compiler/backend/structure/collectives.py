"""Collectives. Each goes by whichever route the target's links make fastest.

A reduction that goes directly is an exchange and then an ordinary kernel, which fuses as any does.
One among many chips may go in two phases, each a collective among a few of them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from npu_compiler.backend.dialect.collective import Blocks, Collective, Spacing
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Direct, Groups, Plan, Rings
from npu_compiler.backend.links.topology import Topology
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.structure.elementwise import instruction_for
from npu_compiler.backend.structure.reduction import fold_first_axis
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.elementwise import INSTRUCTION_OF
from npu_compiler.mlir import ir
from npu_visa.dtypes import I16, U32

# Rows shorter than this many bursts waste bandwidth, so such blocks are packed first.
_MIN_ROW_BURSTS = 4
# Rings hide behind kernels better than phases do, so phases must be this much faster.
_PHASES_HANDICAP = 1.5
# Tables for one phase grow as the square of the members, so larger groups take two if they can.
_MAX_RING_MEMBERS, _MAX_EXCHANGE_MEMBERS = 1024, 256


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
    return _Group.of(lowering, op).all_to_all(x, "all_to_all")


@lowers("npu.all_gather")
def all_gather(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return _Group.of(lowering, op).all_gather(x, op.attributes["axis"].value, "all_gather")


@lowers("npu.reduce_scatter")
def reduce_scatter(lowering: Lowering, op: ir.Operation, x: View) -> View:
    axis = op.attributes["axis"].value
    return _Group.of(lowering, op).reduce_scatter(x, axis, _fold_of(op, x), "reduce_scatter")


@lowers("npu.all_reduce")
def all_reduce(lowering: Lowering, op: ir.Operation, x: View) -> View:
    return _Group.of(lowering, op).all_reduce(x, _fold_of(op, x), "all_reduce")


def _fold_of(op: ir.Operation, x: View) -> str:
    return instruction_for(INSTRUCTION_OF[f"stablehlo.{op.attributes['fold'].value}"], x.dtype)


class _Group:
    """The chips of an op's groups. Results have a first axis with a place for each member."""

    def __init__(self, lowering: Lowering, groups: Groups) -> None:
        self._lowering, self._target = lowering, lowering.target
        self._groups, self._size = groups, len(groups[0])
        self._topology = Topology.of(self._target)
        # The outer groups, and the inner ones, whose members are consecutive.
        self._phases = [
            _Group(lowering, each) for each in routes.phases(self._topology, groups) or ()
        ]

    @staticmethod
    def of(lowering: Lowering, op: ir.Operation) -> _Group:
        size, chips = op.attributes["group_size"].value, integers(op, "groups")
        groups = (tuple(chips[start : start + size]) for start in range(0, len(chips), size))
        return _Group(lowering, tuple(groups))

    def all_to_all(self, x: View, name: str) -> View:
        is_small = not self._has_long_rows(x, 1)
        if self._phases and (is_small or self._size > _MAX_EXCHANGE_MEMBERS):
            y = x.split(0, self._phases[0]._size)
            for phase in self._phases:
                y = phase.all_to_all(y, name).transpose(_to_front(1, len(y.shape)))
            return self._lowering.dense(y, x.shape)
        block = x.size // self._size
        origin, result = self._lowering.materialize(x), Tensor(x.dtype, x.shape)
        blocks = Blocks(origin, Spacing(block, 0)), Blocks(result, Spacing(block, 0))
        _append(self._lowering, name, self._direct(scatters=True), x, (1, block), *blocks)
        return View.of(result)

    def all_gather(self, x: View, axis: int, name: str) -> View:
        """In memory, the members' axis lies before `axis` if it can, so that the two merge."""
        axis = axis if self._has_long_rows(x, axis) else 0
        shape = (*x.shape[:axis], self._size, *x.shape[axis:])
        route = self._route(x.size * x.dtype.bytes, scatters=False)[1]
        if route is None:
            for phase in reversed(self._phases):
                x = phase.all_gather(x, axis, name).transpose(_from_front(axis, len(x.shape) + 1))
            return self._lowering.dense(x, shape).transpose(_to_front(axis, len(shape)))
        rows, columns = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
        result = Tensor(x.dtype, shape)
        origin = Blocks(self._lowering.materialize(x), Spacing(0, columns))
        gathered = Blocks(result, Spacing(columns, self._size * columns))
        _append(self._lowering, name, route, x, (rows, columns), origin, gathered)
        return View.of(result).transpose(_to_front(axis, len(result.shape)))

    def reduce_scatter(self, x: View, axis: int, fold: str, name: str) -> View:
        """`x` has a first axis for the members, which in memory is likely to lie before `axis`."""
        block = x.pick(0, 0)
        plan = self._route(block.size * x.dtype.bytes, scatters=True)[1]
        if plan is None:
            outer, inner = self._phases
            # The inner members' axis goes where it is likely to lie.
            order = [0, *(1 + each for each in _from_front(axis, len(x.shape)))]
            x = outer.reduce_scatter(x.split(0, outer._size).transpose(order), axis, fold, name)
            return inner.reduce_scatter(
                x.transpose(_to_front(axis, len(x.shape))), axis, fold, name
            )
        if isinstance(plan.route, Direct):
            return fold_first_axis(self._lowering, fold, self.all_to_all(x, name))
        axis = axis if self._has_long_rows(block, axis) else 0
        rows, columns = math.prod(block.shape[:axis]), math.prod(block.shape[axis:])
        x = x.transpose(_from_front(axis, len(x.shape)))
        origin = Blocks(self._lowering.materialize(x), Spacing(columns, self._size * columns))
        partial = [Tensor(x.dtype, x.shape)]
        result = Blocks(Tensor(x.dtype, block.shape), Spacing(0, columns))
        extents = rows, columns
        _append(self._lowering, name, self._rings, x, extents, origin, result, fold, partial)
        return View.of(result.tensor)

    def all_reduce(self, x: View, fold: str, name: str) -> View:
        lowering, size, width = self._lowering, self._size, x.dtype.bytes
        block = divide_up(x.size, size)
        if self._phases:
            if (total := self._all_reduce_in_phases(x, fold, name)) is not None:
                return total
        elif self._cycles_to_fold_whole(x.size * width) <= self._cycles_to_fold_blocks(
            x.size, width
        ):
            return fold_first_axis(lowering, fold, self.all_gather(x, 0, name))
        elif x.size % size == 0 and self._route(block * width, scatters=True)[1] != self._rings:
            own = self.reduce_scatter(lowering.dense(x, (size, block)), 0, fold, name)
            return lowering.dense(self.all_gather(own, 0, name), x.shape)
        origin = Blocks(lowering.materialize(x), Spacing(block, 0))
        result = Blocks(Tensor(x.dtype, x.shape), Spacing(block, 0))
        _append(lowering, name, self._rings, x, (1, block), origin, result, fold)
        return View.of(result.tensor)

    def _direct(self, scatters: bool) -> Plan[Direct]:
        return routes.all_pairs(self._topology, self._groups, scatters)

    @functools.cached_property
    def _rings(self) -> Plan[Rings]:
        return routes.rings(self._topology, self._groups)

    def _ring_cycles(self, block_bytes: int, reduces: bool) -> float:
        if self._phases and self._size > _MAX_RING_MEMBERS:
            return math.inf
        return self._rings.route.cycles(block_bytes, self._target, reduces)

    def _route(self, block_bytes: int, scatters: bool) -> tuple[float, Plan | None]:
        """The fastest way to gather, or to reduce and scatter. With no plan, it is in phases."""
        round_rings = self._ring_cycles(block_bytes, reduces=scatters)
        if self._phases:
            outer, inner = self._phases
            cycles = inner._route(block_bytes, scatters)[0]
            cycles += outer._route(block_bytes * inner._size, scatters)[0]
            if cycles * _PHASES_HANDICAP <= round_rings:
                return cycles, None
            return round_rings, self._rings
        direct = self._direct(scatters)
        folding = (self._size + 1) * block_bytes / self._target.hbm_rate if scatters else 0
        directly = direct.route.cycles(block_bytes, self._target) + folding
        return (directly, direct) if directly <= round_rings else (round_rings, self._rings)

    def _cycles_to_fold_whole(self, total_bytes: int) -> float:
        """For an all-reduce in which each chip gathers every tensor."""
        folding = self._size * total_bytes / self._target.hbm_rate
        return self._route(total_bytes, scatters=False)[0] + folding

    def _cycles_to_fold_blocks(self, size: int, width: int) -> float:
        """For one in which each reduces a block. Only rings can cut their last blocks short."""
        block_bytes = divide_up(size, self._size) * width
        scatter = self._route(block_bytes, scatters=True)[0]
        if size % self._size:
            scatter = self._ring_cycles(block_bytes, reduces=True)
        return scatter + self._route(block_bytes, scatters=False)[0]

    def _all_reduce_cycles(self, size: int, width: int) -> float:
        whole = self._cycles_to_fold_whole(size * width)
        return min(whole, self._cycles_to_fold_blocks(size, width))

    def _all_reduce_in_phases(self, x: View, fold: str, name: str) -> View | None:
        """Unless rings through all the members are faster."""
        (outer, inner), width, dense = self._phases, x.dtype.bytes, self._lowering.dense
        in_turn = sum(phase._all_reduce_cycles(x.size, width) for phase in self._phases)
        # Between the halves of the inner phase, the outer one has only a block to reduce.
        block, rest = divmod(x.size, inner._size)
        nested = math.inf
        if not rest:
            nested = inner._cycles_to_fold_blocks(x.size, width)
            nested += outer._all_reduce_cycles(block, width)
        block_bytes = divide_up(x.size, self._size) * width
        round_rings = sum(self._ring_cycles(block_bytes, reduces) for reduces in (True, False))
        if round_rings < min(in_turn, nested) * _PHASES_HANDICAP:
            return None
        if in_turn <= nested:
            return outer.all_reduce(inner.all_reduce(x, fold, name), fold, name)
        own = inner.reduce_scatter(dense(x, (inner._size, block)), 0, fold, name)
        return dense(inner.all_gather(outer.all_reduce(own, fold, name), 0, name), x.shape)

    def _has_long_rows(self, block: View, axis: int) -> bool:
        row_bytes = math.prod(block.shape[axis:]) * block.dtype.bytes
        return row_bytes >= _MIN_ROW_BURSTS * self._target.hbm.burst_bytes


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
