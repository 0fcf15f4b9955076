"""Everything, besides the program and the target, that changes what the compiler produces."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from npu_compiler.errors import CompileError
from npu_compiler.mlir import xla
from npu_visa.text import parse_flag, parse_size

# Frameworks pass XLA's options too. Ours are told apart by this prefix.
_PREFIX = "npu_"
_KEYS = ("npu_fuse", "npu_l2_bytes", "npu_pin", "npu_search")
_MAX_SEARCH = 64
_SETTING = r"\s*(?:(tiles|order)=\d{1,18}(?:\s*[x,]\s*\d{1,18})*|cores=[1-9]\d{0,8})"


class Pin(NamedTuple):
    """A schedule for the kernel in a named scope. What it leaves out, the compiler chooses."""

    scope: str
    tiles: tuple[int, ...] | None = None
    order: tuple[int, ...] | None = None
    cores: int | None = None

    @staticmethod
    def parse(text: str) -> Pin:
        scope, _, rest = text.rpartition(":")
        if not scope.strip(" /") or not re.fullmatch(f"(?:{_SETTING})+\\s*", rest):
            raise CompileError(
                f"a pin is like 'SCOPE: tiles=128x256 order=1,0 cores=2', not {text.strip()!r}"
            )
        settings: dict[str, Any] = {}
        for setting in re.finditer(_SETTING, rest):
            name, numbers = setting[1] or "cores", [*map(int, re.findall(r"\d+", setting[0]))]
            settings[name] = numbers[0] if name == "cores" else tuple(numbers)
        return Pin(scope.strip().strip("/"), **settings)


def parse_pins(texts: Iterable[str]) -> tuple[Pin, ...]:
    """Each text may hold several, with semicolons between them."""
    return tuple(Pin.parse(part) for text in texts for part in text.split(";") if part.strip())


def parse_search(given: object) -> int:
    if not re.fullmatch("[1-9][0-9]?", str(given)) or int(str(given)) > _MAX_SEARCH:
        raise CompileError(f"a search simulates 1 to {_MAX_SEARCH} schedules, not {given!r}")
    return int(str(given))


@dataclass(frozen=True)
class Options:
    # Off, every op is a kernel of its own.
    fuse: bool = True
    pins: tuple[Pin, ...] = ()
    # The shape of each argument, which settles a program's symbolic dimensions.
    input_shapes: tuple[tuple[int, ...], ...] | None = None
    # The file that held the program, if one did. Such a program may be damaged, and text that has
    # no locations of its own is located there.
    file_name: str | None = None
    # The names of the options that were given and are not ours. Reports list them.
    foreign: tuple[str, ...] = ()
    # How many of each a framework will launch. With no framework, the program alone says.
    replicas: int | None = None
    partitions: int | None = None
    # How many schedules of each kernel are simulated. With 1, the cost model alone decides.
    search: int = 1
    # The most that the program may take of L2 for itself, so that other arrays can stay there.
    l2_bytes: int | None = None

    @classmethod
    def from_overrides(cls, overrides: Mapping[str, Any]) -> Options:
        """From a framework's `compiler_options`, such as `{"npu_fuse": False}`, and NPU_PIN."""
        for key in overrides:
            if key.startswith(_PREFIX) and key not in _KEYS:
                known = ", ".join(_KEYS)
                raise CompileError(f"unknown compiler option {key!r}; the options are {known}")
        if (fuse := parse_flag(given := overrides.get("npu_fuse", True))) is None:
            raise CompileError(f"compiler option npu_fuse must be true or false, not {given!r}")
        foreign = tuple(sorted(key for key in overrides if key not in _KEYS))
        pins = os.environ.get("NPU_PIN", ""), str(overrides.get("npu_pin", ""))
        search = parse_search(overrides.get("npu_search", 1))
        l2_bytes = parse_size(str(size := overrides.get("npu_l2_bytes", "")))
        if l2_bytes is None and size != "":
            raise CompileError(f"compiler option npu_l2_bytes must be a size, not {size!r}")
        return cls(fuse, parse_pins(pins), foreign=foreign, search=search, l2_bytes=l2_bytes)

    def with_counts(self, framework_options: bytes) -> Options:
        """With the replicas and partitions of XLA's CompileOptionsProto."""
        given = xla.CompileOptions.ParseFromString(framework_options)
        return replace(self, replicas=given.num_replicas or 1, partitions=given.num_partitions or 1)
