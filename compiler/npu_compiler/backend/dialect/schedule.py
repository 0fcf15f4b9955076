"""How a kernel is cut into tiles, and what the cost model predicts for that."""

from __future__ import annotations

from typing import NamedTuple

from npu_compiler.backend.dialect.schema import Derived, Natural, Positive


class Prediction(NamedTuple):
    # For each buffer, in the order that they are first written.
    slots: tuple[int, ...] = ()
    sram_bytes: int = 0
    cycles: int = 0
    # The cycles of HBM and of a core's engines, added up: work that their overlap may hide.
    work: int = 0
    # The busiest resource.
    limiter: str = ""
    # How long it keeps HBM busy.
    hbm_cycles: int = 0

    def price(self, work_weight: float) -> float:
        """What a search minimises: the cycles, and a small charge for work that they hide."""
        return self.cycles + work_weight * self.work


class Cut(NamedTuple):
    """The tiles along these axes, which are a run of the order, go to cores in equal ranges."""

    axes: tuple[Natural, ...]
    ways: Positive


class Schedule(NamedTuple):
    tiles: tuple[Positive, ...]
    # The outer loop's axes, outermost first.
    order: tuple[Natural, ...]
    # Without cuts, each core takes a contiguous range of that loop's trips.
    cores: Positive
    # The bytes of SRAM that it may take, if resident tensors leave it less than all.
    room: Natural | None = None
    # A user chose it, so no later pass will choose another.
    is_pinned: bool = False
    # One or two, the major first, whose ways multiply to the cores. Those cores keep in step, and
    # a load that lacks a cut's axes is multicast along it.
    cuts: tuple[Cut, ...] = ()
    predicted: Derived[Prediction] = Prediction()

    @property
    def choices(self) -> tuple[tuple[int, ...], tuple[int, ...], int, tuple[Cut, ...]]:
        """What was chosen, without what was predicted from it."""
        return self.tiles, self.order, self.cores, self.cuts
