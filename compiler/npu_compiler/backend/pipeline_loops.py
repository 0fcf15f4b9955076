"""Software pipelining: rotate buffers through their slots, and run stages a trip apart.

    for %i in 0 .. n:                       for %i in 0 .. n + 1:
        stage 0:  advance %t                    if %i != n:  rotate %slot, %t
                  load %t            →                       load %t + %slot
        stage 1:  use %t                        if %i != 0:  use %t + %last
                                                %last = %slot

One engine then fills a slot while another drains the last, as the scoreboard finds them apart.
Without this pass the program gives the same values, more slowly.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from npu_compiler.backend.allocation.timeline import rooms_of_sections
from npu_compiler.backend.dialect.folding import known_result
from npu_compiler.backend.dialect.graph import Arithmetic, Case, Graph, While, own_target
from npu_compiler.backend.dialect.op import Block, Op, all_ops
from npu_compiler.backend.dialect.scheduled import (
    Advance,
    Allocate,
    For,
    If,
    MemRef,
    Rotate,
    Section,
    TileOp,
    all_sections,
    replace_registers,
    stages_of,
)
from npu_compiler.backend.dialect.values import Register, Variable
from npu_compiler.job import Job

_TRANSFERS = "load", "loadpad", "store"
# The scoreboard holds about this many trips of a small loop.
_TRIP_SLOTS = 4
# At most so many buffers rotate from trip to trip, since each holds a register all the while.
_MAX_TRIP_BUFFERS = 12


def pipeline_loops(graph: Graph, job: Job) -> None:
    rooms = rooms_of_sections(graph.main, own_target(graph, job.target).sram.bytes)
    slots: dict[Any, Variable] = {}
    _pipeline_trips(graph.main, rooms, slots)
    _pipeline(graph.main, slots)


def _pipeline_trips(block: Block, rooms: Mapping[Op, int], slots: dict[Any, Variable]) -> None:
    """Where a section of a `while` makes a transfer just once, let it rotate from trip to trip."""
    ops: list[Op] = []
    for op in block.ops:
        if isinstance(op, While | Case):
            for inner in op.regions():
                _pipeline_trips(inner, rooms, slots)
        body = op.body if isinstance(op, While) else Block()
        sections = [*all_sections(body)]
        own = [(s, each) for s in sections if s in body.ops for each in _transferred_once(s)]
        extra = sum(allocation.pitch for _, allocation in own) * (_TRIP_SLOTS - 1)
        needed = extra + sum(section.footprint for section in sections)
        if 0 < len(own) <= _MAX_TRIP_BUFFERS and needed <= min(rooms[s] for s in sections):
            for section, allocation in own:
                allocation.slots, slots[allocation.buffer] = _TRIP_SLOTS, Variable()
                ops.append(Arithmetic("mov", slots[allocation.buffer], (0,), op.source))
                after = section.body.ops.index(allocation) + 1
                section.body.ops.insert(after, Advance(allocation.buffer, allocation.source))
        ops.append(op)
    block.ops = ops


def _transferred_once(section: Section) -> list[Allocate]:
    ops = section.body.ops
    transfers = (op for op in ops if isinstance(op, TileOp) and op.plain in _TRANSFERS)
    moved = {arg.memory for op in transfers for arg in op.args if isinstance(arg, MemRef)}
    return [op for op in ops if isinstance(op, Allocate) and op.slots == 1 and op.buffer in moved]


def _pipeline(block: Block, slots: dict[Any, Variable]) -> None:
    """Turn each `advance` into a `rotate`, and skew each loop that has stages.

    `slots` has the variable that holds the offset in use, for each buffer that rotates.
    """
    ops: list[Op] = []
    # Instructions that follow one another share the sums of a slot and a shift.
    sums: dict[tuple[Register, Register], Register] = {}
    for op in block.ops:
        for inner in op.regions():
            _pipeline(inner, slots)
        if not isinstance(op, TileOp):
            sums.clear()
        match op:
            case TileOp():
                op.args = tuple([_in_slot(arg, slots, sums, ops, op) for arg in op.args])
            case Allocate() if op.slots > 1 and op.buffer.bytes and op.buffer not in slots:
                slots[op.buffer] = Variable()
                ops.append(Arithmetic("mov", slots[op.buffer], (0,), op.source))
            case Advance():
                if op.buffer in slots:
                    ops.append(Rotate(slots[op.buffer], op.buffer, op.source, op.condition))
                continue
            case For():
                ops += _skew(op)
        ops.append(op)
    block.ops = ops


def _in_slot(
    arg: Any, slots: Mapping[Any, Variable], sums: dict[Any, Register], ops: list[Op], user: Op
) -> Any:
    """The argument, moved to its buffer's present slot. Any arithmetic for that joins `ops`."""
    if not isinstance(arg, MemRef) or arg.memory not in slots:
        return arg
    shift: Register = slots[arg.memory]
    if arg.shift:
        if (terms := (shift, arg.shift)) not in sums:
            sums[terms] = Register()
            ops.append(Arithmetic("add", sums[terms], terms, user.source))
        shift = sums[terms]
    return MemRef(arg.dtype, arg.memory, shift, arg.offset, arg.extents, arg.strides)


def _skew(loop: For) -> list[Op]:
    """Run the loop's stage 1 a trip behind its stage 0, and give the ops that must precede it.

    The loop takes one more trip. Stage 1 sits out the first, and stage 0 the last.
    """
    if not (stages := stages_of(loop)):
        return []
    prologue: list[Op] = []

    def variable() -> Variable:
        prologue.append(Arithmetic("mov", new := Variable(), (0,), loop.source))
        return new

    # Each part goes behind a guard of its own, so what passes between them needs a variable.
    crossing = {register: variable() for register in _crossing([part for _, part in stages])}
    stages.sort(key=lambda entry: entry[0].order)
    written: dict[Any, None] = {}
    delayed: dict[Any, Variable] = {}
    loop.body.ops = []
    for stage, part in stages:
        replace_registers(part, crossing)
        if stage.number == 0:
            written |= dict.fromkeys(value for op in all_ops(part) for value in op.results())
            loop.body.ops.append(If("ne", loop.counter, loop.end, part, None))
            continue
        # What stage 0 has already moved on from is read as the last trip left it.
        read = {value for op in all_ops(part) for value in op.operands()}
        stale = [value for value in written if isinstance(value, Variable) and value in read]
        delayed |= {value: variable() for value in stale if value not in delayed}
        replace_registers(part, {**delayed, loop.counter: (previous := Register())})
        part.ops.insert(0, Arithmetic("sub", previous, (loop.counter, 1), None))
        loop.body.ops.append(If("ne", loop.counter, loop.first, part, None))
    loop.body.ops += [Arithmetic("mov", copy, (value,), None) for value, copy in delayed.items()]

    if (end := known_result("add", (loop.end, 1))) is None:
        prologue.append(Arithmetic("add", end := Register(), (loop.end, 1), loop.source))
    loop.end = end
    return prologue


def _crossing(parts: list[Block]) -> list[Register]:
    """The registers that one part computes and another reads."""
    captured = {value for part in parts[1:] for value in part.captures()}
    results = (value for part in parts for op in part.ops for value in op.results())
    return [value for value in results if type(value) is Register and value in captured]
