"""Make steps of a kernel's nodes. Each goes in the innermost loop that it varies in."""

from __future__ import annotations

from collections.abc import Hashable

from npu_compiler.backend.dialect.affine import Affine, Axes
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
    post_order_by,
)
from npu_compiler.backend.tile.nest import Layout, Loop, Step, dense_layout


class StepPlacer:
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
        self.outer = Loop(None, NO_AXES.union(*(self._free[store] for store in kernel.stores)))

    def loops(self) -> list[Loop]:
        return [self.outer, *self._loops.values()]

    def place(self, root: Node, loop: Loop) -> Step:
        """The step that gives the node's value to a user in `loop`."""

        def key_of(node: Node) -> tuple[Loop, Node]:
            home = loop
            while home.parent and home.axes.isdisjoint(self._free[node]):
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
        free, axes = self._free[node], node.folded & self._split
        if axes:
            loop = self._inner_loop(loop, axes, free, (free, self._depth[node]))
        operands = [self._operand(node, arg, loop) for arg in node.args]
        step = Step(node, loop, operands, free, self._layout(node, operands), bool(axes))
        if axes:
            loop.accumulators.append(step)
        return self._add(step)

    def _inner_loop(self, parent: Loop, axes: Axes, varies: Axes, kind: Hashable) -> Loop:
        if (parent, axes, kind) not in self._loops:
            self._loops[parent, axes, kind] = Loop(parent, axes)
            parent.items.append(self._loops[parent, axes, kind])
        loop = self._loops[parent, axes, kind]
        loop.varies |= varies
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


def _without_bitcasts(node: Node) -> Node:
    """A bitcast takes no step: its user reads the same tile as another type."""
    while node.op == BITCAST:
        node = node.args[0]
    return node
