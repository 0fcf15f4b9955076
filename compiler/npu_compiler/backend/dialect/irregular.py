"""Ops whose data says where their work lies, so that no affine kernel describes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from npu_compiler.backend.dialect.explain import type_text
from npu_compiler.backend.dialect.graph import Call
from npu_compiler.backend.dialect.kernel import Access
from npu_compiler.backend.dialect.schema import Positive
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.rounding import divide_up
from npu_visa.dtypes import F32, I32, DType, accumulator_of
from npu_visa.program import Source

REGROUPABLE = ("vadd", "vmul", "vmin", "vmax", "vand", "vor", "vxor")
OVERWRITE = "vmov"

Method = Literal["resident", "merged", "direct"]


def name_for(source: Source | None, result: Tensor) -> str:
    """The user's op and the type of its result, as a kernel is named."""
    return f"{source.op if source else 'an op'} {type_text(result.dtype, result.shape)}"


def total_type(fold: str, dtype: DType) -> DType:
    """The type in which a scatter keeps its totals.

    Narrow floats are summed or multiplied in f32, so that they round once. 4-bit types are widened
    too, since no two cores may write the same byte.
    """
    rounds = dtype.is_float and dtype.bits < 32 and fold in ("vadd", "vmul")
    if rounds or dtype.is_packed:
        return F32 if dtype.is_float else I32
    return dtype


class RowTiles(NamedTuple):
    """A step takes `rows` updates, `columns` wide, as `streams` runs that take turns.

    The streams are divided among `replicas` of the totals, so that repeats seldom wait.
    """

    rows: Positive
    columns: Positive
    streams: Positive = 1
    replicas: Positive = 1


@dataclass(slots=True, eq=False)
class ScatterRows(Call):
    """Folds each row of updates into the row of the result that its key names.

    Its inputs are the keys and the updates. Each `share` of them goes to `rows` rows of its own,
    and a key of `rows` drops its update. The `resident` method keeps those rows in SRAM, starting
    from the fold's identity. The others change a third input in place: `direct` takes keys to be
    distinct, and `merged` finds their repeats by means of a second output.
    """

    name: str
    method: Method
    fold: str
    dtype: DType  # Of the updates.
    share: Positive
    rows: Positive
    tiles: RowTiles
    # How far apart a row's elements lie in the result. So many rows are interleaved.
    stride: Positive = 1

    @property
    def count(self) -> int:
        return self.inputs[0].size

    @property
    def width(self) -> int:
        return self.inputs[1].sram_bytes // (self.dtype.bytes * self.count)

    @property
    def parts(self) -> int:
        return divide_up(self.count, self.share)

    @property
    def tasks(self) -> int:
        """How many pieces of work cores can take independently: a part, and some columns of it."""
        return self.parts * divide_up(self.width, self.tiles.columns)


def row_buffers(
    method: Method, fold: str, dtype: DType, key: DType, rows: int, tiles: RowTiles
) -> dict[str, tuple[int, int]]:
    """The bytes and the slots of each buffer that a `ScatterRows` needs in SRAM."""
    count, columns, streams, replicas = tiles
    keys, numbers, elements = count * key.bytes, count * I32.bytes, count * columns
    sizes = {"keys": (keys, 2), "updates": (elements * dtype.bytes, 2), "mask": (count, 1)}
    wide = total_type(fold, dtype)
    if method != "direct":
        # Each stream has a row more, for the updates that it drops.
        bins = (rows if method == "resident" else count) + streams
        sizes["totals"] = replicas * bins * columns * wide.bytes, 1
        sizes |= {"places": (numbers, 1), "numbers": (numbers, 1)}
        if wide is not dtype:
            sizes["widened"] = elements * wide.bytes, 1
    if method != "resident":
        sizes |= {"sources": (keys, 1), "targets": (keys, 2)}
        if fold != OVERWRITE:
            sizes["old"] = elements * wide.bytes, 1
    if method == "merged":
        sizes["leaders"] = numbers, 2
    return sizes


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
