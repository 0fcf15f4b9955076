"""The keys of a core's engines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from npu_visa.dtypes import DType, array_type_of
from npu_visa.keys.key import MAX_CYCLES, count_key, flag_key, size_key


def _rate(operands: str) -> Any:
    doc = f"In place of `byte_rate`, for {operands}."
    return count_key(doc, 0, 64, is_optional=True, takes_none=True, is_added=True)


def _passes(operands: str, default: int, is_added: bool = True) -> Any:
    doc = f"How many passes {operands} take, in place of one."
    return count_key(doc, 0, 1024, default, takes_none=True, is_added=is_added)


class Speed(NamedTuple):
    """A pass takes `rate` times the array's rows of K, and is made `passes` times."""

    rate: int
    passes: int


@dataclass(frozen=True)
class Matrix:
    rows: int = count_key(
        "Rows of an array: how much of K a pass of 16-bit operands takes.", 1, 4096
    )
    columns: int = count_key("Columns of an array: how much of N a pass takes.", 1, 4096)
    arrays: int = count_key("Arrays in a core. They share an instruction's passes.", 1, 256, 1)
    byte_rate: int = count_key(
        "How many times as much of K a pass of 8-bit operands takes.", 1, 64, 2
    )
    int4_rate: int | None = _rate("integers of 4 bits or fewer")
    int8_rate: int | None = _rate("8-bit integers")
    float8_rate: int | None = _rate("floats of 8 bits or fewer")
    int16_passes: int = _passes("16-bit integers", 0)
    bf16_passes: int = _passes("bf16 and f16", 1)
    f32_passes: int = _passes("f32 operands", 4, is_added=False)
    overlap_weight_load: bool = flag_key("Whether the next weights load behind a pass.", True)
    pass_latency_cycles: int = count_key("How long an array idles after each pass.", 0, 2**20, 0)
    shared_port: bool = flag_key(
        "Whether weights enter an array by the other operand's port, and so hold that up.",
        False,
        is_added=True,
    )
    warmup_cycles: int = count_key(
        "How much work the arrays do at half their rate, at the start of each launch.",
        0,
        MAX_CYCLES,
        0,
        is_added=True,
    )

    @cached_property
    def speeds(self) -> dict[str, Speed]:
        """For each of the types that the array has."""
        rates = {"int4": self.int4_rate, "int8": self.int8_rate, "float8": self.float8_rate}
        passes = {"int16": self.int16_passes, "bf16": self.bf16_passes, "f32": self.f32_passes}
        every = {name: Speed(self.byte_rate if n is None else n, 1) for name, n in rates.items()}
        every |= {name: Speed(1, count) for name, count in passes.items()}
        return {name: speed for name, speed in every.items() if all(speed)}

    def speed_of(self, lhs: DType, rhs: DType) -> Speed | None:
        """None if the array cannot multiply these."""
        return self.speeds.get(array_type_of(lhs, rhs))


@dataclass(frozen=True)
class Vector:
    lanes: int = count_key("Elements that a core's vector engine takes a cycle.", 1, 2**20)
    latency_cycles: int = count_key("From an instruction's end to its result.", 0, MAX_CYCLES, 16)
    slow_factor: int = count_key(
        "Slowdown of 64-bit types, division and transcendentals.", 1, 1024, 4
    )
    reduction_factor: int = count_key("Slowdown of reductions.", 1, 1024, 1, is_added=True)
    stride_penalty: int = count_key(
        "Slowdown for an innermost stride other than 0 or 1.", 1, 1024, 4
    )


@dataclass(frozen=True)
class Dma:
    bytes_per_lane: int = count_key(
        "Bytes that a queue moves a cycle, per vector lane.", 1, 2**16, 4
    )
    bytes_per_cycle: int | None = size_key(
        "In place of `bytes_per_lane`: all that a queue moves a cycle.",
        1,
        2**36,
        is_optional=True,
        is_added=True,
    )
    stride_penalty: int = count_key("Slowdown for such a stride on the SRAM side.", 1, 1024, 4)
    store_bytes_per_cycle: int = size_key(
        "The most that stores move a cycle, if their path is narrower than that of loads.",
        0,
        2**36,
        0,
        takes_none=True,
        is_added=True,
    )
    setup_cycles: int = count_key(
        "How long a queue takes to start each transfer.", 0, 2**20, 0, is_added=True
    )


@dataclass(frozen=True)
class ScalarUnit:
    scoreboard_entries: int = count_key("Tile instructions that a core has in flight.", 1, 4096, 32)
