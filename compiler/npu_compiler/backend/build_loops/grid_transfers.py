"""The instructions for a grid's own DMA and semaphores, and for its transfers to the host.

The scoreboard holds whatever uses a tile until its DMA is done, so a core's own semaphores only
count. Those that other chips signal are the links' counters.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.graph import Receive, Send
from npu_compiler.backend.dialect.grid import Grid
from npu_compiler.backend.dialect.grid_ops import (
    FIRST_SHARED_COUNTER,
    RELAY_SLOTS,
    SHARED_SEMAPHORES,
    Count,
    Dma,
    Fetch,
    Put,
    Relay,
    Signal,
    Spill,
    Wait,
)
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.scheduled import Broadcast, MemRef
from npu_compiler.backend.dialect.values import Integer, SramBuffer, Tensor
from npu_compiler.backend.links.topology import Topology
from npu_visa.dtypes import I64, U8

# A memory, and an offset in it.
Place = tuple[SramBuffer | Tensor, int]

# The counter by which chips tell each other that they have come to the kernel.
_ENTERED = FIRST_SHARED_COUNTER + SHARED_SEMAPHORES


class GridTransfers:
    """Lowers a grid's transfers. Making one writes the code that must precede a core's steps."""

    def __init__(self, code: CodeBuilder, grid: Grid) -> None:
        self._code, self._grid = code, grid
        self._tensors = [*grid.inputs, *grid.outputs]
        if grid.semaphores:
            self._semaphores = code.allocate(grid.semaphores * I64.bytes)
            counts = MemRef(I64, self._semaphores, None, 0, (grid.semaphores,), (1,))
            code.issue("vmov", counts, Broadcast(I64, 0))
        if size := grid.relay_bytes:
            self._slots, self._slot_bytes = code.allocate(RELAY_SLOTS * size), size
        if grid.reaches_chips:
            self._meet_other_chips()

    def lower(self, op: Op, place_of: Callable[[Tensor], Place]) -> None:
        code = self._code
        match op:
            case Fetch():
                code.issue("load", *self._ends(op, place_of(op.destination), self._hbm(op.operand)))
            case Spill():
                code.issue("store", *self._ends(op, self._hbm(op.operand), place_of(op.origin)))
            case Relay():
                self._relay(op)
            case Put():
                ends = self._ends(op, self._hbm(op.operand), self._hbm(op.from_operand))
                code.issue("put", *ends, chip := code.value(op.chip), self._link_to(chip))
            case Count():
                address = code.linear(0, [(code.value(op.semaphore), I64.bytes)])
                semaphore = MemRef(I64, self._semaphores, *address)
                total = code.compute("add", code.read(semaphore), change := code.value(op.change))
                if not isinstance(change, int) or change < 0:
                    code.issue("require", total)
                code.issue("st", semaphore, total)
                code.bind(op.result, total)
            case Signal():
                counter, link = self._counter(op.semaphore), self._link_to(code.value(op.behind))
                with code.each(0, code.value(op.count)):
                    code.issue("signal", counter, code.value(op.chip), link)
            case Wait():
                code.issue("wait", self._counter(op.semaphore), code.value(op.count))
            case Send():
                tile, staged = self._staged(op.tensor, place_of(op.tensor))
                code.issue("store", staged, tile)
                code.issue("send", op.channel, staged)
            case Receive():
                tile, staged = self._staged(op.tensor, place_of(op.tensor))
                code.issue("recv", staged, op.channel)
                code.issue("load", tile, staged)

    def _hbm(self, operand: int) -> Place:
        return self._tensors[operand], 0

    def _ends(self, op: Dma, to: Place, origin: Place) -> list[MemRef]:
        code, extents = self._code, tuple(map(self._code.value, op.extents))
        ends = (*to, op.to_start, op.to_strides), (*origin, op.from_start, op.from_strides)
        return [
            MemRef(
                op.dtype,
                memory,
                *code.linear(offset, [(code.value(start), op.dtype.bytes)]),
                extents,
                strides,
            )
            for memory, offset, start, strides in ends
        ]

    def _relay(self, op: Relay) -> None:
        code, compute = self._code, self._code.compute
        to, origin = code.value(op.to_start), code.value(op.from_start)
        turn: Integer = 0
        extents = []
        with ExitStack() as loops:
            for extent, size, to_stride, from_stride in zip(
                map(code.value, op.extents), op.piece, op.to_strides, op.from_strides
            ):
                count = code.divide_up(extent, size)
                index = loops.enter_context(code.each(0, count))
                extents.append(code.clip(size, extent, compute("mul", index, size)))
                to = compute("add", to, compute("mul", index, size * to_stride))
                origin = compute("add", origin, compute("mul", index, size * from_stride))
                turn = compute("add", compute("mul", turn, count), index)
            slot = code.linear(0, [(compute("rem", turn, RELAY_SLOTS), self._slot_bytes)])
            tile = MemRef(op.dtype, self._slots, *slot, tuple(extents), row_major_strides(op.piece))
            piece = replace(op, extents=tuple(extents), to_start=to, from_start=origin)
            stored, loaded = self._ends(piece, self._hbm(op.operand), self._hbm(op.from_operand))
            code.issue("load", tile, loaded)
            code.issue("store", stored, tile)

    def _staged(self, tensor: Tensor, place: Place) -> list[MemRef]:
        assert self._grid.staging is not None
        places = place, (self._grid.outputs[self._grid.staging], 0)
        return [MemRef(U8, memory, None, at, (tensor.sram_bytes,), (1,)) for memory, at in places]

    def _counter(self, semaphore: Integer) -> Integer:
        return self._code.compute("add", self._code.value(semaphore), FIRST_SHARED_COUNTER)

    def _link_to(self, chip: Integer) -> Integer:
        """The first of a shortest route."""
        compute, topology = self._code.compute, Topology.of(self._code.target)
        link: Integer | None = None
        for axis, side in reversed([*enumerate(topology.sides)]):
            if side == 1 or topology.is_switch:
                continue
            stride = math.prod(topology.sides[:axis])
            own, other = (compute("div", each, stride) for each in (compute("chipid"), chip))
            ahead = compute("rem", compute("sub", compute("add", other, topology.chips), own), side)
            along = compute("add", compute("slt", side // 2, ahead), 2 * axis)
            link = along if link is None else compute("select", ahead, along, link)
        return link or 0

    def _meet_other_chips(self) -> None:
        """Until a chip comes to the kernel, other tensors may have the memory that puts write."""
        code, chips = self._code, self._code.target.chips
        with code.each(0, chips) as chip:
            code.issue("signal", _ENTERED, chip, self._link_to(chip))
        code.issue("wait", _ENTERED, chips)
