"""The one description of the chip: a key is a field of `Target` or of one of its sections.

Validation, the binary format, the C++ `Target` and the manual's table all derive from those fields.
Stored files rely on them too. So a key's name and default never change, its range never narrows,
and a new key's default describes the chip as it was before the key.
"""

import dataclasses
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from npu_visa.dtypes import DType, array_type_of
from npu_visa.text import format_size

# Of target files. A file that gives none is of version 1.
FORMAT_VERSION = 1
_MAX_CYCLES = 10**9
# How a file says that the chip lacks something. Its value is 0.
NONE = "none"


class Key(NamedTuple):
    """What a key means and accepts. One with no default must be given, unless it is optional."""

    doc: str
    least: int
    most: int
    default: int | None = None
    is_size: bool = False
    # It takes the place of another key, if it is given.
    is_optional: bool = False
    takes_none: bool = False
    is_per_second: bool = False
    # The first release had no such key. Files hold it only where it is not at its default.
    is_added: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.is_optional

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    def format(self, value: int | None) -> str:
        if value is None:
            return "not given"
        if self.is_flag:
            return "true" if value else "false"
        if self.takes_none and not value:
            return NONE
        if self.is_per_second:
            return f"{Decimal(value).scaleb(-9).normalize():f} GB/s"
        return format_size(value) if self.is_size else str(value)


def _count(doc: str, least: int, most: int, default: int | None = None, **traits: bool) -> Any:
    return dataclasses.field(metadata={"key": Key(doc, least, most, default, **traits)})


def _size(doc: str, least: int, most: int, default: int | None = None, **traits: bool) -> Any:
    return _count(doc, least, most, default, is_size=True, **traits)


def _per_second() -> Any:
    doc = "In place of `bytes_per_cycle`: a bandwidth that the clock leaves alone."
    return _size(doc, 10**6, 10**15, is_per_second=True, is_optional=True, is_added=True)


def _rate(operands: str) -> Any:
    doc = f"In place of `byte_rate`, for {operands}."
    return _count(doc, 0, 64, is_optional=True, takes_none=True, is_added=True)


def _passes(operands: str, default: int, is_added: bool = True) -> Any:
    doc = f"How many passes {operands} take, in place of one."
    return _count(doc, 0, 1024, default, takes_none=True, is_added=is_added)


def _flag(doc: str, default: bool) -> Any:
    return _count(doc, False, True, default)


class Speed(NamedTuple):
    """A pass takes `rate` times the array's rows of K, and is made `passes` times."""

    rate: int
    passes: int


@dataclass(frozen=True)
class Matrix:
    rows: int = _count("Rows of an array: how much of K a pass of 16-bit operands takes.", 1, 4096)
    columns: int = _count("Columns of an array: how much of N a pass takes.", 1, 4096)
    arrays: int = _count("Arrays in a core. They share an instruction's passes.", 1, 256, 1)
    byte_rate: int = _count("How many times as much of K a pass of 8-bit operands takes.", 1, 64, 2)
    int4_rate: int | None = _rate("integers of 4 bits or fewer")
    int8_rate: int | None = _rate("8-bit integers")
    float8_rate: int | None = _rate("floats of 8 bits or fewer")
    int16_passes: int = _passes("16-bit integers", 0)
    bf16_passes: int = _passes("bf16 and f16", 1)
    f32_passes: int = _passes("f32 operands", 4, is_added=False)
    overlap_weight_load: bool = _flag("Whether the next weights load behind a pass.", True)
    pass_latency_cycles: int = _count("How long an array idles after each pass.", 0, 2**20, 0)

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
    lanes: int = _count("Elements that a core's vector engine takes a cycle.", 1, 2**20)
    latency_cycles: int = _count("From an instruction's end to its result.", 0, _MAX_CYCLES, 16)
    slow_factor: int = _count("Slowdown of 64-bit types, division and transcendentals.", 1, 1024, 4)
    stride_penalty: int = _count("Slowdown for an innermost stride other than 0 or 1.", 1, 1024, 4)


@dataclass(frozen=True)
class Dma:
    bytes_per_lane: int = _count("Bytes that a queue moves a cycle, per vector lane.", 1, 2**16, 4)
    bytes_per_cycle: int | None = _size(
        "In place of `bytes_per_lane`: all that a queue moves a cycle.",
        1,
        2**36,
        is_optional=True,
        is_added=True,
    )
    stride_penalty: int = _count("Slowdown for such a stride on the SRAM side.", 1, 1024, 4)


