"""The instructions of a grid's index maps and body.

`fit_grids` has made each of their kernels one instruction, whose tensors are all in SRAM. So its
loads and its store are just that instruction's operands.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.control import BlockLowering
from npu_compiler.backend.build_loops.grid_transfers import GridTransfers
from npu_compiler.backend.dialect.graph import Placement, Read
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
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef
from npu_compiler.backend.dialect.values import Integer, SramBuffer, Tensor
from npu_compiler.backend.rates import prefers_swapped
from npu_visa.dtypes import DType

# Integers, each with the elements that one of its steps moves by.
Terms = Sequence[tuple[Integer, int]]


class GridFunctionLowering(BlockLowering):
    def __init__(
        self,
        code: CodeBuilder,
        placements: Mapping[Tensor, Placement],
        buffers: Mapping[str, SramBuffer],
        transfers: GridTransfers,
    ) -> None:
        super().__init__(code)
        self._placements, self._buffers, self._transfers = placements, buffers, transfers
        self._extents: list[int] = []

    def _lower(self, op: Op) -> None:
        # Addresses are worked out where they are used, so a long body holds few registers.
        with self._code.scope():
            if isinstance(op, Read):
                element = self._memref(op.dtype, op.tensor, op.access, [])
                self._code.bind(op.result, self._code.read(element))
            elif isinstance(op, Kernel):
                self._kernel(op)
            else:
                self._transfers.lower(op, self._place_of)

    def _place_of(self, tensor: Tensor) -> tuple[SramBuffer, int]:
        buffer, offset, _ = self._placements[tensor]
        return self._buffers[buffer], offset

    def _kernel(self, kernel: Kernel) -> None:
        store = kernel.stores[0]
        value = store.args[0]
        self._extents, self._code.source = kernel.extents, value.source
        if kernel.scatters or (value.op == LOAD and value.args):
            self._copy_rows(store)
        elif value.op == MATMUL:
            self._product(kernel, value, accumulate=0)
        elif value.args and value.args[-1].op == MATMUL:
            self._product(kernel, value.args[-1], accumulate=1)
        else:
            self._vector(store, value)

    def _memref(
        self, dtype: DType, tensor: Tensor, access: Access, axes: Sequence[int], more: Terms = ()
    ) -> MemRef:
        buffer, offset = self._place_of(tensor)
        terms = [(value, step * dtype.bytes) for value, step in (*self._code.shifts(access), *more)]
        start = self._code.linear(offset + access.flat.offset * dtype.bytes, terms)
        steps = dict(access.flat.terms)
        extents = tuple([self._extents[axis] for axis in axes])
        strides = tuple([steps.get(axis, 0) for axis in axes])
        return MemRef(dtype, buffer, *start, extents, strides)

    def _tile(self, node: Node, axes: Sequence[int], more: Terms = ()) -> MemRef:
        return self._memref(node.dtype, node.tensor, node.access, axes, more)

    def _operand(self, node: Node, axes: Sequence[int]) -> MemRef | Broadcast:
        if node.op == SPLAT:
            return Broadcast(node.dtype, self._code.value(node.bits))
        return self._tile(node, axes)

    def _walk(self, axes: frozenset[int], leader: Node) -> list[int]:
        """The axes, in the order that the leader's elements lie in."""
        steps = dict(leader.access.flat.terms)
        moving = [axis for axis in sorted(axes) if self._extents[axis] > 1]
        return sorted(moving, key=lambda axis: -abs(steps.get(axis, 0)))

    def _vector(self, store: Node, value: Node) -> None:
        code = self._code
        leader = max(value.args, key=lambda arg: len(arg.access.axes)) if value.folded else store
        axes = self._walk(store.access.axes | value.folded, leader)
        result = self._tile(store, axes)
        if value.op == IOTA:
            start = code.sum(value.access.flat.offset, code.shifts(value.access))
            steps = dict(value.access.flat.terms)
            code.issue(IOTA, result, start, tuple([steps.get(axis, 0) for axis in axes]))
        elif value.op in (LOAD, SPLAT, BITCAST):
            origin = self._operand(value.args[0] if value.args else value, axes)
            code.issue("vmov", result, origin._replace(dtype=store.dtype))
        else:
            operands = [self._operand(arg, axes) for arg in value.args]
            code.issue(value.op, result, *operands, *([0] if value.folded else []))

    def _product(self, kernel: Kernel, product: Node, accumulate: int) -> None:
        lhs, rhs = product.args
        batch, m, n, k = map(sorted, product_axes(product.folded, lhs.access.axes, rhs.access.axes))
        rows, columns, depth = map(kernel.size, (m, n, k))
        if prefers_swapped(self._code.target, (lhs.dtype, rhs.dtype), rows, columns, depth):
            lhs, m, rhs, n = rhs, n, lhs, m
        self._code.source = product.source
        self._code.issue(
            MATMUL,
            self._tile(kernel.stores[0], batch + m + n),
            self._tile(lhs, batch + m + k),
            self._tile(rhs, batch + k + n),
            len(batch),
            accumulate,
        )

    def _copy_rows(self, store: Node) -> None:
        """A gather or a scatter. Only DMA takes indices, so the scalar unit goes through them."""
        code, value = self._code, store.args[0]
        indexed = store if len(store.args) > 1 else value
        index = indexed.args[-1]
        with ExitStack() as loops:
            counters = {
                axis: loops.enter_context(code.counting(0, self._extents[axis]))
                for axis in sorted(index.access.axes)
            }

            def row_of(node: Node, axes: Sequence[int]) -> MemRef:
                terms = [(counters[a], step) for a, step in node.access.flat.terms if a in counters]
                return self._tile(node, axes, [*terms, (offset, 1)] if node is indexed else terms)

            offset = code.read(row_of(index, []))
            axes = self._walk(store.access.axes - index.access.axes, store)
            # A scatter drops a row whose offset is negative, by copying none of it.
            copies = code.compute("slt", -1, offset) if indexed is store else 1
            code.issue("vmov", *(row_of(x, axes).repeated(copies) for x in (store, value)))
