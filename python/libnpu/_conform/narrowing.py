"""Finds the first instruction at which a compiled program goes wrong.

After each instruction that writes a tile, the program is made to store that tile to a log:

    vexp   f32[n]@sram+64, f32[n]@sram
    store  u32[n]@log+at, u32[n]@sram+64
    add    at, at, ...

A `store` is logged by loading back what it wrote. The logs of the driver and of the simulator
then part at the instruction to blame. Where each entry lies comes from a run on the simulator
alone, which sends the host each entry's size.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from libnpu._conform.trial import SIMULATOR, Difference, Trial, contrast
from npu_visa import isa
from npu_visa.dtypes import DTYPES, U8
from npu_visa.program import Buffer, Instruction, Label, Region, Role

_LOG = "conform.log"
_ALIGNMENT = 8
_MEETINGS = "barrier", "arrive"

_Step = tuple[Any, ...]


class _Entry(NamedTuple):
    """Entries sort with causes first: by barriers, and then in a core's order."""

    barriers: int
    position: int
    core: int
    instruction: int
    start: int
    size: int


def first_difference(trial: Trial, address: str) -> Difference | None:
    """None if the logs agree or cannot be made, as when a fault depends on timing."""
    if trial.program.target.chips > 1 or not (entries := _entries(trial)):
        return None
    instructions = trial.program.instructions()
    ends = (e.start + _logged(instructions[e.instruction]).dtype.bytes * e.size for e in entries)
    pitch = _aligned(max(ends))
    logging = _instrumented(trial, pitch, _log)
    got, wanted = logging.run(address), logging.run(SIMULATOR)
    if got.error or wanted.error:
        return None
    for entry in sorted(entries):
        dtype = _logged(instructions[entry.instruction]).dtype
        theirs, ours = (
            np.frombuffer(each.outputs[-1][entry.core], f"u{dtype.bytes}", entry.size, entry.start)
            for each in (got, wanted)
        )
        if (wrong := np.flatnonzero(theirs != ours)).size:
            account = (
                f"on core {entry.core}, {wrong.size:,} of the {entry.size:,} elements that it "
                f"writes differ; at element {wrong[0]} "
                + contrast(dtype, int(theirs[wrong[0]]), int(ours[wrong[0]]))
            )
            return Difference(account, entry.instruction)
    return None


def _entries(trial: Trial) -> list[_Entry]:
    instructions, cores = trial.program.instructions(), trial.program.target.cores

    def announce(number: int, instruction: Instruction) -> Iterator[_Step]:
        """The channel's number is the whole message."""
        if not (instruction.name in _MEETINGS or _writes_a_tile(instruction)):
            return
        yield "mov", "count", 1
        if _writes_a_tile(instruction):
            yield from (("mul", "count", "count", each) for each in _logged(instruction).extents)
        yield "mul", "count", "count", len(instructions) * cores
        yield "add", "count", "count", number * cores
        yield "add", "count", "count", "core"
        yield "send", "count", Region(U8, _LOG, None, 0, (0,), (1,))

    entries, barriers, positions, ends = [], [0] * cores, [0] * cores, [0] * cores
    for channel, _ in _instrumented(trial, 0, announce).run(SIMULATOR).sent:
        rest, core = divmod(channel, cores)
        count, number = divmod(rest, len(instructions))
        if instructions[number].name in _MEETINGS:
            barriers[core], positions[core] = barriers[core] + 1, 0
            continue
        entries.append(_Entry(barriers[core], positions[core], core, number, ends[core], count))
        positions[core] += 1
        ends[core] += _aligned(count * _logged(instructions[number]).dtype.bytes)
    return entries


def _log(number: int, instruction: Instruction) -> Iterator[_Step]:
    if not _writes_a_tile(instruction):
        return
    tile = _logged(instruction)
    if instruction.name == "store":
        yield "load", tile, instruction.arguments[0]
    strides = tuple(f"stride{axis}" for axis in range(len(tile.extents)))
    yield "mov", "count", 1
    for stride, extent in zip(strides[::-1], tile.extents[::-1]):
        yield "mov", stride, "count"
        yield "mul", "count", "count", extent
    bits = DTYPES[f"u{8 * tile.dtype.bytes}"]
    yield "store", Region(bits, _LOG, "at", 0, tile.extents, strides), tile._replace(dtype=bits)
    yield "mul", "count", "count", bits.bytes
    yield "add", "count", "count", _ALIGNMENT - 1
    yield "and", "count", "count", -_ALIGNMENT
    yield "add", "at", "at", "count"


def _instrumented(
    trial: Trial, pitch: int, after: Callable[[int, Instruction], Iterator[_Step]]
) -> Trial:
    """With a last output of `pitch` bytes for each core, and more steps after its instructions."""
    program, kernels, number = trial.program, [], 0
    body: list[Instruction | Label] = [
        Instruction("coreid", ("core",)),
        Instruction("mul", ("at", "core", pitch)),
    ]
    for kernel in program.kernels:
        for item in kernel.body:
            body.append(item)
            if isinstance(item, Instruction):
                body += (Instruction(step[0], step[1:]) for step in after(number, item))
                number += 1
        kernels.append(dataclasses.replace(kernel, body=body))
        body = []
    log = Buffer(_LOG, Role.OUTPUT, U8, (program.target.cores, pitch))
    buffers = [*program.buffers, log]
    return Trial(dataclasses.replace(program, buffers=buffers, kernels=kernels), trial.inputs)


def _writes_a_tile(instruction: Instruction) -> bool:
    operands = isa.INSTRUCTIONS[instruction.name].operands
    is_written = any(each.written and each.form is isa.Form.SRAM for each in operands)
    return is_written or instruction.name == "store"


def _logged(instruction: Instruction) -> Region:
    region = instruction.arguments[1 if instruction.name == "store" else 0]
    assert isinstance(region, Region)
    return region


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
