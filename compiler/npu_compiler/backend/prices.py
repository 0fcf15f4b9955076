"""The prices of two ways to do the same work, each as some kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile

from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.rough_cost import RoughCost
from npu_compiler.backend.tile.search import schedule_of
from npu_visa.target import Target

# A merge often repeats work on every core. It must save this share of that work in cycles.
_MERGE_WORK_WEIGHT = 0.15


def prices_of(
    first: Sequence[Kernel], second: Sequence[Kernel], target: Target, may_be_rough: bool = True
) -> tuple[float, float]:
    """The price of each of two lists of canonical kernels, by the same model.

    If they all fit SRAM, tiling decides little, and the rough model will do.
    """
    kernels = [*first, *second]
    costs = (RoughCost(kernel, target) for kernel in kernels if may_be_rough)
    if len(rough := [*takewhile(RoughCost.fits, costs)]) == len(kernels):
        prices = [cost.cycles() for cost in rough]
    else:
        schedules = (schedule_of(kernel, target) for kernel in kernels)
        prices = [
            each.predicted.price(_MERGE_WORK_WEIGHT) if each else math.inf for each in schedules
        ]
    return sum(prices[: len(first)]), sum(prices[len(first) :])
