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
from typing import Any

from npu_visa.keys.core import Dma, Matrix, ScalarUnit, Vector
from npu_visa.keys.costs import Area, Energy
from npu_visa.keys.key import MAX_CYCLES, NONE, Key, count_key
from npu_visa.keys.links import Host, Link
from npu_visa.keys.memory import L2, Hbm, Noc, Sram

# Of target files. A file that gives none is of version 1.
FORMAT_VERSION = 1


def _default_of(section: type) -> Any:
    return section(**{f.name: f.metadata["key"].default for f in dataclasses.fields(section)})


# The first release lacked these sections, so its callers do not pass them.
_NO_L2, _NO_NOC, _NO_HOST, _AREA = map(_default_of, (L2, Noc, Host, Area))


@dataclass(frozen=True, kw_only=True)
class Target:
    """A chip. Make one with `load_target`, which validates it."""

    name: str
    clock_mhz: int = count_key("The clock that turns cycles into seconds.", 1, 10**6)
    cores: int = count_key("Cores on the chip.", 1, 1024)
    chips: int = count_key("Chips: a framework's devices, or those that run a binary.", 1, 4096, 1)
    launch_cycles: int = count_key("Cost of starting a program.", 0, MAX_CYCLES)
    barrier_cycles: int = count_key("Cost of a barrier, once all cores reach it.", 0, MAX_CYCLES)
    matrix: Matrix
    vector: Vector
    dma: Dma
    scalar: ScalarUnit
    sram: Sram
    l2: L2 = _NO_L2
    noc: Noc = _NO_NOC
    hbm: Hbm
    link: Link
    host: Host = _NO_HOST
    energy: Energy
    area: Area = _AREA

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
# Those that count only where DRAM has structure.
_HBM_KEYS = [name for name in KEYS if name.startswith("hbm.")]
DRAM_KEYS = _HBM_KEYS[_HBM_KEYS.index("hbm.channels") :]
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
