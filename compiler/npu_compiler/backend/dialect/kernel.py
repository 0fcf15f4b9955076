"""A kernel: an expression over an iteration space, from loads to stores.

A node's value is a function of some of the kernel's axes, its free axes. A row sum is

    %x = load %in[d0 * 64 + d1]        free: d0, d1
    %s = radd %x over d1               free: d0
    store %s, %out[d0]

Maps, reductions, contractions, gathers and scatters are all written this way, so a fused group
is a kernel like any other. An axis that is folded in one place may be free in another.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from npu_compiler.backend.dialect.affine import Affine, Axes
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.schedule import Schedule
from npu_compiler.backend.dialect.schema import Declarations, ElementType, Positive, Roots
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.rounding import divide_up
from npu_visa.dtypes import PRED, DType
from npu_visa.isa import INSTRUCTIONS
from npu_visa.program import Source

# Every other node is named for the instruction that computes it.
LOAD, STORE, SPLAT, IOTA, BITCAST = "load", "store", "splat", "viota", "bitcast"
MATMUL = "matmul"
# A sum of products, on the matrix engine or on the vector engine.
PRODUCTS = (MATMUL, "rdot")
# These go through the tiles of the axes that they fold, as `running_sums` describes.
RUNNING_MAX, PREVIOUS, RESCALED_SUM = "running_max", "previous", "rescaled_sum"

T = TypeVar("T")

NO_AXES: Axes = frozenset()
NO_TENSOR = Tensor(PRED, (0,))


class Window(NamedTuple):
    """A dimension of a tensor that is padded, or that several axes slide over. Steps are > 0."""

    position: Affine
    stride: int
    size: Positive


class Access(NamedTuple):
    """The element at flat + each window's position * stride + each register * step."""

    flat: Affine = Affine()
    windows: tuple[Window, ...] = ()
    shifts: tuple[tuple[Register, int], ...] = ()

    @property
    def maps(self) -> list[Affine]:
        return [self.flat, *(window.position for window in self.windows)]

    @property
    def axes(self) -> Axes:
        return frozenset([axis for index in self.maps for axis, _ in index.terms])

    @property
    def distances(self) -> dict[int, int]:
        """How many elements apart each axis's steps lie."""
        distances = {axis: abs(step) for axis, step in self.flat.terms}
        for window in self.windows:
            for axis, step in window.position.terms:
                distances[axis] = distances.get(axis, 0) + abs(step * window.stride)
        return distances

    @property
    def is_loadable(self) -> bool:
        """Whether DMA can walk it: no axis is in two of its maps, and windows go forwards."""
        axes = [axis for index in self.maps for axis, _ in index.terms]
        steps = (step for window in self.windows for _, step in window.position.terms)
        return len(axes) == len(set(axes)) and all(step > 0 for step in steps)

    def substitute(self, images: Mapping[int, Affine]) -> Access:
        windows = tuple(w._replace(position=w.position.substitute(images)) for w in self.windows)
        return Access(self.flat.substitute(images), windows, self.shifts)


NO_ACCESS = Access()


@dataclass(slots=True, eq=False)
class Node:
    """One operation. A load with an argument is a gather, and a store with two a scatter."""

    op: str
    dtype: ElementType[DType]
    args: tuple[Node, ...] = ()
    source: Source | None = None
    tensor: Tensor = NO_TENSOR
    # Where a load or a store goes, or what an iota counts. A fold may have windows, of stride 0:
    # outside any of them its terms make no difference, and may be skipped.
    access: Access = NO_ACCESS
    # A splat's bits, or those that a load gives outside its windows.
    bits: Integer = 0
    # The axes that a reduction or a contraction runs over.
    folded: Axes = NO_AXES

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return Node(
            self.op, self.dtype, args, self.source, self.tensor, self.access, self.bits, self.folded
        )

    def become(self, other: Node) -> None:
        """Compute what `other` computes, so that users need no rewriting."""
        self.op, self.dtype, self.args = other.op, other.dtype, other.args
        self.source, self.tensor, self.access = other.source, other.tensor, other.access
        self.bits, self.folded = other.bits, other.folded

    def substitute(self, images: Mapping[int, Affine]) -> None:
        if self.access is not NO_ACCESS:
            self.access = self.access.substitute(images)
        if self.folded:
            self.folded = substitute_axes(self.folded, images)

    @property
    def registers(self) -> list[Register]:
        shifts = [register for register, _ in self.access.shifts]
        return [self.bits, *shifts] if isinstance(self.bits, Register) else shifts

    @property
    def reaches_hbm(self) -> bool:
        """Whether it is a transfer by DMA. The other end may also be L2, the cores or the host."""
        return self.op in (LOAD, STORE) and not self.tensor.in_sram

    @property
    def is_slow(self) -> bool:
        """Whether the vector engine runs it at its reduced rate."""
        if self.op in INSTRUCTIONS and INSTRUCTIONS[self.op].slow:
            return True
        return any(node.dtype.bits == 64 for node in (self, *self.args))


def substitute_axes(axes: Axes, images: Mapping[int, Affine]) -> Axes:
    return NO_AXES.union(*(images[axis].axes if axis in images else (axis,) for axis in axes))


def post_order_by(needs_of: Callable[[T], Iterable[T]], roots: Iterable[T]) -> list[T]:
    """The roots and all that they need, each after what it needs. It does not recurse."""
    done: dict[T, None] = {}
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in done:
                path.append(item)
                pending.append(iter(needs_of(item)))
                break
        else:
            pending.pop()
            if path:
                done[path.pop()] = None
    return list(done)


