"""The op that folds rows of updates into the rows that their keys name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from npu_compiler.backend.dialect.graph import Call
from npu_compiler.backend.dialect.schema import Positive
from npu_compiler.backend.rounding import divide_up
from npu_visa.dtypes import F32, I32, DType

REGROUPABLE = ("vadd", "vmul", "vmin", "vmax", "vand", "vor", "vxor")
OVERWRITE = "vmov"

Method = Literal["resident", "merged", "direct"]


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
