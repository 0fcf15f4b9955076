"""Make steps of a kernel's nodes. Each goes in the innermost loop that it varies in."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.bits import extremes
from npu_compiler.backend.dialect.kernel import (
    BITCAST,
    LOAD,
    MATMUL,
    NO_AXES,
    PREVIOUS,
    RESCALED_SUM,
    RUNNING_MAX,
    SPLAT,
    STORE,
    Kernel,
    Node,
    free_axes,
    post_order_by,
    running_maxima,
)
from npu_compiler.backend.dialect.partition import unit_axis
from npu_compiler.backend.nest.loops import Layout, Loop, Step, dense_layout
from npu_visa.dtypes import PRED, DType


class StepPlacer:
    def __init__(self, kernel: Kernel, looped: Axes) -> None:
        nodes = kernel.nodes()
        self._looped = looped
        self._free = free_axes(nodes)
        self._running = running_maxima(nodes)
        self._vector_inputs = {arg for node in nodes if node.op != MATMUL for arg in node.args}
        # Reductions of equal depth cannot depend on each other, so they may share a loop.
        self._depth: dict[Node, int] = {}
        for node in nodes:
            below = max([self._depth[arg] for arg in node.args], default=0)
            has_loop = node.folded & looped and self._running.get(node, node) is node
            self._depth[node] = below + 1 if has_loop else below
        # The running maxima whose sums wait for some other reduction of their own depth.
        self._waiting = {
            maximum
            for node, maximum in self._running.items()
            for arg in node.args
            if arg not in self._running and self._depth[arg] >= self._depth[maximum]
        }
        self._steps: dict[tuple[Loop, Node], Step] = {}
        self._loops: dict[Hashable, Loop] = {}
        self.outer = Loop(None, kernel.outer_axes(self._free))

    def loops(self) -> list[Loop]:
        return [self.outer, *self._loops.values()]

    def place_store(self, store: Node) -> None:
        """A resident tensor is written by the step that gives the value, or else by a copy."""
        if not store.tensor.in_sram:
            self.place(store, self.outer)
            return
        arg, axes = _without_bitcasts(store.args[0]), store.access.axes
        value = arg if arg.op == SPLAT else self.place(arg, self.outer)
        is_in_place = (
            isinstance(value, Step)
            and not (value.view or value.node.access.windows)
            and value.layout == dense_layout(axes)
            and (not axes or unit_axis(store) == max(axes))
        )
        if not (isinstance(value, Step) and is_in_place):
            value = self._copy(arg, value, self.outer, axes)
        value.view = store

    def place(self, root: Node, loop: Loop) -> Step:
        """The step that gives the node's value to a user in `loop`."""

        def key_of(node: Node) -> tuple[Loop, Node]:
            home = loop
            stays = node in self._running
            while home.parent and not stays and home.axes.isdisjoint(self._free[node]):
                home = home.parent
            return home, node

        def unplaced_arguments(node: Node) -> list[Node]:
            if node.folded or node.op == STORE:
                return []  # These choose their arguments' loops and copies.
            args = map(_without_bitcasts, node.args)
            return [arg for arg in args if arg.op != SPLAT and key_of(arg) not in self._steps]

        # Placing a chain of maps from its start keeps the recursion shallow, however long it is.
        if key_of(root) not in self._steps:
            for home, node in map(key_of, post_order_by(unplaced_arguments, [root])):
                if (home, node) not in self._steps:
                    self._steps[home, node] = self._evaluate(node, home)
        return self._steps[key_of(root)]

    def _evaluate(self, node: Node, loop: Loop) -> Step:
        if node.op == RESCALED_SUM:
            return self._rescaled_sum(node, loop)
        if node.op == RUNNING_MAX:
            return self._running_max(node, loop)
        if node.op == PREVIOUS:
            return self._steps[loop, node.args[0]].inputs[0]
        if node in self._running:
            return self._of_this_tile(node, loop, self._free[node])
        free, axes = self._free[node], node.folded & self._looped
        if axes:
            loop = self._inner_loop(loop, node, (free, self._depth[node]))
        operands = [self._operand(node, arg, loop) for arg in node.args]
        step = Step(node, loop, operands, free, self._layout(node, operands), bool(axes))
        if axes:
            loop.accumulators.append(step)
        if node.tensor.in_sram and self._is_readable_in_place(node):
            step.view = node
        return self._add(step)

    def _is_readable_in_place(self, load: Node) -> bool:
        """Whether engines can read a resident tensor where it lies.

        Padding needs a copy. So do strides that would slow or stop the engine that reads it.
        """
        axes, unit = load.access.axes, unit_axis(load)
        if load.access.windows:
            return False
        if not axes:
            return True
        return unit == max(axes) if load in self._vector_inputs else unit is not None

    def _of_this_tile(self, node: Node, loop: Loop, free: Axes) -> Step:
        operands = [self._operand(node, arg, loop) for arg in node.args]
        layout = dense_layout(free) if node.folded else self._layout(node, operands)
        return self._add(Step(node, loop, operands, free, layout, is_partial=True))

    def _running_max(self, node: Node, loop: Loop) -> Step:
        local = Node("rmax", node.dtype, node.args, node.source, folded=node.folded)
        share = self._of_this_tile(local, loop, self._free[node])
        return self._carry("vmax", self._recall(share, extremes(node.dtype)[0], "vmov"), share)

    def _rescaled_sum(self, node: Node, parent: Loop) -> Step:
        """The steps of total = total * factor + share.

        Tiles that are masked whole may leave the total infinite or NaN, so a factor of 0 must drop
        it.
        """
        maximum = self._running[node.args[0]]
        kind = maximum if maximum in self._waiting else (self._free[maximum], self._depth[maximum])
        loop = self._inner_loop(parent, node, kind)
        factor, zero = self.place(node.args[0], loop), Node(SPLAT, node.dtype, (), node.source)
        vanishes = self._partial("veq", PRED, zero, factor)
        share = self.place(node.args[1], loop)
        return self._carry("vfma", self._recall(share, 0, "vselect", vanishes, zero), factor, share)

    def _partial(self, op: str, dtype: DType, *operands: Step | Node) -> Step:
        """A step that is shaped like its last operand."""
        last = operands[-1]
        assert isinstance(last, Step)
        node = Node(op, dtype, _nodes_of(operands), last.node.source)
        return self._add(
            Step(node, last.loop, [*operands], last.free, last.layout, is_partial=True)
        )

    def _recall(self, like: Step, initial: int, op: str, *operands: Step | Node) -> Step:
        """op(*operands, an accumulator as the last iteration left it), which `_carry` completes."""
        node = Node(op, like.node.dtype, _nodes_of([*operands, like]), like.node.source)
        step = Step(node, like.loop, [*operands], like.free, like.layout, is_partial=True)
        step.initial = initial
        return self._add(step)

    def _carry(self, op: str, recall: Step, *operands: Step) -> Step:
        """An accumulator that each iteration sets to op(recall, *operands)."""
        accumulator = self._partial(op, recall.node.dtype, recall, *operands)
        accumulator.accumulates = True
        recall.operands.append(accumulator)
        recall.loop.accumulators.append(accumulator)
        return accumulator

    def _inner_loop(self, parent: Loop, fold: Node, kind: Hashable) -> Loop:
        axes, windows = fold.folded & self._looped, fold.access.windows
        if (parent, axes, kind) not in self._loops:
            self._loops[parent, axes, kind] = Loop(parent, axes, windows=windows)
            parent.items.append(self._loops[parent, axes, kind])
        loop = self._loops[parent, axes, kind]
        loop.varies |= self._free[fold]
        loop.windows = tuple([window for window in loop.windows if window in windows])
        return loop

    def _add(self, step: Step) -> Step:
        step.loop.items.append(step)
        for operand in step.inputs:
            operand.users.append(step)
        return step

    def _operand(self, user: Node, arg: Node, loop: Loop) -> Step | Node:
        arg = _without_bitcasts(arg)
        if user.op == MATMUL and not user.folded <= self._free[arg]:
            # Fusion has brought in a broadcast, and the array needs a unit stride.
            operand = arg if arg.op == SPLAT else self.place(arg, loop)
            return self._copy(arg, operand, loop, user.folded)
        if arg.op == SPLAT:
            needs_tile = user.op in (LOAD, STORE) or user.folded
            return self._copy(arg, arg, self.outer) if needs_tile else arg
        step = self.place(arg, loop)
        lacks_unit_stride = step.layout and all(scale > 1 for _, scale in step.layout[-1].terms)
        return self._copy(arg, step, step.home) if user.op == MATMUL and lacks_unit_stride else step

    def _copy(self, node: Node, operand: Step | Node, loop: Loop, along: Axes = NO_AXES) -> Step:
        free = self._free[node] | along
        copy = Node("vmov", node.dtype, (node,), node.source)
        return self._add(Step(copy, loop, [operand], free, dense_layout(free)))

    def _layout(self, node: Node, operands: list[Step | Node]) -> Layout:
        if node.op == LOAD and not node.args:
            return self._load_layout(node)
        tiles = [operand for operand in operands if isinstance(operand, Step)]
        if len(tiles) == 1 and not node.folded and node.op not in (LOAD, STORE):
            return tiles[0].layout  # So a window's overlap is not computed over and over.
        return dense_layout(self._free[node])

    def _load_layout(self, load: Node) -> Layout:
        access = load.access
        dims = [Affine.axis(axis) for axis, _ in access.flat.terms]
        dims += [
            Affine(0, window.position.terms) for window in access.windows if window.position.terms
        ]
        if load in self._vector_inputs:
            return tuple(sorted(dims, key=lambda dim: dim.terms[-1][0]))
        steps = access.distances
        return tuple(sorted(dims, key=lambda dim: -min(steps[axis] for axis, _ in dim.terms)))


def _nodes_of(operands: Iterable[Step | Node]) -> tuple[Node, ...]:
    return tuple([each.node if isinstance(each, Step) else each for each in operands])


def _without_bitcasts(node: Node) -> Node:
    """A bitcast takes no step: its user reads the same tile as another type."""
    while node.op == BITCAST:
        node = node.args[0]
    return node
