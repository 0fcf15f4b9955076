"""The simulator. simulator/bindings.h describes the statistics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Anything that offers its bytes, contiguously, through the buffer protocol.
_Buffer = Any

class SimulatorError(RuntimeError):
    code: str

def run(
    binary: _Buffer,
    inputs: Sequence[_Buffer | None],
    *,
    timing_only: bool = False,
    trace_events: int = 0,
    trace_scalars: bool = False,
    check: bool = False,
    max_cycles: int | None = None,
    trip_counts: Mapping[str, int] = ...,
    branches: Mapping[str, bool] = ...,
    send: Callable[[int, bytes], object] | None = None,
    recv: Callable[[int, int], _Buffer] | None = None,
) -> tuple[list[bytes], dict[str, Any]]: ...
