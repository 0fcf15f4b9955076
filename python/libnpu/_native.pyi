"""The simulator and the plugin. plugin/python/bindings.h describes the statistics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

# Anything that offers its bytes, contiguously, through the buffer protocol.
_Buffer = Any
_T = TypeVar("_T")

class SimulatorError(RuntimeError):
    code: str  # Such as "RESOURCE_EXHAUSTED".

# Returns the outputs and the statistics, and leaves the inputs unchanged. A timing-only run takes
# None for an input that is unknown, and has no outputs. On several chips, an input is the same for
# all or holds every chip's in turn, and the outputs are each chip's in turn. The hooks are
# send(channel, data), recv(channel, size) and on_failure(trace).
def run(
    binary: _Buffer,
    inputs: Sequence[_Buffer | None],
    *,
    driver: bytes = b"",
    timing_only: bool = False,
    trace_events: int = 0,
    trace_scalars: bool = False,
    check: bool = False,
    max_cycles: int | None = None,
    trip_counts: Mapping[str, int] = ...,
    branches: Mapping[str, bool] = ...,
    period: tuple[int, int, int] | None = None,
    send: Callable[[int, bytes], object] | None = None,
    recv: Callable[[int, int], _Buffer] | None = None,
    on_failure: Callable[[dict[str, Any]], object] | None = None,
) -> tuple[list[bytes], dict[str, Any]]: ...

# If Python exits meanwhile, it first raises SystemExit in the function, and lets that unwind.
def call_guarded(function: Callable[[], _T]) -> _T: ...

class Buffer:
    def write(self, offset: int, data: bytes, /) -> None: ...
    def read(self, offset: int, size: int, /) -> bytes: ...

class System:
    """A driver's chips. The name and the keys are those of the target that is wanted."""

    driver_name: str
    target_name: str
    keys: dict[str, int]

    def __init__(self, address: bytes, name: str, keys: Mapping[str, int], /) -> None: ...
    def allocate(self, chip: int, space: int, size: int, /) -> Buffer: ...

class Server:
    """Simulated chips for other processes. driver/socket/server.h describes it."""

    def __init__(self, name: str, keys: Mapping[str, int], /) -> None: ...
    def close(self) -> None: ...
    def attach(self, descriptor: int, /) -> None: ...
    def retire(self, chip: int, message: str, /) -> None: ...

# The plugin's own, from plugin/python/module.cc.

MAX_TRACE_EVENTS: int

def set_stablehlo_version(version: Sequence[int]) -> None: ...
def limit_launches_to(cycles: int) -> None: ...
def compile_deferred() -> bool: ...
def spool_launches_to(folder: bytes) -> None: ...

class Recording:
    def __init__(self, trace_events: int) -> None: ...
    def stop(self) -> None: ...
    # (route, count, bytes, cycles) of all, and (route, bytes, start, cycles) of each traced one.
    def transfers(
        self,
    ) -> tuple[list[tuple[str, int, int, int]], list[tuple[str, int, int, int]]]: ...
    # (an id of the program, statistics, how many launches cost that, the first one's start)
    # The statistics have a view of the `binary` too, which must not outlive the recording.
    def entries(self) -> list[tuple[int, dict[str, Any], int, int]]: ...
