"""Run a binary on NumPy arrays, with neither JAX nor MLIR."""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from libnpu import _native
from libnpu._report.figures import Report
from libnpu._report.tally import Launch, make_report
from libnpu._report.trace import MOST_EVENTS, write_trace
from npu_visa.binary import Code, decode_signature
from npu_visa.packing import pack, unpack
from npu_visa.program import Buffer, Role


class Result(NamedTuple):
    outputs: list[np.ndarray]  # A timing-only run has none.
    report: Report


def run(
    binary: bytes,
    inputs: Sequence[Any] = (),
    *,
    timing_only: bool = False,
    trace: str | os.PathLike[str] | None = None,
    check: bool = False,
    max_cycles: int | None = None,
    trip_counts: Mapping[str, int] | None = None,
    branches: Mapping[str, bool] | None = None,
    log: Callable[[Mapping[str, Any]], object] | None = None,
    host_replies: bytes | None = None,
) -> Result:
    """Launch a binary once, on the target that it names, and write its timeline to `trace`.

    A timing-only run takes None for an input that is unknown, and may leave out the last ones.
    `log` is given a trace of every instruction, even if the run fails. `host_replies` stands in for
    the host: it holds all that the program receives, and what the program sends is dropped.
    On several chips, outputs have a first axis for the chips, and so may inputs.
    Raises ValueError for a damaged binary or wrong inputs, and `_native.SimulatorError`, a
    RuntimeError, if the program traps.
    """
    program = decode_signature(binary)
    chips = (program.target.chips,) if program.target.chips > 1 else ()
    wanted = [buffer for buffer in program.buffers if buffer.role is Role.INPUT]
    if timing_only:
        inputs = [*inputs, *[None] * (len(wanted) - len(inputs))]
    if len(inputs) != len(wanted):
        types = ", ".join(map(_type_of, wanted))
        count = "1 input" if len(wanted) == 1 else f"{len(wanted)} inputs"
        raise ValueError(f"{program.name} takes {count} ({types}), not {len(inputs)}")
    contents = [
        None if given is None and timing_only else _bytes_of(given, buffer, index, chips)
        for index, (given, buffer) in enumerate(zip(inputs, wanted, strict=True))
    ]
    with open(trace, "w", encoding="utf-8") if trace else contextlib.nullcontext() as file:
        outputs, statistics = _native.run(
            binary,
            contents,
            timing_only=timing_only,
            trace_events=MOST_EVENTS if file or log else 0,
            trace_scalars=bool(log),
            on_failure=log,
            check=check,
            max_cycles=max_cycles,
            trip_counts=dict(trip_counts or {}),
            branches=dict(branches or {}),
            **({} if host_replies is None else _replayed_host(host_replies)),
        )
        if log:
            log(statistics["trace"])
        if file:
            write_trace(file, program.target, [Launch(statistics)])
    results = [buffer for buffer in program.buffers if buffer.role is Role.OUTPUT]
    return Result(
        [
            _array_of(outputs[index :: len(results)], buffer, chips)
            for index, buffer in enumerate(results if outputs else ())
        ],
        make_report(program.target, [Launch(statistics, code=Code.of(binary))]),
    )


def _replayed_host(replies: bytes) -> dict[str, Any]:
    stream = io.BytesIO(replies)
    return {"send": lambda channel, data: None, "recv": lambda channel, size: stream.read(size)}


def _type_of(buffer: Buffer) -> str:
    return f"{buffer.dtype.numpy_name}{list(buffer.shape)}"


def _bytes_of(given: Any, buffer: Buffer, index: int, chips: tuple[int, ...]) -> np.ndarray:
    array, dtype = np.asarray(given), buffer.dtype.numpy
    # An .npz file keeps no name for the types that NumPy lacks, such as bfloat16: only their size.
    is_unnamed = array.dtype.type is np.void and array.dtype.names is None
    if is_unnamed and dtype.isbuiltin == 2 and array.itemsize == dtype.itemsize:
        array = array.view(dtype)
    if array.dtype.name != dtype.name or array.shape not in (buffer.shape, chips + buffer.shape):
        raise ValueError(
            f"input {index} ({buffer.name}) must be {_type_of(buffer)}, "
            f"not {array.dtype.name}{list(array.shape)}"
        )
    if buffer.dtype.is_packed:
        shards = [array] if array.shape == buffer.shape else array
        return np.frombuffer(b"".join(pack(x.tobytes(), buffer.dtype) for x in shards), np.uint8)
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def _array_of(shards: Sequence[bytes], buffer: Buffer, chips: tuple[int, ...]) -> np.ndarray:
    data = b"".join(unpack(shard, buffer.dtype, math.prod(buffer.shape)) for shard in shards)
    return np.frombuffer(data, buffer.dtype.numpy).reshape(chips + buffer.shape)
