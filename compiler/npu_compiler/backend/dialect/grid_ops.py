"""What a grid's body does beyond its SRAM: its own DMA, and its semaphores.

These happen in the order written. An `operand` numbers one of the grid's tensors, counting inputs
and then outputs. Starts and strides are in elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_compiler.backend.dialect.op import Op, values_among
from npu_compiler.backend.dialect.schema import Natural, Positive, Result
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_visa.dtypes import DType
from npu_visa.program import Source

# Each core's last counters are for semaphores that other chips signal. Collectives have the rest.
SHARED_SEMAPHORES = 4095
FIRST_SHARED_COUNTER = 2**16 - 1 - SHARED_SEMAPHORES
# So many of a relay's pieces are in flight, which hides HBM's latency.
RELAY_SLOTS = 4


@dataclass(slots=True, eq=False)
class Dma(Op):
    dtype: DType
    extents: tuple[Integer, ...]
    to_start: Integer
    to_strides: tuple[int, ...]
    from_start: Integer
    from_strides: tuple[int, ...]
    source: Source | None

    def operands(self) -> list[Value]:
        return values_among([*self.extents, self.to_start, self.from_start])


@dataclass(slots=True, eq=False)
class Fetch(Dma):
    """Loads a region of an operand. The rest of the destination is as in `prior`."""

    destination: Result[Tensor]
    operand: Natural
    prior: Tensor | None = None

    def results(self) -> list[Value]:
        return [self.destination]

    def operands(self) -> list[Value]:
        return [*Dma.operands(self), *([self.prior] if self.prior else [])]


@dataclass(slots=True, eq=False)
class Spill(Dma):
    """Stores to a region of an operand."""

    has_effect = True

    operand: Natural
    origin: Tensor

    def operands(self) -> list[Value]:
        return [*Dma.operands(self), self.origin]


@dataclass(slots=True, eq=False)
class Relay(Dma):
    """Copies between regions of operands, through SRAM, a `piece` at a time."""

    has_effect = True

    operand: Natural
    from_operand: Natural
    piece: tuple[Positive, ...]

    @property
    def piece_bytes(self) -> int:
        return math.prod(self.piece) * self.dtype.bytes


@dataclass(slots=True, eq=False)
class Put(Dma):
    """Starts a copy from a region of an operand to one of an operand on `chip`."""

    has_effect = True

    operand: Natural
    from_operand: Natural
    chip: Integer

    def operands(self) -> list[Value]:
        return [*Dma.operands(self), *values_among([self.chip])]


@dataclass(slots=True, eq=False)
class Count(Op):
    """Changes one of the core's own semaphores, and gives its value. Below 0 is a deadlock."""

    has_effect = True

    result: Result[Register]
    semaphore: Integer
    change: Integer
    source: Source | None

    def results(self) -> list[Value]:
        return [self.result]

    def operands(self) -> list[Value]:
        return values_among([self.semaphore, self.change])


@dataclass(slots=True, eq=False)
class Signal(Op):
    """Raises a shared semaphore on `chip`, after the puts that have left for the chip `behind`."""

    has_effect = True

    semaphore: Integer
    count: Integer
    chip: Integer
    behind: Integer
    source: Source | None

    def operands(self) -> list[Value]:
        return values_among([self.semaphore, self.count, self.chip, self.behind])


@dataclass(slots=True, eq=False)
class Wait(Op):
    """Lowers a shared semaphore, once it has reached `count`."""

    has_effect = True

    semaphore: Integer
    count: Integer
    source: Source | None

    def operands(self) -> list[Value]:
        return values_among([self.semaphore, self.count])
