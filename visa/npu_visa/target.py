"""Targets by name or from TOML files, with overrides. docs/targets.md has the format."""

from __future__ import annotations

import functools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npu_visa.errors import TargetError, shown, suggestion, too_new
from npu_visa.target_keys import FORMAT_VERSION, KEYS, Target, target_from
from npu_visa.target_rules import changed, check_possible, derived
from npu_visa.target_values import Overrides, parse_overrides, parse_setting
from npu_visa.text import decode_text, format_size, is_text

__all__ = [
    "DEFAULT_TARGET",
    "KEYS",
    "Overrides",
    "Target",
    "built_in_targets",
    "default_target",
    "load_reference",
    "load_target",
    "make_target",
    "parse_overrides",
    "parse_setting",
]

DEFAULT_TARGET = "server"
# Stored files extend these by name, so their values never change.
_BUILT_IN_FOLDER = Path(__file__).with_name("targets")

_MAX_FILE_BYTES = 2**16
# It bounds how deeply a dotted key nests, which costs `tomllib` quadratic time.
_MAX_LINE_LENGTH = 4096
_MAX_KEY_PARTS = 64
_MAX_FILES_EXTENDED = 32

# TOML wants quotes around `none` and a size with a unit, and people leave them out.
_BARE_SIZE = re.compile(
    r"(?im)^([\w. \t]+=[ \t]*)(none|[0-9][0-9_.]*[ \t]*(?:(?:[kmgt]i?)?b|bytes)(?:/s)?)"
    r"(?=[ \t]*(?:#|$))"
)


def built_in_targets() -> list[str]:
    """The names of the targets that ship with libnpu, the default first."""
    names = (path.stem for path in _BUILT_IN_FOLDER.glob("*.toml"))
    return sorted(names, key=lambda name: (name != DEFAULT_TARGET, name))


def default_target() -> str:
    """The name or path of the target to use where none is asked for."""
    return os.environ.get("NPU_TARGET", "").strip() or DEFAULT_TARGET


def load_target(
    target: str | os.PathLike[str] | Target, overrides: Overrides | None = None
) -> Target:
    """A built-in target or a target file, with overrides as a mapping or as `KEY=VALUE` strings."""
    if not isinstance(target, Target):
        target = _load(os.fspath(target), Path(), ())
    if not overrides:
        return target
    return make_target(target.name, changed(target.to_dict(), parse_overrides(overrides)))


def load_reference(reference: str, folder: Path, extended_by: tuple[str, ...] = ()) -> Target:
    """The target that a file in this folder names.

    A bare word is never a path here, or a built-in of a later release could take a file's place.
    """
    is_bare = not {".", "/"} & set(reference)
    if is_bare and reference.lower() not in built_in_targets():
        if os.path.isfile(folder / reference):
            raise TargetError(f"target {reference!r} is not built in; for the file, add './'")
        raise _not_found(reference)
    return _load(reference, folder, extended_by)


def make_target(name: str, values: Mapping[str, Any]) -> Target:
    """A target from the values of its keys. Keys that have defaults may be left out."""
    defaults = {name: key.default for name, key in KEYS.items() if key.default is not None}
    given = parse_overrides(values)
    complete = defaults | given | derived(given)
    if missing := [name for name, key in KEYS.items() if key.is_required and name not in complete]:
        raise TargetError(
            f"no value for {', '.join(missing)}; give every key that has no default, "
            f'or start from another target, as extends = "{DEFAULT_TARGET}" does'
        )
    check_possible(target := target_from(name, complete))
    target.link.sides_for(target.chips)
    return target


def _load(reference: str, folder: Path, extended_by: tuple[str, ...]) -> Target:
    if reference.lower() in built_in_targets():
        return _built_in(reference.lower())
    try:
        path = folder / os.path.expanduser(reference)
    except ValueError:  # No user has such a name.
        raise _not_found(reference) from None
    if not os.path.isfile(path):
        raise _not_found(reference)
    return _read(path, extended_by)


def _not_found(reference: str) -> TargetError:
    names = built_in_targets()
    return TargetError(
        f"target {reference!r} is neither a file nor built in ({', '.join(names)})"
        + suggestion(reference, names)
    )


@functools.cache
def _built_in(name: str) -> Target:
    return _read(_BUILT_IN_FOLDER / f"{name}.toml", ())


def _read(path: Path, extended_by: tuple[str, ...]) -> Target:
    try:
        table = _parse_toml(_text_of(path))
        _check_version(_take(table, "format_version", 1))
        name, base = _take(table, "name", "") or path.stem, _take(table, "extends", "")
        values = parse_overrides(table)
        if not base:
            return make_target(name, values)
        if (real_path := os.path.realpath(path)) in extended_by:
            raise TargetError("it extends itself")
        if len(extended_by) == _MAX_FILES_EXTENDED:
            raise TargetError(f"`extends` goes more than {_MAX_FILES_EXTENDED} deep")
        inherited = load_reference(base, path.parent, (*extended_by, real_path))
        return make_target(name, changed(inherited.to_dict(), values))
    except OSError as error:
        raise TargetError(f"{path}: {error.strerror}") from None
    except TargetError as error:
        raise TargetError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise TargetError(f"a target file is at most {format_size(_MAX_FILE_BYTES)}")
    if not is_text(text := decode_text(data)):
        raise TargetError("a target is a TOML file, and this is not text")
    return text.replace("\N{NO-BREAK SPACE}", " ")  # It comes with text pasted from a web page.


def _parse_toml(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise TargetError(f"line {number} has more than {_MAX_LINE_LENGTH} characters")
        if re.split("[=#]", line)[0].count(".") >= _MAX_KEY_PARTS:
            raise TargetError(f"line {number} has a key of more than {_MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(_BARE_SIZE.sub(r'\1"\2"', text))
    except RecursionError:
        raise TargetError("its brackets nest too deeply; no key takes a list") from None
    except ValueError as error:
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = lines[int(place[1]) - 1] if place else ""
        quoted = f" in {line[:60]!r}" if line else ""
        raise TargetError(f"not valid TOML: {error}{quoted}") from None


def _take(table: dict[str, Any], field: str, default: Any) -> Any:
    """Remove a field that is no key of the chip. Its value has the type of its default."""
    values = [table.pop(name) for name in list(table) if name.lower() == field] or [default]
    if len(values) > 1:
        raise TargetError(f"{field} is given twice")
    if type(values[0]) is not type(default):
        wanted = "a string" if isinstance(default, str) else "a whole number with no quotes"
        raise TargetError(f"{field} must be {wanted}, not {shown(values[0])}")
    return values[0]


def _check_version(version: int) -> None:
    if not 1 <= version < 2**32:
        raise TargetError(f"there is no format version {shown(version)}")
    if version > FORMAT_VERSION:
        raise TargetError(too_new("the target", version, FORMAT_VERSION))
