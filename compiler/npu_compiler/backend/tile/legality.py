"""Check a schedule that a user pinned or edited. The search itself makes only legal ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_compiler.backend.dialect.kernel import Kernel, free_axes
from npu_compiler.backend.dialect.schedule import Cut
from npu_compiler.backend.tile.cuts import may_be_cut
from npu_visa.target import Target


class ScheduleError(ValueError):
    """Why a kernel cannot run as someone has scheduled it."""


def check_choices(
    kernel: Kernel,
    target: Target,
    tiles: Sequence[int],
    orders: Sequence[tuple[int, ...]],
    cores: int,
) -> None:
    extents, free = kernel.extents, free_axes(kernel.nodes())
    outer = kernel.outer_axes(free)
    if len(tiles) != len(extents) or any(not 1 <= t <= n for t, n in zip(tiles, extents)):
        raise ScheduleError(f"it needs a tile from 1 up to each of its extents, {extents}")
    if any(sorted(order) != sorted(outer) for order in orders):
        raise ScheduleError(f"its order must name each of the axes {sorted(outer)} once")
    if both := outer & kernel.looped_axes(tiles):
        raise ScheduleError(
            f"axis {min(both)} is both reduced and stored, so its tile must be whole"
        )
    if (axis := min((a for a in kernel.serial if tiles[a] > 1), default=None)) is not None:
        raise ScheduleError(f"the steps along axis {axis} depend on each other, so its tile is 1")
    if not 1 <= cores <= target.cores:
        raise ScheduleError(f"it can use 1 to {target.cores} cores of {target.name}, not {cores}")


def check_cuts(
    kernel: Kernel,
    target: Target,
    orders: Sequence[tuple[int, ...]],
    cores: int,
    cuts: Sequence[Cut],
) -> None:
    if not may_be_cut(kernel, target):
        raise ScheduleError(
            "it can have no cuts: those need a network, and cores that keep in step"
        )
    axes = [axis for cut in cuts for axis in cut.axes]
    if len(cuts) > 2 or len(set(axes)) < len(axes) or math.prod(c.ways for c in cuts) != cores:
        raise ScheduleError("it takes at most two cuts, of other axes, whose ways make its cores")
    for order in orders:
        for each, _ in cuts:
            if not each or all(order[i : i + len(each)] != each for i in range(len(order))):
                raise ScheduleError(f"the axes {list(each)} of a cut must be a run of its order")
