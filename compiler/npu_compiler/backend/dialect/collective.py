"""An op that moves blocks of a tensor between chips, and may reduce them on the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.backend.links.routes import Direct, Rings
from npu_visa.dtypes import DType
from npu_visa.program import Source


class Blocks(NamedTuple):
    """A tensor in blocks: block b has its row r at element `b * step + r * pitch`."""

    tensor: Tensor
    step: int
    pitch: int


@dataclass(slots=True, eq=False)
class Collective:
    """It goes in steps: one to start, one for each round of a reduction, and one to finish.

    Between steps the links work on their own, so other ops may come there. Each part of a
    collective that is split in this way is an op with the same tensors.
    """

    name: str
    route: Direct | Rings
    table: Tensor  # The route's, as a constant.
    dtype: DType
    # The extents of a block. The last ones of an all-reduce are cut short by the tensor's end.
    rows: int
    columns: int
    origin: Blocks
    result: Blocks
    source: Source | None
    # For rings that reduce: the vector instruction, and where the partial results arrive. If that
    # is the result, they then gather it.
    fold: str = ""
    partial: Blocks | None = None
    # The steps that this op takes, if not all.
    part: range | None = None
    # Above 1, the kernel before it runs in so many slices, and a step follows each of the first.
    slices: int = 1

    @property
    def rounds(self) -> int:
        return self.route.members - 1 if self.fold and isinstance(self.route, Rings) else 0

    @property
    def steps(self) -> range:
        return self.part or range(self.rounds + 2)

    @property
    def starts(self) -> bool:
        return 0 in self.steps

    @property
    def finishes(self) -> bool:
        return self.rounds + 1 in self.steps

    @property
    def block_bytes(self) -> int:
        return self.rows * self.columns * self.dtype.bytes

    @property
    def gathers(self) -> bool:
        return not self.fold or self.partial is self.result

    @property
    def written(self) -> list[Value]:
        if self.partial is None or self.gathers:
            return [self.result.tensor]
        return [self.result.tensor, self.partial.tensor]

    def cores_used(self, cores: int) -> int:
        return min(self.route.number, cores) if isinstance(self.route, Rings) else 1

    def results(self) -> list[Value]:
        return self.written if self.starts else []

    def operands(self) -> list[Value]:
        """Later steps use all that the links touch, which keeps it in place until the last."""
        return [self.origin.tensor, self.table, *([] if self.starts else self.written)]
