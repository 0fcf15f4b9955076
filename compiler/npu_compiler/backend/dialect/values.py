"""The kinds of value: arrays, buffers in SRAM, and integers in the scalar unit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from npu_compiler.backend.dialect.schema import Natural, Positive
from npu_visa.dtypes import DType
from npu_visa.program import Space


class Partition(NamedTuple):
    """Of every `period` elements, core c has `block` of them, from c * block.

    If the two are equal, each of the cores has all the elements.
    """

    cores: Positive
    period: Positive
    block: Positive

    @property
    def is_exclusive(self) -> bool:
        """Whether each element belongs to one core. Otherwise every core has a copy."""
        return self.block < self.period

    def bytes_of(self, tensor: Tensor) -> int:
        """The bytes that one core's part of the tensor takes in SRAM."""
        return tensor.sram_bytes // self.period * self.block


class SramPlacement(NamedTuple):
    """Where a resident tensor lies: each core keeps its part at this address of its SRAM."""

    partition: Partition
    address: Natural


@dataclass(slots=True, eq=False)
class Tensor:
    """Elements in a buffer or in a grid's SRAM. Ops address them flatly, whatever the shape."""

    dtype: DType
    shape: tuple[int, ...]
    # A tensor that has this is resident in the cores' SRAM, and any number of ops may write it.
    in_sram: SramPlacement | None = None
    # The memory that it is priced in. `plan_hbm` puts it there if there is room.
    space: Space = Space.HBM

    @property
    def addresses(self) -> range:
        """The addresses of a resident tensor, which are the same in each core's SRAM."""
        assert self.in_sram is not None
        partition, start = self.in_sram
        return range(start, start + partition.bytes_of(self))

    @property
    def is_on_host(self) -> bool:
        return self.space is Space.HOST

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.dtype.hbm_bytes(self.size)

    @property
    def sram_bytes(self) -> int:
        """In SRAM, even a packed element has a byte."""
        return self.size * self.dtype.bytes


@dataclass(slots=True, eq=False)
class SramBuffer:
    """Bytes of a core's own SRAM. If it has several slots, each is of this size."""

    bytes: int


class Register:
    """An integer that every core computes for itself, extended to 64 bits by its type's sign."""

    __slots__ = ()


class Variable(Register):
    """A register that may be assigned again."""

    __slots__ = ()


Integer = int | Register
Value = Tensor | SramBuffer | Register
