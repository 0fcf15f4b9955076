"""How a kernel is cut into tiles, and what the cost model predicts for that."""

from __future__ import annotations

from dataclasses import dataclass

from npu_compiler.backend.dialect.affine import Axes


@dataclass(frozen=True, slots=True)
class Schedule:
    tiles: tuple[int, ...]
    # The outer loop's axes, outermost first.
    order: tuple[int, ...]
    # The folded axes that have loops of their own.
    split: Axes
    # For each buffer, in the order that they are first written.
    slots: tuple[int, ...]
    sram_bytes: int
    cycles: int
    # The cycles of all the chip's resources, added up: work that their overlap may hide.
    work: int
    # The busiest resource.
    limiter: str

    def price(self, work_weight: float) -> float:
        return self.cycles + work_weight * self.work
