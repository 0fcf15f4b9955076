"""Split kernels until each is one instruction, which reads and writes SRAM where it lies.

    store vexp(vconvert(load %x)), %y      →      store vconvert(load %x), %t
                                                  store vexp(load %t), %y

The author's order is kept, since that is what decides which engines overlap.
"""

from __future__ import annotations

from collections.abc import Iterable

from npu_compiler.backend.dialect.affine import Affine, row_major_strides
from npu_compiler.backend.dialect.canonical import canonicalize
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.explain import describe
from npu_compiler.backend.dialect.graph import Call
from npu_compiler.backend.dialect.kernel import (
    LOAD,
    MATMUL,
    NO_AXES,
    SPLAT,
    STORE,
    Access,
    Kernel,
    Node,
    free_axes,
)
from npu_compiler.backend.dialect.op import Block, Op, all_blocks
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.errors import UnsupportedError
from npu_visa.isa import MAX_RANK


def split_kernels(main: Block) -> None:
    for block in all_blocks(main):
        ops: list[Op] = []
        for op in block.ops:
            if isinstance(op, Collective | Call):
                raise _refusal(op, "it cannot hold a collective or another kernel")
            ops += _Splitter(op).kernels if isinstance(op, Kernel) else [op]
        block.ops = ops


def _refusal(op: Op, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot compile {describe(op)} inside a Pallas kernel: {reason}")


def _has_unit_stride(access: Access) -> bool:
    return not access.axes or any(step == 1 for _, step in access.flat.terms)


def _rank(kernel: Kernel) -> int:
    axes = NO_AXES.union(*(node.access.axes | node.folded for node in kernel.nodes()))
    return len([axis for axis in axes if kernel.extents[axis] > 1])


class _Splitter:
    def __init__(self, kernel: Kernel) -> None:
        canonicalize(kernel)
        self.kernels: list[Kernel] = []
        self._extents, self._free = kernel.extents, free_axes(kernel.nodes())
        self._operands: dict[Node, Node] = {}
        for load in kernel.loads():
            if load.tensor in kernel.updates:
                raise _refusal(kernel, "a scatter there can only overwrite")
        for store in kernel.stores:
            value, *index = store.args
            is_direct = not value.folded or (
                store.access.axes == self._free[value] and _has_unit_stride(store.access)
            )
            value = self._instruction(value) if is_direct and not index else self._tile(value)
            last = store.with_args((value, *map(self._tile, index)))
            updates = {t: prior for t, prior in kernel.updates.items() if t is store.tensor}
            self.kernels.append(Kernel(self._extents, [last], updates))
        if (rank := max(map(_rank, self.kernels))) > MAX_RANK:
            raise _refusal(kernel, f"it walks {rank} axes, and an instruction at most {MAX_RANK}")

    def _instruction(self, node: Node) -> Node:
        """The node, with nothing but plain loads and splats for arguments."""
        if node.access.windows:
            return self._without_windows(node)
        if node.op == MATMUL:
            tiles = map(self._tile, node.args)
            args = [
                x if _has_unit_stride(x.access) else self._keep(x, x.access.axes) for x in tiles
            ]
        elif node.folded or node.op == LOAD:
            args = [self._tile(arg) for arg in node.args]
        else:
            args = [arg if arg.op == SPLAT else self._tile(arg) for arg in node.args]
        return node.with_args(tuple(args))

    def _tile(self, node: Node) -> Node:
        """A plain load of the node's value."""
        if node not in self._operands:
            value = self._instruction(node)
            is_plain = value.op == LOAD and not value.args
            self._operands[node] = value if is_plain else self._keep(value, self._free[node])
        return self._operands[node]

    def _keep(self, value: Node, free: Iterable[int]) -> Node:
        """Store the value in a new tensor, and give a load of that."""
        axes = sorted(free)
        tensor = Tensor(value.dtype, tuple([self._extents[axis] for axis in axes]))
        access = Access(Affine.of(0, zip(axes, row_major_strides(tensor.shape))))
        self._store(value, tensor, access, self._extents)
        return Node(LOAD, value.dtype, (), value.source, tensor, access)

    def _store(
        self,
        value: Node,
        tensor: Tensor,
        access: Access,
        extents: list[int],
        prior: Tensor | None = None,
    ) -> None:
        store = Node(STORE, value.dtype, (value,), value.source, tensor, access)
        self.kernels.append(Kernel(extents, [store], {tensor: prior} if prior else {}))

    def _without_windows(self, load: Node) -> Node:
        """A plain load of the same elements. Only DMA pads as it reads, so a copy is padded."""
        flat, windows, shifts = load.access
        dims = [(Affine.axis(axis), step, self._extents[axis]) for axis, step in flat.terms]
        dims = sorted([*dims, *windows], key=lambda dim: -abs(dim[1]))
        positions, strides, sizes = zip(*dims)
        lows, highs = zip(*(position.bounds(self._extents) for position in positions))
        firsts = [max(low, 0) for low in lows]
        counts = [min(high + 1, size) - first for high, size, first in zip(highs, sizes, firsts)]
        shape = [high - low + 1 for low, high in zip(lows, highs)]

        def load_of(tensor: Tensor, index: Affine) -> Node:
            access = Access(index, (), shifts if tensor is load.tensor else ())
            return Node(LOAD, load.dtype, (), load.source, tensor, access)

        def index_of(offset: int, starts: Iterable[int], steps: Iterable[int]) -> Affine:
            """Dimension i is walked by axis i."""
            dims = list(enumerate(zip(starts, steps)))
            offset += sum(start * step for _, (start, step) in dims)
            return Affine.of(offset, [(axis, step) for axis, (_, step) in dims])

        images, zeros = dict(enumerate(positions)), [0] * len(dims)
        if counts == shape:
            return load_of(load.tensor, index_of(flat.offset, zeros, strides).substitute(images))
        filled, padded = (Tensor(load.dtype, tuple(shape)) for _ in range(2))
        pitches = row_major_strides(shape)
        fill = Node(SPLAT, load.dtype, (), load.source, bits=load.bits)
        self._store(fill, filled, Access(Affine.axis(0)), [filled.size])
        inside = index_of(0, [first - low for first, low in zip(firsts, lows)], pitches)
        elements = load_of(load.tensor, index_of(flat.offset, firsts, strides))
        self._store(elements, padded, Access(inside), counts, filled)
        return load_of(padded, index_of(0, [-low for low in lows], pitches).substitute(images))
