"""Find the shifts of the topology under which every chip does what another does.

Chips run one binary, so they differ only by their rows of the route tables, and by what they
compute from their numbers. The tables give the period. A number that can change the cycles, as by
steering a branch, leaves none.
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import (
    Arithmetic,
    Call,
    Case,
    Graph,
    Read,
    Transfer,
    VisaCall,
    While,
)
from npu_compiler.backend.dialect.grid import Grid
from npu_compiler.backend.dialect.kernel import LOAD, STORE, Access, Kernel, post_order
from npu_compiler.backend.dialect.op import Block, Op, all_blocks, all_ops
from npu_compiler.backend.dialect.ragged_dot import RaggedDot
from npu_compiler.backend.dialect.scatter_rows import ScatterRows
from npu_compiler.backend.dialect.sort import Sort
from npu_compiler.backend.dialect.values import Integer, Tensor
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Direct, Rings
from npu_compiler.backend.links.topology import Topology
from npu_visa.dtypes import I16
from npu_visa.period import Period
from npu_visa.program import Role
from npu_visa.target import Target

# The share of the cycles by which chips may differ.
_TOLERANCE = 0.01
# Where a run starts changes its cost by a burst. That is under 1% of a run of so many bursts, and
# lost in the latency if there are only so many runs.
_LONG_RUN_BURSTS, _FEW_RUNS = 128, 4
# What these give is a multiple of whatever divides the arguments that follow so many others.
_KEEPS_FACTORS = {"add": 0, "sub": 0, "min": 0, "max": 0, "mov": 0, "rem": 0, "select": 1}
_OF_CHIPS = re.compile(r"\b(chipid|put|signal|hold|wait)\b")


def period_of(graph: Graph, target: Target) -> Period | None:
    """None if every chip must be simulated."""
    topology, ops = Topology.of(target), list(all_ops(graph.main))
    if any(map(_goes_its_own_way, ops)) or _Variation(graph, target, ops).changes_cycles():
        return None
    repeats = [1] * len(topology.sides)
    needs_one = False
    for table, route in {op.table: op.route for op in ops if isinstance(op, Collective)}.items():
        if (contents := _constant(graph, table)) is None:
            return None
        fields = contents.view(I16.numpy).reshape(table.shape)
        if isinstance(route, Rings):
            if _winds(route):
                needs_one = True
                continue
            seen = _rings_as_seen(topology, fields, route)
        else:
            seen = _exchange_as_seen(topology, fields)
        grid = seen.reshape(*reversed(topology.sides), -1)
        repeats = [math.lcm(step, _repeat(grid, -2 - axis)) for axis, step in enumerate(repeats)]
    period = Period(*repeats)
    if needs_one and (period.chips > 1 or _disturbs_winding_rings(graph.main, target)):
        return None
    return period if period.chips < topology.chips else None


def _winds(route: Direct | Rings) -> bool:
    return isinstance(route, Rings) and route.winds


def _disturbs_winding_rings(main: Block, target: Target) -> bool:
    """Other traffic meets a different ring at each chip, so it must be slight or come apart."""
    in_flight: dict[Tensor, Collective] = {}
    meeting: set[Tensor] = set()
    for op in all_ops(main):
        if isinstance(op, Collective):
            in_flight[op.outputs[0]] = op
            if any(_winds(each.route) for each in in_flight.values()):
                meeting.update(key for key, each in in_flight.items() if not _winds(each.route))
            if op.finishes:
                del in_flight[op.outputs[0]]
    for block in all_blocks(main):
        started = [op for op in block.ops if isinstance(op, Collective) and op.starts]
        schedules = (op.schedule for op in block.ops if isinstance(op, Kernel))
        computing = sum(each.predicted.cycles for each in schedules if each)
        winding = sum(_link_cycles(op, target) for op in started if _winds(op.route))
        others = sum(_link_cycles(op, target) for op in started if op.outputs[0] in meeting)
        if others > _TOLERANCE * max(computing, winding):
            return True
    return False


def _link_cycles(op: Collective, target: Target) -> float:
    """Those of its busiest link."""
    if isinstance(route := op.route, Direct):
        return route.load * op.block_bytes / target.link_rate
    return route.link_cycles(op.block_bytes, target) * (2 if op.fold and op.gathers else 1)


def _reads_number(op: Op) -> bool:
    return isinstance(op, Arithmetic) and op.instruction == "chipid"


def _goes_its_own_way(op: Op) -> bool:
    """Whether it is a user's kernel that uses the links or its chip's number."""
    if isinstance(op, Grid):
        inner = (each for part in (op.index, op.body) for each in all_ops(part.main))
        return op.reaches_chips or any(map(_reads_number, inner))
    return isinstance(op, VisaCall) and bool(_OF_CHIPS.search(op.text))


def _constant(graph: Graph, tensor: Tensor) -> np.ndarray | None:
    """Its bytes."""
    if place := graph.placements.get(tensor):
        for buffer in graph.buffers:
            if buffer.name == place.buffer and buffer.role is Role.CONSTANT:
                return np.frombuffer(buffer.data, np.uint8, tensor.bytes, place.offset)
    return None


def _repeat(grid: np.ndarray, axis: int) -> int:
    size = grid.shape[axis]
    steps = (step for step in range(1, size + 1) if size % step == 0)
    return next(step for step in steps if np.array_equal(grid, np.roll(grid, step, axis)))


def _rings_as_seen(topology: Topology, table: np.ndarray, rings: Rings) -> np.ndarray:
    """Each chip's neighbours, as offsets from it. Which blocks it passes on makes no difference."""
    each = table[:, : -routes.ZERO_FIELDS].reshape(topology.chips, rings.number, -1)
    seen, ends = each[..., : routes.RING_FIELDS].copy(), [routes.NEXT, routes.PREVIOUS]
    seen[..., ends] = topology.offsets(np.arange(topology.chips)[:, None, None], seen[..., ends])
    return seen


