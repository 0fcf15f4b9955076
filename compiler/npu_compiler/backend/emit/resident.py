"""The instruction for a kernel whose tensors are in SRAM. Its loads and its store are operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Read
from npu_compiler.backend.dialect.kernel import (
    BITCAST,
    IOTA,
    LOAD,
    MATMUL,
    SPLAT,
    Access,
    Kernel,
    Node,
    product_axes,
)
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.rates import prefers_swapped
from npu_visa.dtypes import DType
from npu_visa.program import Region, Scalar, Splat

# Scalars, each with the elements that one of its steps moves by.
Terms = Sequence[tuple[Scalar, int]]


class Address(NamedTuple):
    tile: str
    # The register that holds the present slot's offset, or 0.
    slot: Scalar
    offset: int


class ResidentEmitter:
    def __init__(self, assembly: Assembly, addresses: Mapping[Tensor, Address]) -> None:
        self._assembly, self._addresses = assembly, addresses
        self._extents: list[int] = []

    def read(self, op: Read) -> None:
        with self._assembly.scope():
            element = self._region(op.dtype, op.tensor, op.access, [])
            self._assembly.emit("ld", self._assembly.define(op.result), element)

    def kernel(self, kernel: Kernel) -> None:
        store = kernel.stores[0]
        value = store.args[0]
        self._extents, self._assembly.source = kernel.extents, value.source
        with self._assembly.scope():
            if kernel.scatters or (value.op == LOAD and value.args):
                self._copy_rows(store)
            elif value.op == MATMUL:
                self._product(kernel, value, accumulate=0)
            elif value.args and value.args[-1].op == MATMUL:
                self._product(kernel, value.args[-1], accumulate=1)
            else:
                self._vector(store, value)

    def _shifts(self, access: Access) -> Terms:
        return [(self._assembly.name_of(register), step) for register, step in access.shifts]

    def _region(
        self, dtype: DType, tensor: Tensor, access: Access, axes: Sequence[int], more: Terms = ()
    ) -> Region:
        tile, slot, offset = self._addresses[tensor]
        terms = [(value, step * dtype.bytes) for value, step in (*self._shifts(access), *more)]
        start = self._assembly.linear(
            offset + access.flat.offset * dtype.bytes, [(slot, 1), *terms]
        )
        steps = dict(access.flat.terms)
        extents = tuple([self._extents[axis] for axis in axes])
        return Region(dtype, tile, *start, extents, tuple([steps.get(axis, 0) for axis in axes]))

    def _tile(self, node: Node, axes: Sequence[int], more: Terms = ()) -> Region:
        return self._region(node.dtype, node.tensor, node.access, axes, more)

    def _operand(self, node: Node, axes: Sequence[int]) -> Region | Splat:
        if node.op == SPLAT:
            return Splat(node.dtype, self._assembly.scalar(node.bits))
        return self._tile(node, axes)

    def _walk(self, axes: frozenset[int], leader: Node) -> list[int]:
        """The axes, in the order that the leader's elements lie in."""
        steps = dict(leader.access.flat.terms)
        moving = [axis for axis in sorted(axes) if self._extents[axis] > 1]
        return sorted(moving, key=lambda axis: -abs(steps.get(axis, 0)))

    def _vector(self, store: Node, value: Node) -> None:
        assembly = self._assembly
        leader = max(value.args, key=lambda arg: len(arg.access.axes)) if value.folded else store
        axes = self._walk(store.access.axes | value.folded, leader)
        result = self._tile(store, axes)
        if value.op == IOTA:
            start = assembly.sum(value.access.flat.offset, self._shifts(value.access))
            steps = dict(value.access.flat.terms)
            assembly.emit(IOTA, result, start, tuple([steps.get(axis, 0) for axis in axes]))
        elif value.op in (LOAD, SPLAT, BITCAST):
            origin = self._operand(value.args[0] if value.args else value, axes)
            assembly.emit("vmov", result, origin._replace(dtype=store.dtype))
        else:
            operands = [self._operand(arg, axes) for arg in value.args]
            assembly.emit(value.op, result, *operands, *([0] if value.folded else []))

    def _product(self, kernel: Kernel, product: Node, accumulate: int) -> None:
        lhs, rhs = product.args
        batch, m, n, k = map(sorted, product_axes(product.folded, lhs.access.axes, rhs.access.axes))
        rows, columns, depth = map(kernel.size, (m, n, k))
        target, bits = self._assembly.target, max(lhs.dtype.bits, rhs.dtype.bits)
        if prefers_swapped(target, bits, rows, columns, depth):
            lhs, m, rhs, n = rhs, n, lhs, m
        self._assembly.source = product.source
        self._assembly.emit(
            MATMUL,
            self._tile(kernel.stores[0], batch + m + n),
            self._tile(lhs, batch + m + k),
            self._tile(rhs, batch + k + n),
            len(batch),
            accumulate,
        )

    def _copy_rows(self, store: Node) -> None:
        """A gather or a scatter. Only DMA takes indices, so the scalar unit goes through them."""
        assembly, value = self._assembly, store.args[0]
        indexed = store if len(store.args) > 1 else value
        index = indexed.args[-1]
        with ExitStack() as loops:
            counters = {
                axis: loops.enter_context(assembly.counting(0, self._extents[axis]))
                for axis in sorted(index.access.axes)
            }

            def row_of(node: Node, axes: Sequence[int]) -> Region:
                terms = [(counters[a], step) for a, step in node.access.flat.terms if a in counters]
                return self._tile(node, axes, [*terms, (offset, 1)] if node is indexed else terms)

            offset = assembly.fresh()
            assembly.emit("ld", offset, row_of(index, []))
            axes = self._walk(store.access.axes - index.access.axes, store)
            # A scatter drops a row whose offset is negative, by copying none of it.
            copies = assembly.compute("slt", -1, offset) if indexed is store else 1
            assembly.emit("vmov", *(repeated(row_of(x, axes), copies) for x in (store, value)))


def repeated(region: Region, count: Scalar) -> Region:
    """With a count of 0, an instruction does nothing, and needs no branch around it."""
    if count == 1:
        return region
    return region._replace(extents=(count, *region.extents), strides=(0, *region.strides))
