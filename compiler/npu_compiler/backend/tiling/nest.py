"""The loop nest of a kernel: where each node is evaluated, and in what order.

The outer loop runs over the tiles of the stores. A reduction over an axis that is split gets a
loop inside it. Each node goes in the innermost loop that it varies in. For a matmul with a bias:

    loop d0, d1:
        bias = load
        loop d2:
            a = load;  b = load;  sum += matmul a, b
        out = vadd sum, bias
        store out

The nest does not depend on tile sizes, so the cost model prices many of them on one nest, and the
emitter then walks that same nest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.bits import lowest_finite
from npu_compiler.backend.dialect.canonical import hbm_steps
from npu_compiler.backend.dialect.kernel import (
    BITCAST,
    LOAD,
    MATMUL,
    NO_AXES,
    SPLAT,
    STORE,
    Kernel,
    Node,
    free_axes,
)
from npu_compiler.backend.tiling.exponentials import (
    Exponential,
    exponential_in,
    postpone_divisions,
    with_operand,
)
from npu_visa.dtypes import F32, DType
from npu_visa.isa import INSTRUCTIONS, Unit

# The dimensions of a tile in SRAM, outermost first. Most are one axis; a window spans several.
Layout = tuple[Affine, ...]


@dataclass(slots=True, eq=False)
class Loop:
    parent: Loop | None
    axes: Axes
    # The axes of enclosing loops that its results vary along.
    varies: Axes = NO_AXES
    items: list[Step | Loop] = field(default_factory=list)
    accumulators: list[Step] = field(default_factory=list)
    # Stage 1 of the parent loop runs an iteration behind stage 0.
    stage: int = 0
    # Whether the matrix and the vector engine must take turns, however it is skewed.
    alternates: bool = False

    def steps(self) -> Iterator[Step]:
        for item in self.items:
            yield from item.steps() if isinstance(item, Loop) else (item,)


@dataclass(slots=True, eq=False)
class Step:
    """A node, as it is evaluated in one loop."""

    node: Node
    loop: Loop
    # One for each of the node's arguments. A splat stays a node, since it needs no tile.
    operands: list[Step | Node]
    free: Axes
    layout: Layout
    accumulates: bool = False
    # It changes with every tile of its loop, though it lacks the loop's axes.
    is_partial: bool = False
    # If it copies what an accumulator held after the last iteration: the bits that that starts as.
    initial: int | None = None
    stage: int = 0
    users: list[Step] = field(default_factory=list)

    @property
    def unit(self) -> Unit:
        return INSTRUCTIONS[self.node.op].unit

    @property
    def varies(self) -> Axes:
        return self.free | self.loop.axes if self.accumulates or self.is_partial else self.free

    @property
    def inputs(self) -> list[Step]:
        return [operand for operand in self.operands if isinstance(operand, Step)]

    @property
    def home(self) -> Loop:
        """The loop in which its value is complete."""
        return self.loop.parent if self.accumulates and self.loop.parent else self.loop


Item = Step | Loop


def item_in(loop: Loop, step: Step) -> Item | None:
    """The item of `loop` that is the step or holds it."""
    item: Item = step
    holder: Loop | None = step.loop
    while holder is not None and holder is not loop:
        item, holder = holder, holder.parent
    return item if holder else None


def build_nest(kernel: Kernel, split: Axes) -> Loop:
    """`split` is the folded axes that take more than one tile."""
    return _NestBuilder(postpone_divisions(kernel, split), split).outer


class _NestBuilder:
    def __init__(self, kernel: Kernel, split: Axes) -> None:
        nodes = kernel.nodes()
        self._split = split
        self._free = free_axes(nodes)
        self._vector_inputs = {arg for node in nodes if node.op != MATMUL for arg in node.args}
        # Reductions of equal depth cannot depend on each other, so they may share a loop.
        self._depth: dict[Node, int] = {}
        for node in nodes:
            below = max([self._depth[arg] for arg in node.args], default=0)
            self._depth[node] = below + (not split.isdisjoint(node.folded))
        self._steps: dict[tuple[Loop, Node], Step] = {}
        self._loops: dict[Hashable, Loop] = {}
        # For a loop that finds a maximum: exp(x - the maximum so far), and by how much sums shrink.
        self._running: dict[tuple[Loop, Node], tuple[Node, Step]] = {}
        self.outer = Loop(None, NO_AXES.union(*(self._free[store] for store in kernel.stores)))
        for store in kernel.stores:
            self._place(store, self.outer)
        for loop in (self.outer, *self._loops.values()):
            _order(loop, has_inner_loops=bool(self._loops))

    def _place(self, node: Node, loop: Loop) -> Step:
        free = self._free[node]
        while loop.parent and loop.axes.isdisjoint(free):
            loop = loop.parent
        if (loop, node) in self._steps:
            return self._steps[loop, node]
        inner, axes = loop, node.folded & self._split
        if axes and (exponential := exponential_in(node)):
            self._steps[loop, node] = self._running_sum(node, exponential, loop)
            return self._steps[loop, node]
        if axes:
            inner = self._inner_loop(loop, axes, free, (free, self._depth[node]))
        operands = [self._operand(node, arg, inner) for arg in node.args]
        step = Step(node, inner, operands, free, self._layout(node, operands), bool(axes))
        if axes:
            inner.accumulators.append(step)
        self._steps[loop, node] = step
        return self._add(step)

    def _inner_loop(self, parent: Loop, axes: Axes, varies: Axes, kind: Hashable) -> Loop:
        if (parent, axes, kind) not in self._loops:
            self._loops[parent, axes, kind] = Loop(parent, axes)
            parent.items.append(self._loops[parent, axes, kind])
        loop = self._loops[parent, axes, kind]
        loop.varies |= varies
        return loop

    def _running_sum(self, node: Node, exponential: Exponential, parent: Loop) -> Step:
        """sum = sum * exp(the last maximum - the maximum so far) + this tile's share."""
        loop = self._inner_loop(parent, node.folded & self._split, self._free[node], exponential[1])
        if (loop, exponential.power) not in self._running:
            self._running[loop, exponential.power] = self._running_power(exponential, loop)
        power, shrink = self._running[loop, exponential.power]
        share = with_operand(node, exponential.argument, power)
        self._adopt(share)
        if shrink.node.dtype is not node.dtype:
            shrink = self._partial("vconvert", node.dtype, shrink)
        return self._carry(loop, "vfma", 0, shrink, self._fold_tile(share, loop))

    def _running_power(self, exponential: Exponential, loop: Loop) -> tuple[Node, Step]:
        dtype = exponential.maximum.dtype
        # It starts finite, so that a tile that is all masked does not give -inf - -inf.
        local = self._fold_tile(exponential.maximum, loop)
        maximum = self._carry(loop, "vmax", lowest_finite(dtype), local)
        last, now = maximum.inputs[0], maximum
        if dtype.bits < 32:
            last, now = (self._partial("vconvert", F32, step) for step in (last, now))
        growth = self._partial("vsub", now.node.dtype, last, now)
        shifted = exponential.power.args[0].with_args((exponential.maximum.args[0], maximum.node))
        power = exponential.power.with_args((shifted,))
        self._free[maximum.node] = maximum.free | loop.axes
        self._steps[loop, maximum.node] = maximum
        self._adopt(power)
        return power, self._partial("vexp", now.node.dtype, growth)

    def _adopt(self, node: Node) -> None:
        """Learn the axes of nodes that were not in the kernel."""
        if node not in self._free:
            for arg in node.args:
                self._adopt(arg)
            self._free[node] = NO_AXES.union(*(self._free[a] for a in node.args)) - node.folded

    def _fold_tile(self, node: Node, loop: Loop) -> Step:
        operands = [self._operand(node, arg, loop) for arg in node.args]
        free = self._free[node]
        return self._add(Step(node, loop, operands, free, _dense(free), is_partial=True))

    def _partial(self, op: str, dtype: DType, *operands: Step) -> Step:
        last = operands[-1]
        node = Node(op, dtype, tuple([step.node for step in operands]), last.node.source)
        return self._add(
            Step(node, last.loop, [*operands], last.free, last.layout, is_partial=True)
        )

    def _carry(self, loop: Loop, op: str, initial: int, *operands: Step) -> Step:
        """An accumulator that each iteration sets to op(itself, *operands)."""
        share = operands[-1]
        node = Node("vmov", share.node.dtype, (share.node,), share.node.source)
        recall = Step(node, loop, [], share.free, share.layout, is_partial=True, initial=initial)
        accumulator = self._partial(op, node.dtype, self._add(recall), *operands)
        accumulator.accumulates = True
        recall.operands.append(accumulator)
        loop.accumulators.append(accumulator)
        return accumulator

    def _add(self, step: Step) -> Step:
        step.loop.items.append(step)
        for operand in step.inputs:
            operand.users.append(step)
        return step

    def _operand(self, user: Node, arg: Node, loop: Loop) -> Step | Node:
        while arg.op == BITCAST:
            arg = arg.args[0]
        if user.op == MATMUL and not user.folded <= self._free[arg]:
            # Fusion has brought in a broadcast, and the array needs a unit stride.
            operand = arg if arg.op == SPLAT else self._place(arg, loop)
            return self._copy(arg, operand, loop, user.folded)
        if arg.op == SPLAT:
            needs_tile = user.op in (LOAD, STORE) or user.folded
            return self._copy(arg, arg, self.outer) if needs_tile else arg
        step = self._place(arg, loop)
        lacks_unit_stride = step.layout and all(scale > 1 for _, scale in step.layout[-1].terms)
        return self._copy(arg, step, step.home) if user.op == MATMUL and lacks_unit_stride else step

    def _copy(self, node: Node, operand: Step | Node, loop: Loop, along: Axes = NO_AXES) -> Step:
        free = self._free[node] | along
        copy = Node("vmov", node.dtype, (node,), node.source)
        return self._add(Step(copy, loop, [operand], free, _dense(free)))

    def _layout(self, node: Node, operands: list[Step | Node]) -> Layout:
        if node.op == LOAD and not node.args:
            return self._load_layout(node)
        tiles = [operand for operand in operands if isinstance(operand, Step)]
        if len(tiles) == 1 and not node.folded and node.op not in (LOAD, STORE):
            return tiles[0].layout  # So a window's overlap is not computed over and over.
        return _dense(self._free[node])

    def _load_layout(self, load: Node) -> Layout:
        access = load.access
        dims = [Affine.axis(axis) for axis, _ in access.flat.terms]
        dims += [
            Affine(0, window.position.terms) for window in access.windows if window.position.terms
        ]
        if load in self._vector_inputs:
            return tuple(sorted(dims, key=lambda dim: dim.terms[-1][0]))
        steps = hbm_steps(access)
        return tuple(sorted(dims, key=lambda dim: -min(steps[axis] for axis, _ in dim.terms)))