def _exchange_as_seen(topology: Topology, table: np.ndarray) -> np.ndarray:
    """Likewise for the peers of a direct exchange."""
    place = np.arange(table.shape[1]) - routes.DIRECT_FIELDS
    sent = table[:, [routes.SENDS]] * routes.SEND_FIELDS
    received = table[:, [routes.RECEIVES]] * routes.RECEIVE_FIELDS
    sends, receives = (place >= 0) & (place < sent), (place >= sent) & (place < sent + received)
    is_chip = sends & (place % routes.SEND_FIELDS == routes.DESTINATION)
    is_chip |= receives & ((place - sent) % routes.RECEIVE_FIELDS == routes.SENDER)
    is_block = sends & (place % routes.SEND_FIELDS >= routes.FROM_BLOCK)
    offsets = topology.offsets(np.arange(topology.chips)[:, None], table)
    return np.where(is_chip, offsets, np.where(is_block, 0, table))


class _Variation:
    """The values that may differ from chip to chip in a timing-only run.

    What a collective brings is not among them, since such a run knows it on no chip.
    """

    def __init__(self, graph: Graph, target: Target, ops: list[Op]) -> None:
        self._graph, self._ops = graph, ops
        # Where DRAM has structure, a run pays for the rows that it touches as it does for bursts.
        self._burst = target.hbm.row_bytes if target.hbm.channels else target.hbm.burst_bytes
        # A number that divides each of these registers, on every chip.
        self._factors: dict[Integer, int] = {}
        numbers = [op.result for op in ops if isinstance(op, Arithmetic) and _reads_number(op)]
        self._edges = [
            ({*map(self._key, origins)}, {*map(self._key, ends)})
            for op in (ops if numbers else ())
            for origins, ends in self._flows(op)
        ]
        self._varying = self._reached_from(numbers)
        inputs = {buffer.name for buffer in graph.buffers if buffer.role is Role.INPUT}
        arrays = [t for t, at in graph.placements.items() if at.buffer in inputs and t.size > 1]
        brought = [op.outputs[0] for op in ops if isinstance(op, Collective)]
        self._unknown = self._reached_from([*arrays, *brought])

    def _reached_from(self, values: Iterable[Hashable]) -> set[Hashable]:
        reached, count = {*map(self._key, values)}, 0
        while count != len(reached):
            count = len(reached)
            for origins, ends in self._edges:
                if not reached.isdisjoint(origins):
                    reached |= ends
        return reached

    def changes_cycles(self) -> bool:
        for op in self._ops if self._varying else ():
            if isinstance(op, Arithmetic | Read):
                self._factors[op.result] = self._factor_of(op)
            if self._any_varies(self._steering(op)):
                return True
            # Unknown indices count as distinct rows on every chip.
            for sources in self._index_sources(op):
                if self._any_varies(sources) and self._unknown.isdisjoint(map(self._key, sources)):
                    return True
            if isinstance(op, Kernel) and not all(
                self._costs_the_same(node.access, op.extents, node.dtype.bytes)
                for node in op.nodes()
                if node.op in (LOAD, STORE) and node.access.shifts
            ):
                return True
        return False

    def _key(self, value: Hashable) -> Hashable:
        """Tensors of one home pass their contents on with no op."""
        place = self._graph.placements.get(value) if isinstance(value, Tensor) else None
        return ("home", place.home) if place else value

    def _any_varies(self, values: Iterable[Hashable]) -> bool:
        return not self._varying.isdisjoint(map(self._key, values))

    @staticmethod
    def _flows(op: Op) -> list[tuple[list[Hashable], list[Hashable]]]:
        if isinstance(op, While):
            registers = [each for each in op.carried if not isinstance(each, Tensor)]
            return [
                ([value], [register])
                for given in (op.initial, op.body.yields)
                for value, register in zip(
                    (each for each in given if not isinstance(each, Tensor)), registers, strict=True
                )
            ]
        if isinstance(op, Case | Collective):
            return []
        if isinstance(op, Kernel):
            residents = [store.tensor for store in op.stores if store.tensor.in_sram]
        else:
            residents = op.residents()
        return [([*op.operands(), *op.residents()], [*op.results(), *residents])]

    @staticmethod
    def _steering(op: Op) -> list[Hashable]:
        """The values that may settle which instructions it runs."""
        match op:
            case While():
                return [*op.condition.yields]
            case Case():
                return [op.index]
            case Transfer():
                return [op.condition]
            case RaggedDot():
                return [op.inputs[2]]
            case Call() if not isinstance(op, Sort | ScatterRows):
                return [*op.operands()]
        return []

    @staticmethod
    def _index_sources(op: Op) -> Iterator[list[Hashable]]:
        """For each gather or scatter, what its indices are computed from."""
        if isinstance(op, ScatterRows):
            yield [op.inputs[0]]
        for node in op.nodes() if isinstance(op, Kernel) else ():
            if node.op in (LOAD, STORE) and (indices := node.args[node.op == STORE :]):
                nodes = post_order(indices)
                yield [value for each in nodes for value in (each.tensor, *each.registers)]

    def _factor(self, value: Integer) -> int:
        return abs(value) if isinstance(value, int) else self._factors.get(value, 1)

    def _factor_of(self, op: Arithmetic | Read) -> int:
        if isinstance(op, Read):
            contents = _constant(self._graph, op.tensor)
            if contents is None or op.dtype.is_float or op.dtype.is_packed:
                return 1
            return math.gcd(*contents.view(op.dtype.numpy).tolist())
        factors = [self._factor(arg) for arg in op.args]
        if op.instruction in _KEEPS_FACTORS:
            return math.gcd(*factors[_KEEPS_FACTORS[op.instruction] :])
        if op.instruction in ("sext", "and"):  # These keep the low bits that are 0.
            return factors[0] & -factors[0]
        return math.prod(factors) if op.instruction == "mul" else 1

    def _costs_the_same(self, access: Access, extents: list[int], width: int) -> bool:
        """Whether it touches as many bursts wherever a chip's number puts it."""
        shifts = [self._factor(by) * step for by, step in access.shifts if by in self._varying]
        run = runs = 1
        for axis, step in sorted(access.distances.items(), key=lambda item: item[1]):
            if step == run:
                run *= extents[axis]
            else:
                runs *= extents[axis]
        grain, run = math.gcd(*shifts) * width, run * width
        is_aligned = grain % self._burst == 0 or (self._burst % run == 0 and grain % run == 0)
        return is_aligned or runs <= _FEW_RUNS or run >= _LONG_RUN_BURSTS * self._burst