def post_order(roots: Sequence[Node]) -> list[Node]:
    """The same for nodes. This is the compiler's hottest loop, so it keeps no iterators."""
    done: dict[Node, None] = {}
    path = [*reversed(roots)]
    while path:
        for arg in path[-1].args:
            if arg not in done:
                path.append(arg)
                break
        else:
            done[path.pop()] = None
    return list(done)


def free_axes(nodes: Iterable[Node]) -> dict[Node, Axes]:
    """The axes that each of `nodes`, which are in post order, varies along."""
    free: dict[Node, Axes] = {}
    for node in nodes:
        axes = NO_AXES if node.access is NO_ACCESS else node.access.axes
        for arg in node.args:
            axes |= free[arg]
        free[node] = axes - node.folded if node.folded else axes
    return free


def running_maxima(nodes: Iterable[Node]) -> dict[Node, Node]:
    """Map each node that changes with every tile of a running maximum to that maximum."""
    running: dict[Node, Node] = {}
    for node in nodes:
        if node.op == RUNNING_MAX:
            running[node] = node
        elif running and node.op != RESCALED_SUM:
            running.update((node, running[arg]) for arg in node.args if arg in running)
    return running


def product_axes(folded: Axes, left: Axes, right: Axes) -> tuple[Axes, Axes, Axes, Axes]:
    """A product's batch, m, n and k axes, from those of its operands."""
    left, right = left - folded, right - folded
    return left & right, left - right, right - left, folded


@dataclass(slots=True, eq=False)
class Kernel(Op):
    """An expression from loads to stores, over axes of the given `extents`.

    No axis that is in use has an extent below 2. Steps along `serial` axes go one at a time.
    """

    extents: list[Positive]
    stores: Roots[list[Node]]
    # Outputs that are written only in part, and the tensor, if any, that gives the rest.
    updates: Declarations[dict[Tensor, Tensor | None]] = field(default_factory=dict)
    # Axes whose steps read what earlier steps wrote, and so go one at a time.
    serial: Axes = NO_AXES
    schedule: Schedule | None = None

    def nodes(self) -> list[Node]:
        return post_order(self.stores)

    def loads(self) -> list[Node]:
        return [node for node in self.nodes() if node.op == LOAD]

    def reads_own_output(self, node: Node) -> bool:
        return node.op == LOAD and node.tensor in self.updates

    @property
    def scatters(self) -> bool:
        return any(len(store.args) > 1 for store in self.stores)

    @property
    def needs_one_core(self) -> bool:
        """Whether two of its tiles may write the same byte."""
        return self.scatters or any(store.dtype.is_packed for store in self.stores)

    @property
    def source(self) -> Source | None:
        return self.stores[0].source

    @property
    def tile_count(self) -> int:
        """The trips of its outer loop."""
        assert self.schedule is not None
        tiles, order = self.schedule.tiles, self.schedule.order
        return math.prod(divide_up(self.extents[axis], tiles[axis]) for axis in order)

    @property
    def max_slices(self) -> int:
        """How many slices it can run in, with a tile for each core in each.

        Cores that multicast must keep in step, so a kernel with cuts has only one.
        """
        assert self.schedule is not None
        return 1 if self.schedule.cuts else self.tile_count // self.schedule.cores

    def outer_axes(self, free: Mapping[Node, Axes]) -> Axes:
        """The axes that its stores vary along, given each node's. Its outer loop walks these."""
        return NO_AXES.union(*[free[store] for store in self.stores])

    def looped_axes(self, tiles: Sequence[int]) -> Axes:
        """The folded axes that take more than one of these tiles, and so have their own loops."""
        folded = NO_AXES.union(*[node.folded for node in self.nodes()])
        return frozenset([axis for axis in folded if tiles[axis] < self.extents[axis]])

    @property
    def outputs(self) -> list[Tensor]:
        return [store.tensor for store in self.stores if not store.tensor.in_sram]

    def results(self) -> list[Value]:
        return [*self.outputs]

    def operands(self) -> list[Value]:
        used: dict[Value, None] = {t: None for t in self.updates.values() if t is not None}
        for node in self.nodes():
            if node.op == LOAD and node.tensor not in self.updates and not node.tensor.in_sram:
                used[node.tensor] = None
            if node.access.shifts or not isinstance(node.bits, int):
                used.update(dict.fromkeys(node.registers))
        return list(used)

    def residents(self) -> list[Tensor]:
        return [node.tensor for node in self.nodes() if node.tensor.in_sram]

    def size(self, axes: Iterable[int]) -> int:
        """The number of points in the space of these axes."""
        return math.prod([self.extents[axis] for axis in axes])

    def add_axis(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def substitute(self, images: Mapping[int, Affine]) -> None:
        for node in self.nodes():
            node.substitute(images)
        self.serial = substitute_axes(self.serial, images)

    def copy(self) -> Kernel:
        """A copy with its own nodes and the same tensors. It has no schedule."""
        copies: dict[Node, Node] = {}
        for node in self.nodes():
            copies[node] = node.with_args(tuple([copies[arg] for arg in node.args]))
        stores = [copies[store] for store in self.stores]
        return Kernel(list(self.extents), stores, dict(self.updates), self.serial)


def copy_kernel(destination: Tensor, origin: Tensor, source: Source | None) -> Kernel:
    """Copy every byte of `origin`."""
    everything = Access(Affine.axis(0) if origin.size > 1 else Affine())
    load = Node(LOAD, origin.dtype, (), source, origin, everything)
    store = Node(STORE, origin.dtype, (load,), source, destination, everything)
    return Kernel([origin.size], [store])
