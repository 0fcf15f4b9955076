"""An op that moves blocks of a tensor between chips, and may reduce them on the way."""

from __future__ import annotations

import enum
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


class Stage(enum.Flag):
    """Between the two, the links work on their own, and the cores are free for other ops."""

    START = enum.auto()
    FINISH = enum.auto()
    WHOLE = START | FINISH


@dataclass(slots=True, eq=False)
class Collective:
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
    # Predicted: those for which starting occupies the cores, and those that the links then take.
    start_cycles: float = 0
    link_cycles: float = 0
    stage: Stage = Stage.WHOLE

    @property
    def gathers(self) -> bool:
        return not self.fold or self.partial is self.result

    @property
    def written(self) -> list[Value]:
        if self.partial is None or self.gathers:
            return [self.result.tensor]
        return [self.result.tensor, self.partial.tensor]

    def results(self) -> list[Value]:
        return self.written if Stage.START in self.stage else []

    def operands(self) -> list[Value]:
        """Finishing uses all that the links touch, which keeps it in place until then."""
        return [
            self.origin.tensor,
            self.table,
            *([] if Stage.START in self.stage else self.written),
        ]
