"""The one description of the chip: its keys, and the TOML files that give them values.

A key is a field of `Target` or of one of its sections. Validation, the binary format, the C++
`Target` and the manual's table all derive from those fields.
"""

import dataclasses
import functools
import operator
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from npu_visa.errors import TargetError, suggestion
from npu_visa.text import decode_text, format_size, parse_size

DEFAULT_TARGET = "server"
_BUILT_IN_FOLDER = Path(__file__).with_name("targets")
_MAX_FILE_BYTES = 2**20
_MAX_CYCLES = 10**9

Overrides = Mapping[str, Any] | Iterable[str]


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
        lines = []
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


def built_in_targets() -> list[str]:
    """The names of the targets that ship with libnpu, the default first."""
    names = (path.stem for path in _BUILT_IN_FOLDER.glob("*.toml"))
    return sorted(names, key=lambda name: (name != DEFAULT_TARGET, name))


def default_target() -> str:
    """The name or path of the target to use where none is asked for."""
    return os.environ.get("NPU_TARGET", "").strip() or DEFAULT_TARGET


def load_target(
    target: str | os.PathLike[str] | Target,
    overrides: Overrides | None = None,
    folder: Path = Path(),
) -> Target:
    """A built-in target or a target file, with overrides as a mapping or as `KEY=VALUE` strings.

    A relative path starts from `folder`.
    """
    if not isinstance(target, Target):
        target = _load(os.fspath(target), folder, ())
    if not overrides:
        return target
    return make_target(target.name, target.to_dict() | parse_overrides(overrides))


def parse_overrides(overrides: Overrides | None) -> dict[str, int]:
    """Checked values, by their dotted keys."""
    return _validated(_as_mapping(overrides or {}))


def parse_setting(key: str, value: str) -> tuple[str, int]:
    """A key's dotted name, and a value for it that may be out of range."""
    name = key.strip().lower()
    if name not in KEYS:
        raise TargetError(f"unknown key {name!r}{_hint(name)}")
    return name, _parsed(name, value.strip())


def make_target(name: str, values: Mapping[str, Any]) -> Target:
    """A target from the values of its keys. Keys that have defaults may be left out."""
    defaults = {name: key.default for name, key in KEYS.items() if key.default is not None}
    complete = defaults | _validated(values)
    if missing := [key for key in KEYS if key not in complete]:
        raise TargetError(
            f"no value for {', '.join(missing)}; give every key that has no default, "
            f'or start with extends = "{DEFAULT_TARGET}"'
        )
    return Target(name=name, **_fields_of(Target, complete))


def _fields_of(section: type, values: Mapping[str, int], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        if "key" in field.metadata:
            fields[field.name] = values[prefix + field.name]
        elif isinstance(inner := field.type, type) and dataclasses.is_dataclass(inner):
            fields[field.name] = inner(**_fields_of(inner, values, f"{prefix}{field.name}."))
    return fields


def _load(reference: str, folder: Path, extended_by: tuple[str, ...]) -> Target:
    names = built_in_targets()
    if reference.lower() in names:
        return _built_in(reference.lower())
    path = folder / os.path.expanduser(reference)
    if not os.path.isfile(path):
        raise TargetError(
            f"target {reference!r} is neither a file nor built in ({', '.join(names)})"
            + suggestion(reference, names)
        )
    return _read(path, extended_by)


@functools.cache
def _built_in(name: str) -> Target:
    return _read(_BUILT_IN_FOLDER / f"{name}.toml", ())


def _read(path: Path, extended_by: tuple[str, ...]) -> Target:
    try:
        if os.path.realpath(path) in extended_by:
            raise TargetError("it extends itself")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise TargetError(f"a target file is at most {format_size(_MAX_FILE_BYTES)}")
        table = _parse_toml(decode_text(path.read_bytes()))
        name = _pop_string(table, "name") or path.stem
        inherited = {}
        if base := _pop_string(table, "extends"):
            inherited = _load(base, path.parent, (*extended_by, os.path.realpath(path))).to_dict()
        return make_target(name, inherited | _validated(table))
    except OSError as error:
        raise TargetError(f"{path}: {error.strerror}") from None
    except TargetError as error:
        raise TargetError(f"{path}: {error}") from None


def _parse_toml(text: str) -> dict[str, Any]:
    # TOML wants quotes around a size with a unit, and people leave them out.
    bare_size = r"(?im)^([\w. \t]+=[ \t]*)([0-9][0-9_.]*[ \t]*(?:[kmgt]i?)?b)(?=[ \t]*(?:#|$))"
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # It comes with text pasted from a web page.
    try:
        return tomllib.loads(re.sub(bare_size, r'\1"\2"', text))
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        quoted = f" in {line[:60]!r}" if line else ""
        raise TargetError(f"not valid TOML: {error}{quoted}") from None


def _pop_string(table: dict[str, Any], key: str) -> str:
    value = table.pop(key, "")
    if not isinstance(value, str):
        raise TargetError(f"{key} must be a string, not {value!r}")
    return value


def _as_mapping(overrides: Overrides) -> Mapping[str, Any]:
    if isinstance(overrides, Mapping):
        return overrides
    mapping = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = str(override).partition("=")
        if not equals:
            raise TargetError(f"an override is written KEY=VALUE, not {override!r}")
        mapping[key.strip().lower()] = value.strip().strip("\"'")
    return mapping


def _validated(table: Mapping[str, Any], prefix: str = "") -> dict[str, int]:
    values: dict[str, int] = {}
    for key, value in table.items():
        name = prefix + str(key).strip().lower()
        if name in KEYS:
            found = {name: _value_of(name, value)}
        elif isinstance(value, Mapping) and not prefix:
            found = _validated(value, f"{name}.")
        else:
            raise TargetError(f"unknown key {name!r}{_hint(name)}")
        if repeated := found.keys() & values.keys():
            raise TargetError(f"{min(repeated)} is given twice")
        values |= found
    return values


def _hint(name: str) -> str:
    section, _, leaf = name.rpartition(".")
    if section and (leaf in KEYS or leaf in ("name", "extends")):
        return f"; {leaf!r} belongs above the first [section]"
    same_leaf = [key for key in KEYS if key.endswith(f".{name}")]
    return f"; did you mean {same_leaf[0]!r}?" if same_leaf else suggestion(name, KEYS)


def _value_of(name: str, value: Any) -> int:
    key, number = KEYS[name], _parsed(name, value)
    if not key.least <= number <= key.most:
        limits = f"from {key.format(key.least)} to {key.format(key.most)}"
        raise TargetError(f"{name} must be {limits}, not {value}")
    return number


def _parsed(name: str, value: Any) -> int:
    key = KEYS[name]
    if key.is_flag:
        flags = {"true": True, "1": True, "false": False, "0": False}
        if (flag := flags.get(str(value).strip().lower())) is None:
            raise TargetError(f"{name} must be true or false, not {value!r}")
        return flag
    number = _whole_number(value)
    if number is None and key.is_size and isinstance(value, str):
        number = parse_size(value)
    if number is None:
        wanted = "a size such as 8 MiB, 8 MB or 8388608" if key.is_size else "a whole number"
        raise TargetError(f"{name} must be {wanted}, not {value!r}")
    return number


def _whole_number(value: Any) -> int | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, str) and re.fullmatch(r"0x[0-9a-f]+", value, re.IGNORECASE):
        return int(value, 16)
    try:
        number = float(value)  # Exact for every value within a key's limits.
    except (TypeError, ValueError, OverflowError):
        return None
    return int(number) if number.is_integer() else None
