"""A program's word that its chips repeat each other, so that an estimate may simulate a few.

It is a constant that no instruction reads, so it passes through dumps, listings and binaries alike,
and a driver need know nothing of it. Its two rows are the topology's sides and the period.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from npu_visa.dtypes import I16
from npu_visa.program import Buffer, Program, Role
from npu_visa.target import Target

_NAME = "period_of_chips"
_SHAPE, _ROW = (2, 3), struct.Struct("<3h")


class Period(NamedTuple):
    """Chips so many columns, rows or planes apart take the same time over the same work."""

    columns: int
    rows: int
    planes: int

    @property
    def chips(self) -> int:
        return self.columns * self.rows * self.planes

    def constant(self, target: Target) -> Buffer:
        data = _ROW.pack(*target.link.sides_for(target.chips)) + _ROW.pack(*self)
        return Buffer(_NAME, Role.CONSTANT, I16, _SHAPE, data)

    @staticmethod
    def stated_in(program: Program) -> Period | None:
        """What is said of another topology does not count."""
        for each in program.buffers:
            if (each.name, each.role, each.dtype, each.shape) == (
                _NAME,
                Role.CONSTANT,
                I16,
                _SHAPE,
            ):
                sides, period = _ROW.iter_unpack(each.data)
                if sides == program.target.link.sides_for(program.target.chips):
                    return Period(*period)
        return None
