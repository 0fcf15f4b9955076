"""What a collective's instructions name: its counters, its blocks and its chip's route."""

from __future__ import annotations

from collections.abc import Sequence

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.collectives.pieces import Piece
from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.dialect.grid_ops import FIRST_SHARED_COUNTER
from npu_compiler.backend.dialect.scheduled import MemRef
from npu_compiler.backend.dialect.values import Integer, Register
from npu_compiler.backend.links.routes import ZERO_FIELDS

# A collective has these counters for each ring, and there is at most a ring for each link.
READY, REDUCED, ARRIVED, COUNTERS_PER_RING = range(4)
COPIED = REDUCED  # A gather has no other use for it.
# A timing-only run knows the contents only of loads as small as this.
_TABLE_PIECE = 256

# So many blocks, so many apart.
Stride = tuple[Integer, Integer]


class Addressing:
    """It lasts for one section."""

    def __init__(self, code: CodeBuilder, op: Collective, number: int) -> None:
        self._code, self._op = code, op
        counters = code.target.link.queues * COUNTERS_PER_RING
        # A very long program uses them again.
        self._first_counter = number % (FIRST_SHARED_COUNTER // counters) * counters
        self._fields = op.table.shape[1] - ZERO_FIELDS
        self.chip = code.compute("chipid")

    def counter(self, which: int, ring: Integer = 0) -> Integer:
        return self._code.sum(self._first_counter + which, [(ring, COUNTERS_PER_RING)])

    def load_route(self) -> None:
        """Bring this chip's row of the table into SRAM."""
        table = self._op.table
        self._row = self._code.allocate(self._fields * table.dtype.bytes)
        for start in range(0, self._fields, _TABLE_PIECE):
            shape = (min(_TABLE_PIECE, self._fields - start),), (1,)
            row = MemRef(table.dtype, self._row, None, start * table.dtype.bytes, *shape)
            self._code.issue("load", row, MemRef(table.dtype, table, *self._at(start), *shape))

    def field(self, constant: int, *terms: tuple[Integer, int]) -> Register:
        """The row's field at constant + the sum of value * factor."""
        code, dtype = self._code, self._op.table.dtype
        scaled = [(value, factor * dtype.bytes) for value, factor in terms]
        return code.read(MemRef(dtype, self._row, *code.linear(constant * dtype.bytes, scaled)))

    def memref(
        self, blocks: Blocks, block: Integer, piece: Piece, spread: Sequence[Stride] = ()
    ) -> MemRef:
        """That piece of the block, and of those that follow it along the axes of `spread`."""
        code, (step, pitch), dtype = self._code, blocks.spacing, self._op.dtype
        terms = [(block, step), (piece.row, pitch), (piece.column, 1)]
        address = code.linear(0, [(value, scale * dtype.bytes) for value, scale in terms])
        extents = *(count for count, _ in spread), piece.rows, piece.columns
        strides = *(code.compute("mul", apart, step) for _, apart in spread), pitch, 1
        return MemRef(dtype, blocks.tensor, *address, extents, strides)

    def zeros(self) -> MemRef:
        """A block of them, which is the zero that ends the row."""
        op = self._op
        return MemRef(op.dtype, op.table, *self._at(self._fields), (op.rows, op.columns), (0, 0))

    def _at(self, field: int) -> tuple[Register | None, int]:
        """Where the table has that field of this chip's row."""
        table = self._op.table
        width = table.dtype.bytes
        return self._code.linear(field * width, [(self.chip, table.shape[1] * width)])
