"""Cut a collective's blocks into pieces: a share for each ring, which goes in waves.

With several waves, one travels while the next is reduced or waits out its latency.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.values import Integer
from npu_compiler.backend.links.routes import Rings
from npu_compiler.backend.rounding import divide_up, round_up
from npu_visa.target import Target

# With this many rows for each piece, pieces of whole rows are near enough equal.
_ROWS_TO_CUT_UNEVENLY = 8


class Piece(NamedTuple):
    """A rectangle of a block."""

    row: Integer
    column: Integer
    rows: Integer
    columns: Integer


class Pieces:
    def __init__(self, code: CodeBuilder, op: Collective, rings: Rings) -> None:
        self._code, self._op, self._members = code, op, rings.members
        self.waves = rings.waves(op.block_bytes, code.target)
        # The extents of the largest piece.
        self.rows, self.columns = _extents(op, count := rings.number * self.waves, code.target)
        self._is_even = count * self.rows * self.columns == op.rows * op.columns

    def piece(self, ring: Integer, wave: Integer, block: Integer) -> Piece:
        op, code = self._op, self._code
        number = code.sum(0, [(ring, self.waves), (wave, 1)])
        if self.rows < op.rows:
            row = code.compute("mul", number, self.rows)
            rows = self.rows if self._is_even else self.clip(self.rows, op.rows, row)
            return Piece(row, 0, rows, self.columns)
        width: Integer = op.columns
        if op.fold and op.gathers and op.result.tensor.size % self._members:
            skipped = code.compute("mul", block, op.columns)
            width = self.clip(op.columns, op.result.tensor.size, skipped)
        column = code.compute("mul", number, self.columns)
        is_whole = self._is_even and width == op.columns
        columns = self.columns if is_whole else self.clip(self.columns, width, column)
        return Piece(0, column, self.rows, columns)

    @contextmanager
    def each_tile(self, piece: Piece, rows: int, columns: int) -> Iterator[Piece]:
        """Repeat the enclosed code for each tile of the piece."""
        each, compute = self._code.each, self._code.compute
        down, across = divide_up(self.rows, rows), divide_up(self.columns, columns)
        with each(0, down) as i, each(0, across) as j:
            row, column = compute("mul", i, rows), compute("mul", j, columns)
            yield Piece(
                compute("add", piece.row, row),
                compute("add", piece.column, column),
                self.clip(rows, piece.rows, row),
                self.clip(columns, piece.columns, column),
            )

    def clip(self, most: Integer, extent: Integer, start: Integer) -> Integer:
        """How much of the extent is left from `start`, up to `most`."""
        compute = self._code.compute
        return compute("max", compute("min", compute("sub", extent, start), most), 0)


def _extents(op: Collective, pieces: int, target: Target) -> tuple[int, int]:
    """Cut between rows if there are enough, and otherwise between bursts."""
    if op.rows % pieces == 0 or op.rows > _ROWS_TO_CUT_UNEVENLY * pieces:
        return divide_up(op.rows, pieces), op.columns
    burst = max(target.hbm.burst_bytes // op.dtype.bytes, 1)
    return op.rows, min(round_up(divide_up(op.columns, pieces), burst), op.columns)
