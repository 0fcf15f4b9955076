"""Run a binary on NumPy arrays, with neither JAX nor MLIR."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libnpu import _driver, _native
from libnpu._buffers import array_of, bytes_of, inputs_of, outputs_of, type_of
from libnpu._outputs import Output
from libnpu._report.assumptions import stood_for_all
from libnpu._report.report import Report
from libnpu._report.tally import Launch, make_report
from libnpu._report.trace import MAX_EVENTS, write_trace
from libnpu._text import counted
from npu_visa.binary import Code, decode_signature
from npu_visa.period import Period
from npu_visa.target import Target


class Result(NamedTuple):
    outputs: list[np.ndarray]  # A timing-only run has none.
    report: Report


def run(
    binary: bytes, inputs: Sequence[Any] = (), *, trace: Output | None = None, **options: Any
) -> Result:
    """`launch` a binary, make its report, and write its timeline to `trace`."""
    outputs, target, launched = launch(binary, inputs, is_traced=bool(trace), **options)
    if trace:
        write_trace(trace, target, [launched])
    return Result(outputs, make_report(target, [launched]))


def launch(
    binary: bytes,
    inputs: Sequence[Any] = (),
    *,
    driver: str | None = None,
    timing_only: bool = False,
    is_traced: bool = False,
    every_chip: bool = False,
    check: bool = False,
    max_cycles: int | None = None,
    trip_counts: Mapping[str, int] | None = None,
    branches: Mapping[str, bool] | None = None,
    log: Callable[[Mapping[str, Any]], object] | None = None,
    host_replies: bytes | None = None,
) -> tuple[list[np.ndarray], Target, Launch]:
    """Launch a binary once, on the target that it names. The driver is NPU_DRIVER's, unless given.

    A timing-only run takes None for an input that is unknown, and may leave out the last ones.
    Of chips that repeat each other it simulates one, unless it is traced or told `every_chip`.
    `log` is given a trace of every instruction, even if the run fails. `host_replies` stands in for
    the host: it holds all that the program receives, and what the program sends is dropped.
    On several chips, outputs have a first axis for the chips, and so may inputs.
    Raises ValueError for a damaged binary or wrong inputs, and `_native.SimulatorError`, a
    RuntimeError, if the program traps.
    """
    program = decode_signature(binary)
    chips, arguments = program.target.chips, inputs_of(program)
    if timing_only:
        inputs = [*inputs, *[None] * (len(arguments) - len(inputs))]
    if len(inputs) != len(arguments):
        count, types = counted(len(arguments), "input"), ", ".join(map(type_of, arguments))
        raise ValueError(f"{program.name} takes {count} ({types}), not {len(inputs)}")
    contents = [
        None if given is None and timing_only else bytes_of(given, buffer, position, chips)
        for position, (given, buffer) in enumerate(zip(inputs, arguments))
    ]
    period = None
    # The compiler's word holds while arrays are unknown, and scalars are the same on all chips.
    known = ((each, buffer) for each, buffer in zip(contents, arguments) if each is not None)
    is_alike = all(each.nbytes <= buffer.dtype.bytes for each, buffer in known)
    if timing_only and chips > 1 and is_alike and not (every_chip or is_traced or log):
        period = Period.stated_in(program)
    shards, statistics = _native.run(
        binary,
        contents,
        driver=os.fsencode(_driver.address() if driver is None else driver),
        timing_only=timing_only,
        trace_events=MAX_EVENTS if is_traced or log else 0,
        trace_scalars=bool(log),
        on_failure=log,
        check=check,
        max_cycles=max_cycles,
        trip_counts=dict(trip_counts or {}),
        branches=dict(branches or {}),
        period=period,
        **({} if host_replies is None else _replayed_host(host_replies)),
    )
    if period:
        statistics["assumptions"].append(stood_for_all(period.chips, chips))
    if log:
        log(statistics["trace"])
    results = [] if timing_only else outputs_of(program)
    outputs = [array_of(shards[i :: len(results)], buffer) for i, buffer in enumerate(results)]
    return outputs, program.target, Launch(statistics, Code.of(binary))


def _replayed_host(replies: bytes) -> dict[str, Any]:
    stream = io.BytesIO(replies)
    return {"send": lambda channel, data: None, "recv": lambda channel, size: stream.read(size)}
