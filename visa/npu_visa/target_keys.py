"""The one description of the chip: a key is a field of `Target` or of one of its sections.

Validation, the binary format, the C++ `Target` and the manual's table all derive from those fields.
Stored files rely on them too. So a key's name and default never change, its range never narrows,
and a new key's default describes the chip as it was before the key.
"""

import dataclasses
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from npu_visa.text import format_size

# Of target files. A file that gives none is of version 1.
FORMAT_VERSION = 1
_MAX_CYCLES = 10**9


class Key(NamedTuple):
    """What a key means and accepts. One with no default must be given."""

    doc: str
    least: int
    most: int
    default: int | None = None
    is_size: bool = False

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    def format(self, value: int) -> str:
        if self.is_flag:
            return "true" if value else "false"
        return format_size(value) if self.is_size else str(value)


def _count(doc: str, least: int, most: int, default: int | None = None) -> Any:
    return dataclasses.field(metadata={"key": Key(doc, least, most, default)})


def _size(doc: str, least: int, most: int, default: int | None = None) -> Any:
    return dataclasses.field(metadata={"key": Key(doc, least, most, default, is_size=True)})


def _flag(doc: str, default: bool) -> Any:
    return _count(doc, False, True, default)


@dataclass(frozen=True)
class Matrix:
    rows: int = _count("Rows of an array: how much of K a pass of 16-bit operands takes.", 1, 4096)
    columns: int = _count("Columns of an array: how much of N a pass takes.", 1, 4096)
    arrays: int = _count("Arrays in a core. They share an instruction's passes.", 1, 256, 1)
    byte_rate: int = _count("How many times as much of K a pass of 8-bit operands takes.", 1, 64, 2)
    f32_passes: int = _count("How many times as long as bf16 an f32 product takes.", 1, 1024, 4)
    overlap_weight_load: bool = _flag("Whether the next weights load behind a pass.", True)
    pass_latency_cycles: int = _count("How long an array idles after each pass.", 0, 2**20, 0)


@dataclass(frozen=True)
class Vector:
    lanes: int = _count("Elements that a core's vector engine takes a cycle.", 1, 2**20)
    latency_cycles: int = _count("From an instruction's end to its result.", 0, _MAX_CYCLES, 16)
    slow_factor: int = _count("Slowdown of 64-bit types, division and transcendentals.", 1, 1024, 4)
    stride_penalty: int = _count("Slowdown for an innermost stride other than 0 or 1.", 1, 1024, 4)


@dataclass(frozen=True)
class Dma:
    bytes_per_lane: int = _count("Bytes that a queue moves a cycle, per vector lane.", 1, 2**16, 4)
    stride_penalty: int = _count("Slowdown for such a stride on the SRAM side.", 1, 1024, 4)


@dataclass(frozen=True)
class ScalarUnit:
    scoreboard_entries: int = _count("Tile instructions that a core has in flight.", 1, 4096, 32)


@dataclass(frozen=True)
class Sram:
    bytes: int = _size("SRAM of each core.", 2**10, 2**32)


@dataclass(frozen=True)
class Hbm:
    bytes: int = _size("HBM of the chip.", 2**10, 2**46)
    bytes_per_cycle: int = _size("Bandwidth, shared by cores, reads and writes.", 1, 2**30)
    latency_cycles: int = _count("From a request to its first byte.", 0, _MAX_CYCLES)
    burst_bytes: int = _size("DMA pays for every aligned burst that it touches.", 1, 2**16)


def _femtojoules(doc: str, default: int) -> Any:
    return _count(f"Femtojoules for {doc}.", 0, 10**9, default)


@dataclass(frozen=True)
class Energy:
    """What a report's estimate charges. The defaults are round figures, fitted to no silicon."""

    mac8_fj: int = _femtojoules("an array's MAC on 8-bit operands", 100)
    mac16_fj: int = _femtojoules("an array's MAC on 16-bit operands", 500)
    mac32_fj: int = _femtojoules("an array's MAC on f32", 2000)
    vector_element_fj: int = _femtojoules("an element of a vector instruction", 1000)
    sram_byte_fj: int = _femtojoules("reading or writing a byte of SRAM", 2000)
    hbm_byte_fj: int = _femtojoules("reading or writing a byte of HBM", 40000)
    core_static_mw: int = _count("Milliwatts that each core draws, busy or not.", 0, 10**9, 0)


@dataclass(frozen=True)
class Link:
    torus: bool = _flag("Whether chips form a 2-D torus, with four links each, or a ring.", False)
    bytes_per_cycle: int = _size("Bandwidth of a link, each way.", 1, 2**30, 50)
    latency_cycles: int = _count("What each link on a route adds.", 0, _MAX_CYCLES, 1000)
    queue_entries: int = _count("Instructions that a core can queue on a link.", 16, 2**16, 1024)


@dataclass(frozen=True, kw_only=True)
class Target:
    """A chip. Make one with `load_target`, which validates it."""

    name: str
    clock_mhz: int = _count("The clock that turns cycles into seconds.", 1, 10**6)
    cores: int = _count("Cores on the chip.", 1, 1024)
    chips: int = _count("Chips: a framework's devices, or those that run a binary.", 1, 1024, 1)
    launch_cycles: int = _count("Cost of starting a program.", 0, _MAX_CYCLES)
    barrier_cycles: int = _count("Cost of a barrier, once all cores reach it.", 0, _MAX_CYCLES)
    matrix: Matrix
    vector: Vector
    dma: Dma
    scalar: ScalarUnit
    sram: Sram
    hbm: Hbm
    link: Link
    energy: Energy

    def to_dict(self) -> dict[str, int]:
        """Every key's value, by its dotted name."""
        return {name: operator.attrgetter(name)(self) for name in KEYS}

    def to_toml(self) -> str:
        """A target file that gives every key."""
        lines = [f"format_version = {FORMAT_VERSION}\n"]
        for name, value in self.to_dict().items():
            text = KEYS[name].format(value)
            lines.append(f'{name} = "{text}"\n' if KEYS[name].is_size else f"{name} = {text}\n")
        return "".join(lines)


def _keys_of(section: type, prefix: str = "") -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        if "key" in field.metadata:
            yield prefix + field.name, field.metadata["key"]
        elif isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from _keys_of(field.type, f"{prefix}{field.name}.")


KEYS: dict[str, Key] = dict(_keys_of(Target))


def target_from(name: str, values: Mapping[str, int]) -> Target:
    """The inverse of `Target.to_dict`. Nothing is checked."""
    return Target(name=name, **_fields_of(Target, values))


def _fields_of(section: type, values: Mapping[str, int], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        if "key" in field.metadata:
            fields[field.name] = values[prefix + field.name]
        elif isinstance(inner := field.type, type) and dataclasses.is_dataclass(inner):
            fields[field.name] = inner(**_fields_of(inner, values, f"{prefix}{field.name}."))
    return fields