@dataclass(frozen=True)
class ScalarUnit:
    scoreboard_entries: int = _count("Tile instructions that a core has in flight.", 1, 4096, 32)


@dataclass(frozen=True)
class Sram:
    bytes: int = _size("SRAM of each core.", 2**10, 2**32)


@dataclass(frozen=True)
class L2:
    bytes: int = _size("Memory that all cores share.", 0, 2**40, 0, takes_none=True, is_added=True)
    bytes_per_cycle: int = _size(
        "Bandwidth, shared by cores, reads and writes.", 1, 2**30, 1024, is_added=True
    )
    latency_cycles: int = _count(
        "From a request to its first byte.", 0, _MAX_CYCLES, 50, is_added=True
    )


@dataclass(frozen=True)
class Noc:
    """The network on the chip: a mesh of the cores, which are numbered along its rows."""

    columns: int = _count("Cores in a row of the mesh.", 0, 1024, 0, takes_none=True, is_added=True)
    bytes_per_cycle: int = _size(
        "Bandwidth of a link between two cores, each way.",
        0,
        2**30,
        0,
        takes_none=True,
        is_added=True,
    )
    hop_cycles: int = _count("What each link on a route adds.", 0, 2**20, 1, is_added=True)


@dataclass(frozen=True)
class Hbm:
    bytes: int = _size("HBM of the chip.", 2**10, 2**46)
    bytes_per_cycle: int = _size("Bandwidth, shared by cores, reads and writes.", 1, 2**30)
    bytes_per_second: int | None = _per_second()
    latency_cycles: int = _count("From a request to its first byte.", 0, _MAX_CYCLES)
    burst_bytes: int = _size("DMA pays for every aligned burst that it touches.", 1, 2**16)


def _femtojoules(doc: str, default: int, is_added: bool = False) -> Any:
    return _count(f"Femtojoules for {doc}.", 0, 10**9, default, is_added=is_added)


@dataclass(frozen=True)
class Energy:
    """What a report's estimate charges. docs/reports.md gives the sources of the defaults."""

    mac8_fj: int = _femtojoules("an array's MAC on 8-bit operands", 100)
    mac16_fj: int = _femtojoules("an array's MAC on 16-bit operands", 500)
    mac32_fj: int = _femtojoules("an array's MAC on f32", 2000)
    vector_element_fj: int = _femtojoules("an element of a vector instruction", 1000)
    sram_byte_fj: int = _femtojoules("reading or writing a byte of an SRAM of 1 MiB", 2000)
    hbm_byte_fj: int = _femtojoules("reading or writing a byte of HBM", 40000)
    core_static_mw: int = _count("Milliwatts that each core draws, busy or not.", 0, 10**9, 0)
    noc_byte_fj: int = _femtojoules("a byte that crosses a link between cores", 150, True)
    leakage_uw_per_mib: int = _count(
        "Microwatts that each MiB of SRAM and of L2 leaks.", 0, 10**9, 170_000, is_added=True
    )


def _square_microns(doc: str, default: int) -> Any:
    return _count(f"Square micrometres for {doc}.", 0, 10**12, default, is_added=True)


@dataclass(frozen=True)
class Area:
    """Likewise, for a process of 7 nm."""

    cell_um2: int = _square_microns("a cell of an array", 263)
    lane_um2: int = _square_microns("a lane of a vector engine", 3237)
    core_um2: int = _square_microns("the rest of a core", 460_000)
    memory_um2_per_mib: int = _square_microns("each MiB of SRAM and of L2", 2_369_000)
    port_um2_per_byte: int = _square_microns("each byte a cycle of a router or of L2", 250)
    hbm_um2_per_gb_s: int = _square_microns("HBM's interface, for each GB/s", 40_000)


@dataclass(frozen=True)
class Link:
    torus: bool = _flag("Whether chips form a 2-D torus, with four links each, or a ring.", False)
    bytes_per_cycle: int = _size("Bandwidth of a link, each way.", 1, 2**30, 50)
    bytes_per_second: int | None = _per_second()
    latency_cycles: int = _count("What each link on a route adds.", 0, _MAX_CYCLES, 1000)
    queue_entries: int = _count("Instructions that a core can queue on a link.", 16, 2**16, 1024)


