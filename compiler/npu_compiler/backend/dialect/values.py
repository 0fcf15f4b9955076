"""The two kinds of value: arrays in HBM, and integers in the scalar unit."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_visa.dtypes import DType


@dataclass(slots=True, eq=False)
class Tensor:
    """Elements in HBM. Kernels address them flatly; the shape is there for people."""

    dtype: DType
    shape: tuple[int, ...]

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


class Register:
    """An integer that every core computes for itself, extended to 64 bits by its type's sign."""

    __slots__ = ()


Integer = int | Register
Value = Tensor | Register
