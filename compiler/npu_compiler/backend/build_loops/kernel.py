"""The loops of a tiled kernel.

A loop counts through its tiles with one counter, and each core takes a contiguous range of the
outer loop's, or a range along each cut. There are no waits: the scoreboard orders the instructions
that share a buffer.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from npu_compiler.backend.build_loops.builder import CodeBuilder, section_of
from npu_compiler.backend.build_loops.steps import MulticastGroup, Position, StepLowering
from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.explain import explain, name_of
from npu_compiler.backend.dialect.kernel import STORE, Kernel
from npu_compiler.backend.dialect.partition import partition_of, split_of
from npu_compiler.backend.dialect.schedule import Cut, Schedule
from npu_compiler.backend.dialect.scheduled import Stage
from npu_compiler.backend.dialect.values import Integer, Partition, Tensor
from npu_compiler.backend.nest import build_nest
from npu_compiler.backend.nest.bands import Band, bands_of, trim_of, uneven_axes
from npu_compiler.backend.nest.loops import Item, Loop, Step
from npu_compiler.backend.rounding import divide_up


def lower_kernel(code: CodeBuilder, kernel: Kernel, part: Integer = 0, parts: int = 1) -> None:
    """Write out a kernel. If it runs in `parts` slices, each core does its slice number `part`."""
    schedule = kernel.schedule
    assert schedule is not None
    section = section_of(kernel, name_of(kernel), schedule.cores, explain(kernel))
    section.partitions = _partitions(kernel)
    with code.section(section):
        _KernelLowering(code, kernel, schedule).share(schedule.cores, part, parts)


def _partitions(kernel: Kernel) -> dict[Tensor, Partition]:
    """The tensors in HBM of which each core touches only its own part."""
    split, found = split_of(kernel), defaultdict(set)
    if split is None or split.cores == 1:
        return {}
    for node in kernel.nodes():
        if node.reaches_hbm and not node.dtype.is_packed:
            found[node.tensor].add(partition_of(node, kernel.extents, split))
    agreed = {tensor: each.pop() for tensor, each in found.items() if len(each) == 1}
    return {tensor: each for tensor, each in agreed.items() if each and each.is_exclusive}


class _Walk(NamedTuple):
    """A digit of a loop's counter: the tiles along an axis, or one core's range along a cut."""

    axes: tuple[int, ...]
    trips: int
    cut: Cut | None = None


class _KernelLowering:
    def __init__(self, code: CodeBuilder, kernel: Kernel, schedule: Schedule) -> None:
        self._code, self._extents, self._tiles = code, kernel.extents, schedule.tiles
        self._counts = list(map(divide_up, kernel.extents, schedule.tiles))
        self._order = [axis for axis in schedule.order if self._counts[axis] > 1]
        self._cuts = schedule.cuts
        # Where this core stands along each.
        self._coordinates: dict[Cut, Integer] = {}
        self._nest = build_nest(kernel, kernel.looped_axes(schedule.tiles))
        self._trim = trim_of(self._nest)
        self._uneven: set[int] = set()
        self._steps = StepLowering(code, self._nest, kernel.extents, schedule)

    def share(self, cores: int, part: Integer, parts: int) -> None:
        """Write the outer loop, over this core's share of the tiles."""
        code, total = self._code, math.prod(self._counts[axis] for axis in self._order)
        start = Position([0] * len(self._tiles), list(self._extents))
        if self._cuts:
            self._share_by_cuts(start)
            return
        core, cores = code.sum(0, [(code.core, parts), (part, 1)]), cores * parts
        walks = self._walks(self._order)
        # A core that makes whole sweeps of an axis has its fair share of it, in any order.
        self._uneven = {
            axis
            for position, axis in enumerate(self._order)
            if axis in uneven_axes(self._nest)
            and total % (cores * math.prod(self._counts[a] for a in self._order[position:]))
        }
        if cores == 1:
            self._loop(self._nest, walks, 0, total, start)
        elif cores == total:
            self._iteration(self._nest.items, walks, core, core, start)
        else:
            self._loop(self._nest, walks, *code.even_range(total, core, cores), start)

    def _share_by_cuts(self, start: Position) -> None:
        compute, (major, *minor) = self._code.compute, self._cuts
        core = self._coordinates[major] = self._code.core
        for cut in minor:
            self._coordinates = {
                major: compute("div", core, cut.ways),
                cut: compute("rem", core, cut.ways),
            }
        walks = self._walks(self._order)
        if (trips := math.prod(walk.trips for walk in walks)) == 1:
            self._iteration(self._nest.items, walks, 0, 0, start)
        else:
            self._loop(self._nest, walks, 0, trips, start)

    def _walks(self, axes: Sequence[int]) -> list[_Walk]:
        walks: list[_Walk] = []
        for axis in axes:
            if (cut := next((cut for cut in self._cuts if axis in cut.axes), None)) is None:
                walks.append(_Walk((axis,), self._counts[axis]))
            elif not walks or walks[-1].cut != cut:
                own = tuple([each for each in cut.axes if self._counts[each] > 1])
                walks.append(_Walk(own, divide_up(self._total(cut), cut.ways), cut))
        return walks

    def _total(self, cut: Cut) -> int:
        return math.prod(self._counts[axis] for axis in cut.axes)

    def _loop(
        self, loop: Loop, order: Sequence[_Walk], first: Integer, end: Integer, outside: Position
    ) -> None:
        code = self._code
        if not order:
            self._iteration(loop.items, order, 0, 0, outside)
            return
        early, late = ([item for item in loop.items if item.stage == stage] for stage in (0, 1))
        with code.counting(first, end) as counter:
            if not late:
                self._iteration(early, order, counter, first, outside)
                return
            for stage, items in ((Stage(0, order=0), early), (Stage(1, order=1), late)):
                code.append(stage)
                with code.scope():  # Finding its position again is cheaper than being handed it.
                    self._iteration(items, order, counter, first, outside)

    def _iteration(
        self,
        items: Sequence[Item],
        order: Sequence[_Walk],
        counter: Integer,
        first: Integer,
        outside: Position,
    ) -> None:
        code = self._code
        with ExitStack() as guards:
            here = self._position(order, counter, outside, guards)
            for period, group in groupby(items, lambda item: self._period(order, item.varies)):
                # What has not changed since the last iteration is still in SRAM.
                age: Integer = 0
                if period > 1 and counter != first:
                    since_first = code.compute("sub", counter, first)
                    age = code.compute("min", code.compute("rem", counter, period), since_first)
                with code.when(age, "eq", 0):
                    for item in group:
                        self._item(item, counter, first, here)

    def _position(
        self, order: Sequence[_Walk], counter: Integer, outside: Position, guards: ExitStack
    ) -> Position:
        """Find the tile that a loop's counter stands for.

        The last core along a cut may have fewer tiles, so `guards` has it sit out the other trips.
        """
        code = self._code
        here = Position([*outside.indices], [*outside.sizes], groups := [*outside.groups])
        for walk, index in zip(order[::-1], self._digits(counter, [w.trips for w in order])):
            if cut := walk.cut:
                groups.append(self._group(cut, walk.trips, index))
                index = code.sum(0, [(self._coordinates[cut], walk.trips), (index, 1)])
                if self._total(cut) % walk.trips:
                    guards.enter_context(code.when(index, "lt", self._total(cut)))
            digits = self._digits(index, [self._counts[axis] for axis in walk.axes])
            for axis, digit in zip(walk.axes[::-1], digits):
                self._move(here, axis, digit)
        groups.sort(key=lambda group: self._cuts.index(group.cut))
        return here

    def _digits(self, number: Integer, counts: Sequence[int]) -> Iterator[Integer]:
        """The digits of a number whose radices are `counts`, the least significant first."""
        for count in counts[:0:-1]:
            digit = self._code.compute("rem", number, count) if count > 1 else 0
            number = self._code.compute("div", number, count)
            yield digit
        yield number if counts[0] > 1 else 0

    def _move(self, here: Position, axis: int, index: Integer) -> None:
        code, extent, tile = self._code, self._extents[axis], self._tiles[axis]
        if axis in self._uneven:
            index = self._from_both_ends(index, self._counts[axis])
        here.indices[axis], here.sizes[axis] = index, tile
        if extent % tile:
            here.sizes[axis] = code.clip(tile, extent, code.compute("mul", index, tile))

    def _group(self, cut: Cut, share: int, trip: Integer) -> MulticastGroup:
        """The cores that multicast along a cut on this trip.

        The sender is another member in each group, which spreads the load on the links.
        """
        code, total = self._code, self._total(cut)
        other = next((each for each in self._cuts if each != cut), None)
        place = self._coordinates[other] if other else 0
        stride = other.ways if other and cut == self._cuts[0] else 1
        first = place if stride > 1 else code.compute("mul", place, cut.ways)
        sender = code.sum(0, [(first, 1), (code.compute("rem", place, total // share), stride)])
        count: Integer = cut.ways
        if total % share:
            count = code.compute("div", code.compute("sub", total + share - 1, trip), share)
        return MulticastGroup(cut, (sender, first, count, stride))

    def _from_both_ends(self, index: Integer, count: int) -> Integer:
        """0, count - 1, 1, count - 2, ..., so that any core's range has about as much to skip."""
        compute = self._code.compute
        half = compute("div", index, 2)
        return compute("select", compute("and", index, 1), compute("sub", count - 1, half), half)

    def _unskipped(self, loop: Loop, here: Position) -> tuple[Integer, Integer]:
        """The trips of an inner loop that its bands reach. There is at least one."""
        code, axis = self._code, min(loop.axes)
        first: Integer = 0
        last: Integer = self._counts[axis] - 1
        for band in bands_of(loop):
            pitch = band.step * self._tiles[axis]
            high = self._rest_of(band, here, direction=1)
            first = code.compute("max", first, code.compute("div", high, -pitch))
            last = code.compute("min", last, self._last_within(band, here, pitch))
        inner = math.prod(self._counts[other] for other in loop.axes if other != axis)
        first = code.compute("min", first, last)
        return code.sum(0, [(first, inner)]), code.sum(inner, [(last, inner)])

    def _rest_of(self, band: Band, here: Position, direction: int) -> Integer:
        """The band's `rest` at its greatest within the tile, or with -1, at its least."""
        code, terms = self._code, band.rest.terms
        corner = [(here.indices[axis], self._tiles[axis] * scale) for axis, scale in terms]
        far = [(code.compute("sub", here.sizes[a], 1), s) for a, s in terms if s * direction > 0]
        return code.sum(band.rest.offset, [*corner, *far])

    def _last_within(self, band: Band, here: Position, pitch: int) -> Integer:
        compute = self._code.compute
        room = compute("sub", band.size - 1, self._rest_of(band, here, direction=-1))
        return compute("div", compute("max", room, 0), pitch)

    def _as_trimmed(self, step: Step, here: Position) -> Position:
        if self._trim is None or not self._trim.moves_with <= step.free:
            return here
        sizes, axis = [*here.sizes], self._trim.axis
        for band in self._trim.bands:
            end = self._code.compute("add", self._last_within(band, here, band.step), 1)
            sizes[axis] = self._code.compute("min", sizes[axis], end)
        return replace(here, sizes=sizes)

    def _period(self, order: Sequence[_Walk], varies: Axes) -> int:
        """How many trips in a row share one value that varies along these axes."""
        period = 1
        for walk in reversed(order):
            if walk.trips > 1 and not varies.isdisjoint(walk.axes):
                break
            period *= walk.trips
        return period

    def _item(self, item: Item, counter: Integer, first: Integer, here: Position) -> None:
        if isinstance(item, Loop):
            for step in item.accumulators:
                self._steps.advance(step)
            for inner in item.items:
                if isinstance(inner, Step) and inner.initial is not None:
                    self._steps.fill(inner.inputs[-1], inner.initial, here)
            order = self._walks([axis for axis in sorted(item.axes) if self._counts[axis] > 1])
            self._loop(item, order, *self._unskipped(item, here), here)
        elif item.node.op == STORE:
            self._store(item, here)
        elif item.accumulates:
            trip = self._code.compute("sub", counter, first)
            self._steps.issue(item, self._as_trimmed(item, here), accumulate=trip)
        else:
            self._steps.advance(item)
            self._steps.issue(item, self._as_trimmed(item, here))

    def _store(self, step: Step, here: Position) -> None:
        """A store that lacks an axis is made by the first tile along it, so by one core only."""
        lacking = [(here.indices[axis], 1) for axis in self._order if axis not in step.free]
        with self._code.when(self._code.sum(0, lacking), "eq", 0):
            self._steps.issue(step, here)