@dataclass(frozen=True)
class Host:
    """The link between a chip and the host's memory. With none, it costs nothing."""

    bytes_per_cycle: int = _size(
        "Bandwidth, shared by both ways.", 0, 2**30, 0, takes_none=True, is_added=True
    )
    bytes_per_second: int | None = _per_second()
    latency_cycles: int = _count(
        "From a request to its first byte.", 0, _MAX_CYCLES, 0, is_added=True
    )


@dataclass(frozen=True, kw_only=True)
class Target:
    """A chip. Make one with `load_target`, which validates it."""

    name: str
    clock_mhz: int = _count("The clock that turns cycles into seconds.", 1, 10**6)
    cores: int = _count("Cores on the chip.", 1, 1024)
    chips: int = _count("Chips: a framework's devices, or those that run a binary.", 1, 4096, 1)
    launch_cycles: int = _count("Cost of starting a program.", 0, _MAX_CYCLES)
    barrier_cycles: int = _count("Cost of a barrier, once all cores reach it.", 0, _MAX_CYCLES)
    matrix: Matrix
    vector: Vector
    dma: Dma
    scalar: ScalarUnit
    sram: Sram
    l2: L2
    noc: Noc
    hbm: Hbm
    link: Link
    host: Host
    energy: Energy
    area: Area

    @property
    def has_noc(self) -> bool:
        return self.noc.bytes_per_cycle > 0

    @property
    def queue_rate(self) -> int:
        """The bytes that a DMA queue moves a cycle."""
        return self.dma.bytes_per_cycle or self.dma.bytes_per_lane * self.vector.lanes

    @property
    def hbm_rate(self) -> float:
        """In bytes a cycle, and not rounded. So is `link_rate`."""
        return self._rate_of(self.hbm)

    @property
    def link_rate(self) -> float:
        return self._rate_of(self.link)

    @property
    def host_rate(self) -> float:
        """Infinite if the target gives no link to the host."""
        return self._rate_of(self.host) or math.inf

    def _rate_of(self, part: Hbm | Link | Host) -> float:
        if part.bytes_per_second is None:
            return part.bytes_per_cycle
        return part.bytes_per_second / (self.clock_mhz * 10**6)

    def to_dict(self) -> dict[str, int]:
        """The value of every key that has one, by its dotted name."""
        values = ((name, operator.attrgetter(name)(self)) for name in KEYS)
        return {name: value for name, value in values if value is not None}

    def to_toml(self) -> str:
        """A target file that gives every key."""
        lines = [f"format_version = {FORMAT_VERSION}\n"]
        for name, value in without_derived(self.to_dict()).items():
            text = KEYS[name].format(value)
            is_quoted = KEYS[name].is_size or text == NONE
            lines.append(f'{name} = "{text}"\n' if is_quoted else f"{name} = {text}\n")
        return "".join(lines)


def _keys_of(section: type, prefix: str = "") -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        if "key" in field.metadata:
            yield prefix + field.name, field.metadata["key"]
        elif isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from _keys_of(field.type, f"{prefix}{field.name}.")


KEYS: dict[str, Key] = dict(_keys_of(Target))
# Each bandwidth, and the key from which it is worked out if that is given.
PER_SECOND = {
    f"{part}.bytes_per_cycle": f"{part}.bytes_per_second" for part in ("hbm", "link", "host")
}


def without_derived(values: Mapping[str, int]) -> dict[str, int]:
    return {key: value for key, value in values.items() if PER_SECOND.get(key) not in values}


def stored_keys(target: Target) -> dict[str, int]:
    """What a file holds. A chip that the first release could describe has the keys that it had."""
    values = target.to_dict().items()
    return {k: v for k, v in values if not (KEYS[k].is_added and v == KEYS[k].default)}


def differences(first: Target, second: Target) -> dict[str, tuple[str, str]]:
    """The keys in which they differ, with the text of both values."""
    old, new = first.to_dict(), second.to_dict()
    changed = (name for name in KEYS if old.get(name) != new.get(name))
    return {k: (KEYS[k].format(old.get(k)), KEYS[k].format(new.get(k))) for k in changed}


def target_from(name: str, values: Mapping[str, int]) -> Target:
    """The inverse of `Target.to_dict`. Nothing is checked."""
    return Target(name=name, **_fields_of(Target, values))


def _fields_of(section: type, values: Mapping[str, int], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        if "key" in field.metadata:
            fields[field.name] = values.get(prefix + field.name)
        elif isinstance(inner := field.type, type) and dataclasses.is_dataclass(inner):
            fields[field.name] = inner(**_fields_of(inner, values, f"{prefix}{field.name}."))
    return fields
