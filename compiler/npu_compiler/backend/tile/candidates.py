"""The tile sizes and loop orders that are worth pricing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import LOAD, MATMUL, NO_AXES, Kernel, Node, free_axes
from npu_compiler.backend.dialect.partition import Split
from npu_compiler.backend.rounding import divide_up, round_up
from npu_visa.target import Target

Choices = tuple[tuple[int, ...], ...]

# A sliver fills less than this part of the array's side.
_SLIVER = 4


class Limits(NamedTuple):
    """What a kernel's neighbours ask of its schedule."""

    room: int | None = None
    split: Split | None = None


NO_LIMITS = Limits()


@dataclass(frozen=True, slots=True)
class Family:
    """Axes that every node treats alike. They are tiled as one axis: the outermost is cut first."""

    axes: tuple[int, ...]
    is_outer: bool
    # Some ways to tile them, from the largest tile to the smallest.
    choices: Choices
    # The positions of the choices that are tried first.
    likely: tuple[int, ...]
    # How many of the kernel's loads vary along them.
    loads: int


def families_of(
    kernel: Kernel, target: Target, allow_slivers: bool, split: Split | None = None
) -> list[Family]:
    """Group the kernel's axes into families, each with the tile sizes to try.

    A sliver is a tile that fills little of the array. Those are the last resort when SRAM is short.
    """
    nodes = kernel.nodes()
    free = free_axes(nodes)
    outer = kernel.outer_axes(free)
    folded = NO_AXES.union(*(node.folded for node in nodes))
    cores = 1 if split else target.cores
    # A burst holds this many elements of the usual 16 bits.
    matrix, burst = target.matrix, divide_up(target.hbm.burst_bytes, 2)
    sides = _product_sides(free)
    families = []
    for axes in _alike_axes(kernel, free, split):
        axis, extents = axes[0], tuple([kernel.extents[axis] for axis in axes])
        if split and axis == split.axis:
            extents = (split.chunk,)
        ample = 1
        if axis in kernel.serial:
            choices: Choices = ((1,) * len(axes),)
        elif axis in outer and axis in folded:
            choices = (extents,)  # Its reduction must be complete before any of it is stored.
        elif shares := [kernel.size(side.difference(axes)) for side in sides if axis in side]:
            granules = [divide_up(side, max(shares)) for side in (matrix.rows, matrix.columns)]
            ample = 1 if allow_slivers else min(granules)
            choices = _choices(extents, (*granules, burst), ample // _SLIVER, cores)
        else:
            choices = _choices(extents, (2 * burst,), 1, cores)
        if split and axis == split.axis:
            choices = tuple([c for c in choices if split.admits(c[0], kernel.extents[axis])])
        loads = sum(node.op == LOAD and axis in free[node] for node in nodes)
        likely = _likely(choices, ample, cores if axis in outer else 1)
        families.append(Family(tuple(axes), axis in outer, choices, likely, loads))
    return families


def _alike_axes(kernel: Kernel, free: Mapping[Node, Axes], split: Split | None) -> list[list[int]]:
    """Group the axes that the same nodes vary along, and that the same nodes fold."""
    roles = list({*free.values(), *(node.folded for node in free), kernel.serial})
    if split and split.axis is not None:
        roles.append(frozenset([split.axis]))
    alike: dict[tuple[bool, ...], list[int]] = {}
    for axis in range(len(kernel.extents)):
        alike.setdefault(tuple([axis in role for role in roles]), []).append(axis)
    return [*alike.values()]


def _product_sides(free: Mapping[Node, Axes]) -> list[Axes]:
    """The m, n and k of each product. Each should fill the array, all its axes taken together."""
    sides: list[Axes] = []
    for node in free:
        if node.op == MATMUL:
            left, right = (free[arg] for arg in node.args)
            sides += [left - right, right - left, node.folded]
    return sides


@lru_cache(maxsize=4096)
def _choices(
    extents: tuple[int, ...], granules: tuple[int, ...], least: int, cores: int
) -> Choices:
    choices = {extents}
    for position, extent in enumerate(extents):
        inner = math.prod(extents[position + 1 :])
        for size in _sizes(extent, granules if inner == 1 else (1,), cores):
            if size * inner >= least:
                choices.add((1,) * position + (size,) + extents[position + 1 :])
    return tuple(sorted(choices, reverse=True))


def _sizes(extent: int, granules: tuple[int, ...], cores: int) -> set[int]:
    """Round sizes, and sizes that cut the axis evenly into a round number of tiles."""
    powers = [1 << exponent for exponent in range(extent.bit_length())]
    sizes = {*powers, *(count * granule for count in (1, 2, 3) for granule in granules)}
    for count in {factor * power for factor in (1, 3, 7, cores) for power in powers}:
        even = divide_up(extent, count)
        sizes.update(round_up(even, granule) for granule in granules if even >= granule)
        if extent % count == 0 or count <= cores:
            sizes.add(even)
    return {size for size in sizes if size < extent}


@lru_cache(maxsize=4096)
def _likely(choices: Choices, least: int, cores: int) -> tuple[int, ...]:
    """The whole, a core's share, and the roundest tile of each magnitude from `least` up."""
    whole, kept = choices[0], {0}
    by_magnitude: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for position, tiles in enumerate(choices):
        size, counts = math.prod(tiles), math.prod(map(divide_up, whole, tiles))
        if size >= least:
            roundness = size & -size
            by_magnitude[size.bit_length()].append((-roundness, counts * size, position))
            if counts == cores:
                kept.add(position)
    kept.update(min(each)[2] for each in by_magnitude.values())
    return tuple(sorted(kept if len(kept) > 1 else range(len(choices))))


def loop_orders(families: list[Family], split: Split | None = None) -> list[tuple[int, ...]]:
    """The orders of the outer loop's axes that are worth pricing.

    A load is reused while only axes that it lacks move, so each family that some load lacks takes a
    turn as the innermost.
    """
    outer = sorted((family for family in families if family.is_outer), key=lambda f: -f.loads)
    most = max((family.loads for family in outer), default=0)
    movable = [family for family in outer if len(family.choices) > 1]
    lacking = [f for f in movable if f.loads < most or len(movable) == 2] or movable
    orders = [[*(f for f in outer if f is not last), last] for last in lacking[::-1][:3]]
    axes = [[axis for f in order for axis in f.axes] for order in orders or [outer]]
    first = split.axis if split else None
    return [*dict.fromkeys(tuple(sorted(each, key=lambda axis: axis != first)) for each in axes)]
