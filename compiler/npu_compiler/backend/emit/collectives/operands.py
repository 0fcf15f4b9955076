"""What a collective's instructions name: its counters, its blocks and its chip's route."""

from __future__ import annotations

from collections.abc import Mapping

from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.dialect.graph import Placement
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.emit.collectives.pieces import Piece
from npu_compiler.backend.links.topology import LINKS
from npu_visa.program import Region, Scalar

# A collective has these counters for each ring, and there is at most a ring for each link.
READY, REDUCED, ARRIVED, COUNTERS_PER_RING = range(4)
_COUNTERS = LINKS * COUNTERS_PER_RING
# A core has 2**16, so a very long program uses them again.
_MOST_NUMBERS = 2**16 // _COUNTERS
# A timing-only run knows the contents only of loads as small as this.
_TABLE_PIECE = 256


class Operands:
    """These last for one kernel."""

    def __init__(
        self,
        assembly: Assembly,
        op: Collective,
        number: int,
        placements: Mapping[Tensor, Placement],
    ) -> None:
        self._assembly, self._op, self._placements = assembly, op, placements
        self._first_counter = number % _MOST_NUMBERS * _COUNTERS
        self._fields = len(op.route.table[0])
        self._row_tile = ""
        self.chip = assembly.compute("chipid")

    def counter(self, which: int, ring: Scalar = 0) -> Scalar:
        return self._assembly.sum(self._first_counter + which, [(ring, COUNTERS_PER_RING)])

    def load_route(self) -> None:
        """Bring this chip's row of the table into SRAM."""
        dtype = self._op.table.dtype
        self._row_tile = self._assembly.tile(self._fields * dtype.bytes)
        for start in range(0, self._fields, _TABLE_PIECE):
            shape = (min(_TABLE_PIECE, self._fields - start),), (1,)
            row = Region(dtype, self._row_tile, None, start * dtype.bytes, *shape)
            self._assembly.emit("load", row, Region(dtype, *self._in_table(start), *shape))

    def field(self, constant: int, *terms: tuple[Scalar, int]) -> str:
        """The row's field at constant + the sum of value * factor."""
        assembly, dtype = self._assembly, self._op.table.dtype
        scaled = [(value, factor * dtype.bytes) for value, factor in terms]
        address = assembly.linear(constant * dtype.bytes, scaled)
        value = assembly.fresh()
        assembly.emit("ld", value, Region(dtype, self._row_tile, *address, (), ()))
        return value

    def region(self, blocks: Blocks, block: Scalar, piece: Piece) -> Region:
        buffer, offset = self._placements[blocks.tensor]
        width = self._op.dtype.bytes
        terms = [(block, blocks.step), (piece.row, blocks.pitch), (piece.column, 1)]
        address = self._assembly.linear(offset, [(value, step * width) for value, step in terms])
        extents = piece.rows, piece.columns
        return Region(self._op.dtype, buffer, *address, extents, (blocks.pitch, 1))

    def zeros(self) -> Region:
        """A block of them, which is the zero that ends the row."""
        op = self._op
        return Region(op.dtype, *self._in_table(self._fields), (op.rows, op.columns), (0, 0))

    def _in_table(self, field: int) -> tuple[str, str | None, int]:
        table = self._op.table
        buffer, offset = self._placements[table]
        width = table.dtype.bytes
        row = self.chip, table.shape[1] * width
        return buffer, *self._assembly.linear(offset + field * width, [row])
