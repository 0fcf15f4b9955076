"""A program with its inputs, and how two runs of it differ."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from libnpu import _native
from libnpu._buffers import array_of, bytes_of, inputs_of, outputs_of
from libnpu._conform.values import bits_of
from npu_visa import binary, finalizer
from npu_visa.dtypes import DType
from npu_visa.literals import format_element
from npu_visa.program import Buffer, Program

SIMULATOR = ""


class Unfit(Exception):
    """A case does not fit the target, for this reason."""


class Subject(NamedTuple):
    """What an output tests: the number of an instruction, or of one for each element."""

    instructions: Sequence[int]
    # The host's C library computes it, and docs/numerics.md leaves its last bit open.
    is_approximate: bool = False


class Outcome(NamedTuple):
    outputs: list[np.ndarray]
    # Each channel and its bytes, in the order that the host got them.
    sent: list[tuple[int, bytes]]
    statistics: Mapping[str, Any]
    error: _native.SimulatorError | None = None


class Difference(NamedTuple):
    account: str
    # Counted through the whole program. None if no one instruction is to blame.
    instruction: int | None = None


@dataclass
class Trial:
    program: Program
    inputs: list[np.ndarray]
    # One for each output. A compiled program has none.
    subjects: list[Subject] = field(default_factory=list)
    # What is blamed for a difference that lies in no output.
    instruction: int | None = None
    host_replies: bytes | None = None
    traps: bool = False

    @functools.cached_property
    def binary(self) -> bytes:
        return binary.encode(finalizer.finalize(self.program))

    def run(self, address: str, check: bool = False) -> Outcome:
        chips, results = self.program.target.chips, outputs_of(self.program)
        arguments = enumerate(zip(self.inputs, inputs_of(self.program)))
        replies = io.BytesIO(self.host_replies or b"")
        sent: list[tuple[int, bytes]] = []
        try:
            shards, statistics = _native.run(
                self.binary,
                [bytes_of(array, buffer, i, chips) for i, (array, buffer) in arguments],
                driver=os.fsencode(address),
                check=check,
                send=lambda channel, data: sent.append((channel, data)),
                recv=lambda channel, size: replies.read(size),
            )
        except _native.SimulatorError as error:
            return Outcome([], sent, {}, error)
        outputs = [array_of(shards[i :: len(results)], each) for i, each in enumerate(results)]
        return Outcome(outputs, sent, statistics)

    def difference(self, got: Outcome, wanted: Outcome) -> Difference | None:
        if got.error or wanted.error:
            if got.error and wanted.error and got.error.code == wanted.error.code:
                return None
            account = f"the driver {_ending(got)}, and the simulator {_ending(wanted)}"
            return Difference(account, self.instruction)
        for i, buffer in enumerate(outputs_of(self.program)):
            subject = self.subjects[i] if self.subjects else Subject(())
            if found := _in_output(buffer, got.outputs[i], wanted.outputs[i], subject):
                return found
        if got.sent != wanted.sent:
            account = "the host is sent other bytes or channels than the simulator sends it"
            return Difference(account, self.instruction)
        return None


def contrast(dtype: DType, got: int, wanted: int) -> str:
    driver, simulator = (
        f"{format_element(dtype, bits)} (0x{bits:0{2 * dtype.bytes}x})" for bits in (got, wanted)
    )
    return f"the driver gives {driver}, and the simulator {simulator}"


def _ending(outcome: Outcome) -> str:
    error = outcome.error
    return f"fails with {error.code} ({error})" if error else "runs to the end"


def _in_output(
    buffer: Buffer, got: np.ndarray, wanted: np.ndarray, subject: Subject
) -> Difference | None:
    ours, theirs = bits_of(wanted).ravel(), bits_of(got).ravel()
    is_wrong = ours != theirs
    if subject.is_approximate:
        is_next = np.maximum(ours, theirs) - np.minimum(ours, theirs) == 1
        is_wrong &= ~(is_next & np.isfinite(got).ravel() & np.isfinite(wanted).ravel())
    if not is_wrong.any():
        return None
    first = int(is_wrong.argmax())
    index = ",".join(map(str, np.unravel_index(first, got.shape)))
    account = (
        f"{is_wrong.sum():,} of the {got.size:,} elements of {buffer.name} differ; at [{index}] "
        + contrast(buffer.dtype, int(theirs[first]), int(ours[first]))
    )
    numbers = subject.instructions
    return Difference(account, numbers[first % len(numbers)] if numbers else None)
