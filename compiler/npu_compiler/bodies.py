"""The bodies that users give to custom calls and composites, by name."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_compiler.entry_points import load_entry_points


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class BodyError(Exception):
    """The user's function failed. The message says what it raised, and where."""


# From a call's operands, results and attributes to the bytecode of a module that computes it.
Body = Callable[[Sequence[ArrayType], Sequence[ArrayType], Mapping[str, Any]], bytes]

_lock = threading.Lock()
_registered: dict[str, Body] = {}


def register(name: str, body: Body | None) -> None:
    """It takes the place of any that the name had. None leaves it with no body."""
    with _lock:
        if body is None:
            _registered.pop(name, None)
        else:
            _registered[name] = body


def all_bodies() -> dict[str, Body]:
    load_entry_points()
    with _lock:
        return dict(_registered)
