"""The instructions for each scheduled op."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from npu_compiler.backend.dialect.explain import cannot_compile
from npu_compiler.backend.dialect.graph import Arithmetic, Case, Placement, VisaCall, While
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.scheduled import (
    Allocate,
    Arrive,
    Await,
    Barrier,
    Broadcast,
    For,
    If,
    MemRef,
    Rotate,
    Section,
    TileOp,
)
from npu_compiler.backend.dialect.values import Register, SramBuffer, Tensor
from npu_compiler.backend.emit.listing import spliced
from npu_visa import registers
from npu_visa.errors import ProgramError
from npu_visa.isa import REGISTER_COUNT
from npu_visa.program import SRAM, Instruction, Kernel, Label, Region, Source, Splat, Tile
from npu_visa.target import Target

# The branch that skips a guard's body.
_UNLESS = {"eq": "bne", "ne": "beq", "lt": "bge", "ge": "blt"}


class Emitter:
    """Collects the program's kernels. Instructions outside any section join the one before."""

    def __init__(self, target: Target, placements: Mapping[Tensor, Placement]) -> None:
        self.kernels: list[Kernel] = []
        self._target, self._placements = target, placements
        self._allocations: dict[SramBuffer, Allocate] = {}
        # A cycle through `self` would leave the whole program for the collector to find.
        self._numbers = numbers = itertools.count()
        self._names: dict[Register, str] = defaultdict(lambda: f"v{next(numbers)}")
        # An op that has none goes with the op before it.
        self._source: Source | None = None
        self._is_in_section = False
        self._sram_end = 0

    def block(self, block: Block) -> None:
        for op in block.ops:
            self._source = op.source or self._source
            match op:
                case Arithmetic():
                    self._emit(op.instruction, op.result, *op.args)
                case TileOp():
                    self._emit(op.instruction, *op.args)
                case Allocate():
                    self._allocations[op.buffer] = op
                case Rotate():
                    self._rotate(op)
                case Section():
                    self._section(op)
                case If():
                    skip = self._fresh("skip")
                    self._emit(_UNLESS[op.predicate], op.lhs, op.rhs, skip)
                    self.block(op.body)
                    self._label(skip)
                case For():
                    self._for(op)
                case Barrier() | Arrive() | Await():
                    self._emit(type(op).__name__.lower())
                case While():
                    self._while(op)
                case Case():
                    self._case(op)
                case VisaCall():
                    self.kernels += spliced(op, self._target, self._placements, self._fresh)

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def _emit(self, name: str, *args: Any) -> None:
        if not self.kernels:
            self.kernels.append(Kernel("scalar"))
        arguments = tuple(map(self._argument, args))
        self.kernels[-1].body.append(Instruction(name, arguments, self._source))

    def _label(self, name: str) -> None:
        self.kernels[-1].body.append(Label(name))

    def _argument(self, arg: Any) -> Any:
        if isinstance(arg, Register):
            return self._names[arg]
        if isinstance(arg, MemRef):
            dtype, memory, shift, offset, extents, strides = arg
            if isinstance(memory, Tensor):
                place, start, _ = self._placements[memory]
                start = dtype.hbm_offset(start)
            else:
                allocation = self._allocations[memory]
                place, start = SRAM, allocation.address or 0
                self._sram_end = max(self._sram_end, allocation.addresses.stop)
            register, axes = self._names[shift] if shift else None, self._list(extents)
            return Region(dtype, place, register, start + offset, axes, self._list(strides))
        if isinstance(arg, Broadcast):
            return Splat(arg.dtype, self._argument(arg.bits))
        return self._list(arg) if isinstance(arg, tuple) else arg

    def _list(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([self._names[v] if isinstance(v, Register) else v for v in values])

    def _section(self, op: Section) -> None:
        self.kernels.append(kernel := Kernel(op.name, note=op.note))
        self._is_in_section, self._sram_end, named = True, 0, len(self._names)
        idle = self._fresh("idle")
        if op.core:
            self._emit("coreid", op.core)
        if op.cores < self._target.cores:
            self._emit("bge", op.core, op.cores, idle)
        self.block(op.body)
        if op.cores < self._target.cores:
            self._label(idle)
        self._names.update(zip(op.outputs, map(self._argument, op.body.yields)))
        self._is_in_section = False
        if self._sram_end:
            kernel.tiles.append(Tile(SRAM, self._sram_end))
        if len(self._names) - named > REGISTER_COUNT:
            _check_registers(op, kernel)

    def _rotate(self, op: Rotate) -> None:
        """Move on a slot with no branch, so that a timing-only run need not know the condition."""
        allocation = self._allocations[op.buffer]
        step: Any = allocation.pitch
        if op.condition != 1:
            self._emit("select", step := Register(), op.condition, allocation.pitch, 0)
        if allocation.slots == 2:
            self._emit("xor", op.slot, op.slot, step)
        else:
            self._emit("add", op.slot, op.slot, step)
            self._emit("rem", op.slot, op.slot, allocation.slots * allocation.pitch)

    def _for(self, op: For) -> None:
        self._emit("mov", op.counter, op.first)
        self._label(top := self._fresh("loop"))
        self.block(op.body)
        self._emit("add", op.counter, op.counter, 1)
        self._emit("blt", op.counter, op.end, top)

    def _begin(self, name: str) -> None:
        if not self._is_in_section:
            self.kernels.append(Kernel(name))

    def _while(self, op: While) -> None:
        top, end = self._fresh("while"), self._fresh("done")
        self._begin("while")
        for counter, value in zip(op.carried, op.initial):
            self._emit("mov", counter, value)
        self._label(top)
        self._region(op, op.condition)
        self._emit("beq", op.condition.yields[0], 0, end)
        self._region(op, op.body)
        # All are read before any is written, since one counter may become another.
        counters, staged = {*map(self._argument, op.carried)}, []
        for value in map(self._argument, op.body.yields):
            staged.append(self._fresh("v") if value in counters else value)
            if value in counters:
                self._emit("mov", staged[-1], value)
        for counter, stepped in zip(op.carried, staged):
            self._emit("mov", counter, stepped)
        self._emit("jump", top)
        self._label(end)

    def _case(self, op: Case) -> None:
        self._begin("case")
        *others, last = op.branches
        end = self._fresh("done")
        for number, branch in enumerate(others):
            self._emit("bne", op.index, number, following := self._fresh("else"))
            self._region(op, branch)
            self._emit("jump", end)
            self._label(following)
        self._region(op, last)
        self._label(end)

    def _region(self, op: Op, block: Block) -> None:
        self.block(block)
        self._source = op.source


def _check_registers(section: Section, kernel: Kernel) -> None:
    """Refuse a section that needs too many. The finalizer would, but could not name the op."""
    try:
        registers.allocate([kernel])
    except ProgramError:
        raise cannot_compile(
            section,
            f"it needs more than the {REGISTER_COUNT} registers of a core; give it fewer operands",
        ) from None
