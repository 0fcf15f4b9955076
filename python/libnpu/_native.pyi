"""The simulator and the plugin. simulator/bindings.h describes the statistics."""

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

# The plugin's own, from plugin/module.cc.

def set_stablehlo_version(version: Sequence[int]) -> None: ...

class Recording:
    def __init__(self, trace_events: int) -> None: ...
    def stop(self) -> None: ...
    # (an id of the program, statistics, how many launches cost that, the first one's start)
    def entries(self) -> list[tuple[int, dict[str, Any], int, int]]: ...
