"""The values of a target's keys, as files, listings and command lines spell them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from npu_visa.errors import TargetError, shown, suggestion
from npu_visa.keys.key import NONE, Key
from npu_visa.target_keys import KEYS
from npu_visa.text import parse_flag, parse_size

Overrides = Mapping[str, Any] | Iterable[str]

# What a target file gives besides keys.
_FILE_FIELDS = ("format_version", "name", "extends")


def parse_overrides(overrides: Overrides | None) -> dict[str, int]:
    """Checked values, by their dotted keys."""
    return _validated(_as_mapping(overrides or {}))


def parse_setting(key: str, value: str) -> tuple[str, int]:
    """A key's dotted name, and a value for it that may be out of range."""
    name = key.strip().lower()
    if name not in KEYS:
        raise TargetError(f"unknown key {name!r}{_hint(name)}")
    return name, _parsed(name, value.strip())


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
    if section and (leaf in KEYS or leaf in _FILE_FIELDS):
        return f"; {leaf!r} belongs above the first [section]"
    same_leaf = [key for key in KEYS if key.endswith(f".{name}")]
    return f"; did you mean {same_leaf[0]!r}?" if same_leaf else suggestion(name, KEYS)


def _value_of(name: str, value: Any) -> int:
    key, number = KEYS[name], _parsed(name, value)
    if not key.minimum <= number <= key.maximum:
        given = value if isinstance(value, str) else shown(number)
        limits = f"from {key.format(key.minimum)} to {key.format(key.maximum)}"
        raise TargetError(f"{name} must be {limits}, not {given}")
    return number


def _parsed(name: str, value: Any) -> int:
    key = KEYS[name]
    if key.is_flag:
        if (flag := parse_flag(value)) is None:
            raise TargetError(f"{name} must be true or false, not {shown(value)}")
        return flag
    number = _whole_number(value)
    if number is None and isinstance(value, str):
        text = value.strip().lower()
        if key.takes_none and text == NONE:
            return 0
        if key.is_size:
            number = parse_size(text.removesuffix("/s") if key.is_per_second else text)
    if number is None:
        raise TargetError(f"{name} must be {_wanted_by(key)}, not {shown(value)}")
    return number


def _wanted_by(key: Key) -> str:
    if key.is_per_second:
        return "a bandwidth such as 25.6 GB/s"
    wanted = "a size such as 8 MiB, 8 MB or 8388608" if key.is_size else "a whole number"
    return f"{wanted}, or {NONE}" if key.takes_none else wanted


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