def _dense(axes: Axes) -> Layout:
    return tuple([Affine.axis(axis) for axis in sorted(axes)])


def _order(loop: Loop, has_inner_loops: bool) -> None:
    """Issue loads first and stores last, and skew the loop if that lets two engines overlap."""
    needs: dict[Item, list[Item]] = {}
    for item in loop.items:
        steps = item.steps() if isinstance(item, Loop) else (item,)
        needs[item] = [other for step in steps if step.initial is None for other in step.inputs]
        if has_inner_loops:
            held = (item_in(loop, step) for step in needs[item] if isinstance(step, Step))
            needs[item] = [other for other in held if other and other is not item]
    ordered: dict[Item, None] = {}

    def visit(item: Item) -> None:
        for other in needs[item]:
            if other not in ordered:
                visit(other)
        ordered[item] = None

    def rank(item: Item) -> int:
        op = item.node.op if isinstance(item, Step) else None
        return 0 if op == LOAD else 2 if op == STORE else 1

    for item in sorted(loop.items, key=rank):
        visit(item)
    loop.items = list(ordered)
    _skew(loop, needs)


def _skew(loop: Loop, needs: dict[Item, list[Item]]) -> None:
    """Delay the last product that waits for the vector engine, and all that follows from it.

    Queues are in order. Without this, each engine would idle while the other worked on the tile.
    """
    upstream: dict[Item, set[Unit]] = {}
    waiting: list[Item] = []
    for item in loop.items:
        upstream[item] = set().union(*(upstream[other] | _units(other) for other in needs[item]))
        if Unit.MATRIX in _units(item) and Unit.VECTOR in upstream[item]:
            waiting.append(item)
    late: set[Item] = {item for item in waiting[-1:] if isinstance(item, Step)}
    if not late:
        return
    loop.alternates = len(waiting) > 1 and Unit.MATRIX in upstream[waiting[-1]]
    follows_product = any(Unit.MATRIX in upstream[item] for item in late)
    for item in loop.items:
        if not late.isdisjoint(needs[item]):
            late.add(item)
    if not follows_product and not any(Unit.VECTOR in _units(item) for item in late):
        return
    early_needs = {other for item in loop.items if item not in late for other in needs[item]}
    for item in loop.items:
        is_plain_load = isinstance(item, Step) and item.node.op == LOAD and not item.operands
        is_recall = isinstance(item, Step) and item.initial is not None
        item.stage = item in late or ((is_plain_load or is_recall) and item not in early_needs)


def _units(item: Item) -> set[Unit]:
    return {step.unit for step in item.steps()} if isinstance(item, Loop) else {item.unit}
