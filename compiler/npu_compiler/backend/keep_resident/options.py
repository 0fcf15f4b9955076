"""The ways to split a kernel among cores, each with a rough price."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import (
    Kernel,
    Node,
)
from npu_compiler.backend.dialect.partition import (
    ONE_CORE,
    Split,
    partition_of,
    split_of,
)
from npu_compiler.backend.dialect.values import Partition
from npu_compiler.backend.rough_cost import RoughCost, core_counts
from npu_compiler.backend.rounding import divide_up
from npu_visa.target import Target


class Factoring(NamedTuple):
    """Makes two axes of one, so that cores can split the inner: each gate of an LSTM, say."""

    axis: int
    inner: int

    def apply(self, kernel: Kernel) -> Kernel:
        axis, inner = self
        kernel = kernel.copy()
        images = {later: Affine.axis(later + 1) for later in range(axis + 1, len(kernel.extents))}
        kernel.substitute({axis: Affine(0, ((axis, inner), (axis + 1, 1))), **images})
        kernel.extents[axis : axis + 1] = kernel.extents[axis] // inner, inner
        return kernel


class Option(NamedTuple):
    """One way to split a kernel, with its rough cycles."""

    # None for a kernel's own schedule, if that follows no one axis.
    split: Split | None
    compute: float
    # For each load and store: its cycles if it goes to HBM, and how it divides its tensor.
    traffic: tuple[float, ...]
    partitions: tuple[Partition | None, ...]
    factoring: Factoring | None = None


def options_of(kernel: Kernel, target: Target) -> list[Option]:
    """The ways to split the kernel. The first is that of its own schedule."""
    assert kernel.schedule is not None
    own, cost = split_of(kernel), RoughCost(kernel, target)
    pairs = itertools.product(core_counts(target.cores), kernel.schedule.order)
    splits = dict.fromkeys([ONE_CORE, *(_split(kernel, axis, cores) for cores, axis in pairs)])
    return [
        _option(kernel, cost, _own_shares(kernel), kernel.schedule.cores, own),
        *(_option_for(kernel, cost, split) for split in splits if split and split != own),
    ]


def factoring_for(kernel: Kernel, node: Node, period: int) -> Factoring | None:
    """A factoring that would let the kernel divide this node's tensor with that period."""
    assert kernel.schedule is not None
    for axis, step in node.access.flat.terms:
        inner, rest = divmod(period, step)
        is_factor = (
            not rest and 1 < inner < kernel.extents[axis] and not kernel.extents[axis] % inner
        )
        if is_factor and axis in kernel.schedule.order:
            return Factoring(axis, inner)
    return None


def factored_options(kernel: Kernel, factoring: Factoring, target: Target) -> list[Option]:
    kernel, axis = factoring.apply(kernel), factoring.axis + 1
    splits = dict.fromkeys(_split(kernel, axis, cores) for cores in core_counts(target.cores))
    cost = RoughCost(kernel, target)
    return [_option_for(kernel, cost, s)._replace(factoring=factoring) for s in splits if s]


def _split(kernel: Kernel, axis: int, cores: int) -> Split | None:
    extent = kernel.extents[axis]
    chunk = divide_up(extent, cores)
    is_whole = any(
        node.folded and axis in node.folded | node.access.axes for node in kernel.nodes()
    )
    if is_whole or chunk == extent or axis in kernel.serial or kernel.needs_one_core:
        return None
    return Split(divide_up(extent, chunk), axis, chunk)


def _option_for(kernel: Kernel, cost: RoughCost, split: Split) -> Option:
    shares = [split.chunk if axis == split.axis else n for axis, n in enumerate(kernel.extents)]
    return _option(kernel, cost, shares, split.cores, split)


def _own_shares(kernel: Kernel) -> list[int]:
    """About how much of each axis a core's range of tiles spans."""
    assert kernel.schedule is not None
    shares = [*kernel.extents]
    for axes, ways in kernel.schedule.cuts or [(kernel.schedule.order, kernel.schedule.cores)]:
        for axis in axes:
            tile = kernel.schedule.tiles[axis]
            parts = min(count := divide_up(shares[axis], tile), ways)
            shares[axis] = min(divide_up(count, parts) * tile, shares[axis])
            ways = divide_up(ways, parts)
    return shares


def _option(
    kernel: Kernel, cost: RoughCost, shares: Sequence[int], cores: int, split: Split | None
) -> Option:
    partitions = [partition_of(node, kernel.extents, split) for node in cost.transfers]
    return Option(split, cost.compute(shares), (*cost.traffic(shares, cores),), (*partitions,))
