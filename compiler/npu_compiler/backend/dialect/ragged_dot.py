"""The op that multiplies groups whose sizes are data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from npu_compiler.backend.dialect.graph import Call
from npu_compiler.backend.dialect.kernel import Access
from npu_compiler.backend.dialect.schema import Positive
from npu_compiler.backend.dialect.values import Value
from npu_visa.dtypes import DType, accumulator_of

BATCH, GROUP, ROW, COLUMN, DEPTH = range(5)
OPERAND_SLOTS = 3


@dataclass(slots=True, eq=False)
class RaggedDot(Call):
    """A product whose rows, or whose depth, are cut into groups.

    Its axes are the batch, the group, the row, the column and the depth. The `accesses` are to its
    inputs, which are two operands and the groups' sizes, and then to its result. Rows that are in
    no group give zeros.
    """

    name: str
    ragged: Literal["rows", "depth"]
    extents: list[Positive]
    accesses: list[Access]
    tiles: list[Positive]
    # The array lacks its operands' type.
    avoids_array: bool = False

    @property
    def ragged_axis(self) -> int:
        return ROW if self.ragged == "rows" else DEPTH

    @property
    def axes(self) -> list[tuple[int, ...]]:
        """The axes of each of its tensors: the two operands, the sizes and the result."""
        cut = ((BATCH, GROUP, DEPTH, COLUMN), (BATCH, ROW, COLUMN))
        folded = ((BATCH, DEPTH, COLUMN), (GROUP, BATCH, ROW, COLUMN))
        rhs, result = cut if self.ragged == "rows" else folded
        return [(BATCH, ROW, DEPTH), rhs, (BATCH, GROUP), result]

    @property
    def array_type(self) -> DType | None:
        """What the matrix engine sums in, or None if the work is the vector engine's."""
        lhs, rhs = (tensor.dtype for tensor in self.inputs[:2])
        return None if self.avoids_array else accumulator_of(lhs, rhs)

    @property
    def sum_type(self) -> DType:
        return self.array_type or self.inputs[0].dtype

    def operands(self) -> list[Value]:
        shifts = (register for access in self.accesses for register, _ in access.shifts)
        return [*self.inputs, *shifts]


def ragged_buffers(op: RaggedDot, tiles: Sequence[Any]) -> dict[str, tuple[Any, int]]:
    """The bytes and the slots of each buffer that it needs in SRAM.

    A tile's side is a number, or an array of candidates.
    """
    _, groups, rows, columns, depth = tiles
    lhs, rhs, sizes, result = (tensor.dtype for tensor in (*op.inputs, *op.outputs))
    buffers = {
        "sizes": (groups * sizes.bytes, 1),
        "lhs": (rows * depth * lhs.bytes, OPERAND_SLOTS),
        "rhs": (depth * columns * rhs.bytes, OPERAND_SLOTS),
        "total": (rows * columns * op.sum_type.bytes, 2),
    }
    if result is not op.sum_type:
        buffers["result"] = rows * columns * result.bytes, 1
    return buffers
