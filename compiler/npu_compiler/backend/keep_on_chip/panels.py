"""Run a kernel a panel at a time, where an operand that it reads again and again is too large.

%y = kernel [m, n, k] %a, %b           %b0 = preload %b[:, :p];  %y0 = kernel [m, p, k] %a, %b0
                             →         %y = while %i:
                                           %bi = preload %b[:, p * %i :][:, :p]
                                           kernel [m, p, k] %a, %bi, updates %y
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Arithmetic, While
from npu_compiler.backend.dialect.kernel import Kernel, free_axes
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Register, Tensor
from npu_compiler.backend.keep_on_chip.operands import (
    LoadedRegion,
    operands_of,
    scheduled,
    with_preloads,
)
from npu_compiler.backend.rounding import divide_up, round_up
from npu_compiler.backend.tile.bound import compute_cycles
from npu_visa.program import Space
from npu_visa.target import Target

# Panels are tried if a kernel takes this many times as long as its work and its least traffic.
_WASTEFUL = 1.25
_MAX_OPERANDS = 2


class Candidate(NamedTuple):
    """Ops that could stand for a kernel, and their predicted cycles."""

    ops: list[Op]
    cycles: float
    hbm_cycles: float
    # The bytes of each copy that it holds on the chip while it runs.
    panel_bytes: tuple[int, ...] = ()


def in_panels(kernel: Kernel, space: Space, room: int, target: Target) -> Iterator[Candidate]:
    """Ways to run a scheduled kernel in panels, with `room` bytes of the memory free."""
    if not room or kernel.updates or kernel.needs_one_core or not _is_wasteful(kernel, target):
        return
    reread = _reread(kernel)[:_MAX_OPERANDS]
    for operand in (operand for operand in reread if operand.bytes > room // 2):
        axes = operand.load.access.flat.axes & _divisible_axes(kernel)
        if (axis := max(sorted(axes), key=kernel.extents.__getitem__, default=None)) is None:
            continue
        extent = kernel.extents[axis]
        for share in (room, room // 2, room // 4):
            if size := _panel_size(extent, share * extent // operand.bytes, target):
                yield _Panels(kernel, operand, axis, size, space, room, target).candidate()


def _is_wasteful(kernel: Kernel, target: Target) -> bool:
    assert kernel.schedule is not None
    traffic = sum(operand.cycles(target) for operand in operands_of(kernel))
    least = max(traffic, compute_cycles(kernel, target) / target.cores)
    return kernel.schedule.predicted.cycles > _WASTEFUL * least


def _reread(kernel: Kernel) -> list[LoadedRegion]:
    """The operands that several tiles of the result need, the largest first."""
    free = free_axes(kernel.nodes())
    outer = kernel.outer_axes(free)
    operands = (each for each in operands_of(kernel) if not outer <= each.load.access.axes)
    return sorted(operands, key=lambda operand: -operand.bytes)


def _divisible_axes(kernel: Kernel) -> frozenset[int]:
    """The axes that panels can be cut along. A register can shift an access but not a window."""
    nodes = kernel.nodes()
    windows = (window.position.axes for node in nodes for window in node.access.windows)
    barred = kernel.serial.union(*windows, *(node.folded for node in nodes))
    return frozenset.intersection(*(store.access.axes for store in kernel.stores)) - barred


def _panel_size(extent: int, most: int, target: Target) -> int:
    """The size of even panels that fill the array, or 0. The first panel takes what is left."""
    unit = target.matrix.columns if most >= target.matrix.columns else 1
    most -= most % unit
    if not 2 <= most < extent:
        return 0
    size = round_up(divide_up(extent, divide_up(extent, most)), unit)
    return size if size >= 2 and extent % size != 1 else 0


class _Panels(NamedTuple):
    kernel: Kernel
    operand: LoadedRegion
    axis: int
    size: int
    space: Space
    room: int
    target: Target

    def candidate(self) -> Candidate:
        kernel, source, extent = self.kernel, self.kernel.source, self.kernel.extents[self.axis]
        first_size, trips = (extent - 1) % self.size + 1, (extent - 1) // self.size
        starts, ends = (
            [Tensor(t.dtype, t.shape, space=t.space) for t in kernel.outputs] for _ in range(2)
        )
        counter, more, following = Register(), Register(), Register()
        first = self._piece(first_size, 0, None, dict.fromkeys(starts))
        each = self._piece(self.size, first_size, counter, dict(zip(ends, kernel.outputs)))
        condition = Block([Arithmetic("slt", more, (counter, trips), source)], [more])
        step = Arithmetic("add", following, (counter, 1), source)
        body = Block([*each.ops, step], [following, *ends])
        loop = While([counter, *kernel.outputs], [0, *starts], condition, body, source)
        return Candidate(
            [*first.ops, loop],
            first.cycles + trips * each.cycles,
            first.hbm_cycles + trips * each.hbm_cycles,
            max(first.panel_bytes, each.panel_bytes, key=sum),
        )

    def _piece(
        self, size: int, start: int, counter: Register | None, updates: dict[Tensor, Tensor | None]
    ) -> Candidate:
        piece, target = self.kernel.copy(), self.target
        piece.extents[self.axis], piece.updates = size, updates
        for store, output in zip(piece.stores, updates):
            store.tensor = output
        for node in piece.nodes():
            if step := dict(node.access.flat.terms).get(self.axis):
                flat, _, shifts = node.access
                if counter:
                    shifts += ((counter, step * size),)
                flat = flat._replace(offset=flat.offset + step * start)
                node.access = node.access._replace(flat=flat, shifts=shifts)
        return _best_with(piece, self.operand.position, self.space, self.room, target)


def _best_with(kernel: Kernel, position: int, space: Space, room: int, target: Target) -> Candidate:
    """The kernel with that load preloaded, and the next largest too if that is better."""
    (own,) = (operand for operand in operands_of(kernel) if operand.position == position)
    others = [each for each in _reread(kernel) if each.position != position][:1]
    choices = [[own], *([own, other] for other in others if own.bytes + other.bytes <= room)]
    candidates = []
    for operands in choices:
        reader, preloads = with_preloads(kernel, operands, space)
        if math.isinf(cycles := scheduled(reader, target)):
            return Candidate([], cycles, 0)
        assert reader.schedule is not None
        sending = sum(operand.cycles(target) for operand in operands)
        waiting = sending + target.hbm.latency_cycles + target.barrier_cycles
        candidates.append(
            Candidate(
                [*preloads, reader],
                waiting + cycles,
                sending + reader.schedule.predicted.hbm_cycles,
                tuple([operand.bytes for operand in operands]),
            )
        )
    return min(candidates, key=lambda candidate: candidate.cycles)
