"""Turn candidate tiles into schedules, with their slots and their predicted cycles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.schedule import Cut, Prediction, Schedule
from npu_compiler.backend.nest import build_nest
from npu_compiler.backend.nest.buffers import assign_buffers
from npu_compiler.backend.rates import Sizes, ceil_div
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.running_sums import with_running_sums
from npu_compiler.backend.tile.cost import CostModel, Estimate
from npu_compiler.backend.tile.cuts import Cutting
from npu_compiler.backend.tile.legality import ScheduleError, check_choices, check_cuts
from npu_visa.isa import MAX_RANK
from npu_visa.target import Target

# A cycle of hidden work counts as this much of an elapsed one: it costs energy, and host time.
WORK_WEIGHT = 0.03

# Spare SRAM gives a load's buffer up to so many more slots.
_MAX_EXTRA_SLOTS = 2


class Pricer:
    """Prices candidates that have the same `looped` axes, and so share a loop nest."""

    def __init__(self, kernel: Kernel, target: Target, looped: Axes, room: int | None) -> None:
        self._kernel, self._target, self._room = kernel, target, room
        self._sram_bytes = target.sram.bytes if room is None else min(room, target.sram.bytes)
        self._nest = build_nest(with_running_sums(kernel, looped), looped)
        self._buffers = list(dict.fromkeys(assign_buffers(self._nest).values()))

    def estimates(
        self, tiles: np.ndarray, cores: Sizes | Cutting, orders: Sequence[tuple[int, ...]]
    ) -> list[Estimate]:
        """`tiles` has a row for each axis, and a column for each candidate."""
        model = CostModel(self._kernel, self._target, list(tiles), self._nest, cores)
        return [model.estimate(order, self._buffers, self._sram_bytes) for order in orders]

    def ranked(
        self, tiles: np.ndarray, cores: Sizes | Cutting, orders: Sequence[tuple[int, ...]]
    ) -> Iterator[tuple[Schedule, int]]:
        """The schedules that can run, each with its column of `tiles`, the cheapest first.

        Of those that cost the same, only the first is given.
        """
        estimates = self.estimates(tiles, cores, orders)
        prices = np.array([each.cycles + WORK_WEIGHT * each.work for each in estimates])
        while (least := prices.min()) < math.inf:
            row, i = divmod(int(prices.argmin()), prices.shape[1])
            order, sizes = orders[row], tuple(map(int, tiles[:, i]))
            trips = math.prod(divide_up(self._kernel.extents[axis], sizes[axis]) for axis in order)
            if isinstance(cores, Cutting):
                cuts = cores.cuts_at(i)
                used = math.prod(cut.ways for cut in cuts)
            else:
                used, cuts = min(trips, _at(cores, i)), ()
            predicted = self._prediction(estimates[row], i)
            yield Schedule(sizes, order, used, self._room, cuts=cuts, predicted=predicted), i
            prices[prices == least] = math.inf

    def _prediction(self, estimate: Estimate, i: int) -> Prediction:
        """The prediction for candidate i.

        SRAM that is left over gives loads more slots, so that they can ride out bursts of traffic.
        """
        slots = [_at(count, i) for count in estimate.slots]
        sizes = [_at(size, i) for size in estimate.slot_bytes]
        used = _at(estimate.sram_bytes, i)
        loads = [
            n for n, buffer in enumerate(self._buffers) if buffer.first_writer.node.reaches_hbm
        ]
        for n in sorted(loads, key=sizes.__getitem__) * _MAX_EXTRA_SLOTS:
            if slots[n] > 1 and used + sizes[n] <= self._sram_bytes:
                slots[n] += 1
                used += sizes[n]
        limiter = max(estimate.busy, key=lambda name: _at(estimate.busy[name], i))
        cycles, work = _at(estimate.cycles, i), _at(estimate.work, i)
        return Prediction(tuple(slots), used, cycles, work, limiter, _at(estimate.busy["hbm"], i))


def _at(values: Sizes, i: int) -> int:
    return int(values[i] if isinstance(values, np.ndarray) and values.ndim else values)


def priced(
    kernel: Kernel,
    target: Target,
    tiles: Sequence[int],
    orders: Sequence[tuple[int, ...]],
    cores: int,
    room: int | None = None,
    cuts: Sequence[Cut] = (),
) -> Schedule:
    """The schedule with these tiles and the best of these orders, on at most so many cores."""
    check_choices(kernel, target, tiles, orders, cores)
    pricer = Pricer(kernel, target, kernel.looped_axes(tiles), room)
    column = np.array(tiles, float).reshape(len(tiles), 1)
    sharing: int | Cutting = 1 if kernel.needs_one_core else cores
    if cuts:
        check_cuts(kernel, target, orders, cores, cuts)
        counts = [*map(ceil_div, kernel.extents, column)]
        sharing = Cutting(tuple(cut.axes for cut in cuts), counts, [cut.ways for cut in cuts])
    for schedule, _ in pricer.ranked(column, sharing, orders):
        return schedule
    needed = min(
        _at(estimate.sram_bytes, 0) for estimate in pricer.estimates(column, sharing, orders)
    )
    if needed > target.sram.bytes:
        raise ScheduleError(
            f"its tiles need {needed} bytes of SRAM, and a core of {target.name} has "
            f"{target.sram.bytes}"
        )
    if room is not None and needed > room:
        raise ScheduleError(f"its tiles need {needed} bytes of SRAM, and its room is {room}")
    raise ScheduleError(
        f"no instruction can walk its tiles: at most {MAX_RANK} axes may be longer than 1, and "
        "each operand of a product needs a unit stride"
    )
