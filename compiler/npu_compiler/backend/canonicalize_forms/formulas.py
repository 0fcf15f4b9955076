"""A kernel's value, written out through the kernels that feed it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from npu_compiler.backend.dialect.canonical import share_equal_nodes
from npu_compiler.backend.dialect.kernel import LOAD, PRODUCTS, Kernel, Node, free_axes
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.fuse.inline import inline

# Stands for its argument, and says which element of which tensor holds that.
_HELD = "held"


class Formula:
    """A kernel's value as one expression, in which equal values are one node."""

    def __init__(self, kernel: Kernel) -> None:
        self._loads: dict[Node, Node] = {}
        first: dict[Hashable, Node] = {}
        shared: dict[Node, Node] = {}
        for node in kernel.nodes():
            args = tuple([shared[arg] for arg in node.args])
            if node.op == _HELD:
                shared[node] = args[0]
                load = Node(LOAD, node.dtype, (), node.source, node.tensor, node.access)
                self._loads.setdefault(args[0], load)
            else:
                key = node.op, node.dtype, args, node.tensor, node.access, node.bits, node.folded
                shared[node] = first.setdefault(key, node.with_args(args))
        self._free = free_axes(first.values())
        self.extents = list(kernel.extents)
        self.store = shared[kernel.stores[0]]
        self.value = self.store.args[0]

    def read(self, node: Node) -> Node:
        """A load of the node's value if a tensor holds it, and otherwise the way to compute it."""
        return self._loads.get(node) or node.with_args(tuple(map(self.read, node.args)))

    def is_broadcast(self, node: Node) -> bool:
        return self._free[node] < self._free[self.value]


class Formulas:
    """Writes out the formulas of a program's kernels, and remembers them.

    A formula goes back no further than a product, or the scores that a maximum is taken of.
    """

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        nodes = {kernel: kernel.nodes() for kernel in kernels}
        scores = {n.args[0].tensor for each in nodes.values() for n in each if n.op == "rmax"}
        self._producers: dict[Tensor, Kernel] = {}
        self._ops: dict[Kernel, set[str]] = {}
        self._expansions: dict[tuple[Kernel, int], Kernel] = {}
        for kernel in kernels:
            ops = {node.op for node in nodes[kernel]}
            if len(kernel.stores) == 1 and not kernel.updates and ops.isdisjoint(PRODUCTS):
                self._ops[kernel] = ops.union(*(self._ops[each] for each in self._feeders(kernel)))
                if kernel.outputs[0] not in scores:
                    self._producers[kernel.outputs[0]] = kernel

    def holds(self, kernel: Kernel, op: str) -> bool:
        """Whether its formula has that op, at any depth."""
        return op in self._ops.get(kernel, ())

    def is_fed_by(self, kernel: Kernel, op: str) -> bool:
        return any(value_of(feeder).op == op for feeder in self._feeders(kernel))

    def of(self, kernel: Kernel, depth: int) -> Formula:
        """The kernel's formula, written out through at most `depth` kernels in a row."""
        return Formula(self._expanded(kernel, depth))

    def _feeders(self, kernel: Kernel) -> list[Kernel]:
        tensors = dict.fromkeys(load.tensor for load in kernel.loads())
        return [self._producers[tensor] for tensor in tensors if tensor in self._producers]

    def _expanded(self, kernel: Kernel, depth: int) -> Kernel:
        if depth and (kernel, depth) not in self._expansions:
            expanded = kernel.copy()
            # A row's statistics go last, so that they can share the axes of what they sum up.
            for feeder in sorted(self._feeders(kernel), key=lambda each: -each.outputs[0].size):
                inner = self._expanded(feeder, depth - 1)
                held = inner.stores[0].with_args(inner.stores[0].args)
                held.op = _HELD
                labelled = Kernel(inner.extents, [inner.stores[0].with_args((held,))])
                expanded = inline(labelled, expanded) or expanded
            self._expansions[kernel, depth] = expanded
            share_equal_nodes(expanded)
        return self._expansions.get((kernel, depth), kernel)


def value_of(kernel: Kernel) -> Node:
    return kernel.stores[0].args[0]
