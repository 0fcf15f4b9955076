"""Every program of the suite, in an order in which each relies on little but those before it."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from libnpu._conform import compiled_cases, compute_cases, scalar_cases, transfer_cases, trap_cases
from libnpu._conform.trial import Trial
from libnpu._conform.writer import Writer
from npu_visa import isa, rules, verifier
from npu_visa.dtypes import U16, DType
from npu_visa.isa import Form, Instr, Unit
from npu_visa.target import Target

# These take only whole bytes. That they refuse the other types is among the traps.
_UNPACKED_ONLY = {"send", "recv", "preload", "put"}
# What the other cases are made of.
_FIRST = "load", "store", "st", "mov", "coreid", "bne"

# Each takes a Writer, the instruction, and the type of each operand that has one.
_WRITERS: dict[str, Callable[..., None]] = {
    "coreid": scalar_cases.own_number,
    "chipid": scalar_cases.own_number,
    "ld": scalar_cases.read,
    "st": scalar_cases.write,
    "halt": scalar_cases.halt,
    "require": scalar_cases.require,
    **dict.fromkeys(("barrier", "arrive", "await"), transfer_cases.meeting),
    **dict.fromkeys(("load", "mload"), transfer_cases.load),
    **dict.fromkeys(("loadpad", "mloadpad"), transfer_cases.padded_load),
    **dict.fromkeys(("gather", "scatter"), transfer_cases.indexed),
    "store": transfer_cases.store,
    "send": transfer_cases.send,
    "recv": transfer_cases.receive,
    "preload": transfer_cases.preload,
    "settle": transfer_cases.settle,
    "put": transfer_cases.put,
    **dict.fromkeys(("signal", "hold", "wait"), transfer_cases.relay),
    "matmul": compute_cases.product,
    "viota": compute_cases.iota,
}


class Case(NamedTuple):
    group: str
    name: str
    make: Callable[[str, Target, np.random.Generator], Trial]

    def trial(self, target: Target, seed: int) -> Trial:
        return self.make(self.name, target, generator(self.name, seed))


def generator(name: str, seed: int) -> np.random.Generator:
    """A case's data does not depend on which others run."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def cases(target: Target) -> Iterator[Case]:
    yield _written("instructions", "store.flat", transfer_cases.first_store)
    for instr in sorted(isa.TABLE, key=_rank):
        if instr.opcode is not None and _has(target, instr):
            yield from _instruction_cases(instr, target)
    yield from _memory_cases(target)
    for kind, traps in ("race", trap_cases.RACES), ("trap", trap_cases.TRAPS):
        for name, trap in traps.items():
            if trap.needs(target):
                yield _written("races and traps", f"{kind}.{name}", trap_cases.write, trap)
    for name, text in compiled_cases.sources(target).items():
        make = functools.partial(compiled_cases.trial, text)
        yield Case("compiled programs", f"program.{name}", make)


def _written(group: str, name: str, write: Callable[..., None], *arguments: Any) -> Case:
    def make(name: str, target: Target, rng: np.random.Generator) -> Trial:
        write(writer := Writer(name, target, rng), *arguments)
        return writer.trial()

    return Case(group, name, make)


def _rank(instr: Instr) -> int:
    return _FIRST.index(instr.name) if instr.name in _FIRST else len(_FIRST)


def _has(target: Target, instr: Instr) -> bool:
    if instr.name == "settle":
        return bool(transfer_cases.near_memories(target))
    return instr.unit is not Unit.LINK or target.chips > 1


def _instruction_cases(instr: Instr, target: Target) -> Iterator[Case]:
    """One for each choice of types that the verifier allows on this target."""
    write = _writer_of(instr)
    typed = rules.typed_operands(instr)
    # Operands that have the instruction's own type are chosen for together.
    keys = [operand.name if operand.types else "" for operand in typed]
    choices = {key: rules.ACCEPTED[each.types or instr.types] for key, each in zip(keys, typed)}
    ordered = (sorted(dtypes, key=lambda dtype: dtype.code) for dtypes in choices.values())
    for choice in itertools.product(*ordered):
        chosen = dict(zip(choices, choice))
        dtypes = [chosen[key] for key in keys]
        if _allows(target, instr, dtypes):
            named = (dtype.name for key, dtype in chosen.items() if len(choices[key]) > 1)
            yield _written("instructions", ".".join([instr.name, *named]), write, instr, *dtypes)


def _allows(target: Target, instr: Instr, dtypes: list[DType]) -> bool:
    if not dtypes:
        return True
    if instr.name in _UNPACKED_ONLY and dtypes[0].is_packed:
        return False
    arguments = verifier.placeholders(instr, dtypes)
    return not (
        verifier.operand_fault(instr, arguments) or verifier.target_fault(instr, arguments, target)
    )


def _writer_of(instr: Instr) -> Callable[..., None]:
    """An instruction that has the operands of a family needs no case of its own."""
    if instr.name in _WRITERS:
        return _WRITERS[instr.name]
    forms = [operand.form for operand in instr.operands]
    if rules.is_reduction(instr):
        return compute_cases.reduction
    if instr.unit is Unit.VECTOR and set(forms[1:]) == {Form.SOURCE}:
        return compute_cases.elementwise
    if Form.LABEL in forms:
        return scalar_cases.branch
    if forms[:1] == [Form.REGISTER] and set(forms[1:]) == {Form.SCALAR}:
        return scalar_cases.arithmetic
    raise NotImplementedError(f"the conformance suite has no case for {instr.name}")


def _memory_cases(target: Target) -> Iterator[Case]:
    """DMA to the memories other than HBM."""
    for memory in *transfer_cases.near_memories(target), "in host":
        space = memory.split()[1]
        if space != "cores":
            for name in "load", "store":
                arguments = isa.INSTRUCTIONS[name], U16, U16, memory
                yield _written("instructions", f"{name}.{space}", _WRITERS[name], *arguments)
        barrier = isa.INSTRUCTIONS["barrier"]
        yield _written("instructions", f"barrier.{space}", transfer_cases.meeting, barrier, memory)
