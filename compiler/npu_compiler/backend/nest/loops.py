"""The loop nest of a kernel: where each node is evaluated, and in what order.

The outer loop runs over the tiles of the stores. A reduction over an axis that is split has a loop
inside it. For a matmul with a bias:

    loop d0, d1:
        bias = load
        loop d2:
            a = load;  b = load;  sum += matmul a, b
        out = vadd sum, bias
        store out

The nest does not depend on tile sizes, so the cost model prices many of them on one nest, and
`build_loops` then writes out that same nest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.kernel import NO_AXES, Node, Window
from npu_visa.isa import INSTRUCTIONS, Unit

# The dimensions of a tile in SRAM, outermost first. Most are one axis; a window spans several.
Layout = tuple[Affine, ...]


@dataclass(slots=True, eq=False)
class Loop:
    parent: Loop | None
    axes: Axes
    # The axes of enclosing loops that its results vary along.
    varies: Axes = NO_AXES
    # The windows that all its folds have. It may skip the tiles outside them.
    windows: tuple[Window, ...] = ()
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
    # If its last operand is an accumulator as the last iteration left it: that one's first bits.
    initial: int | None = None
    # The load or the store of a resident tensor where its value lies. It then has no buffer.
    view: Node | None = None
    stage: int = 0
    users: list[Step] = field(default_factory=list)

    @property
    def unit(self) -> Unit:
        if self.node.tensor.in_sram:
            return Unit.SCALAR if self.view is self.node else Unit.VECTOR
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


def dense_layout(axes: Axes) -> Layout:
    return tuple([Affine.axis(axis) for axis in sorted(axes)])
