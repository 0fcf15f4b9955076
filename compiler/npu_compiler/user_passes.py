"""The passes that users add, from their scripts or by entry points."""

from __future__ import annotations

import inspect
import re
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from npu_compiler.entry_points import load_entry_points
from npu_compiler.errors import CompileError, first_words
from npu_compiler.mlir import ir
from npu_compiler.passes import NAMES
from npu_visa.errors import suggestion


@dataclass(frozen=True, eq=False)
class UserPass:
    name: str
    function: Callable[[ir.Module], object]
    # How many of our own passes come before it.
    position: int
    # Those that go after a pass come ahead of those that go before the next.
    is_before: bool

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, module: ir.Module) -> None:
        try:
            result = self.function(module)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise CompileError(
                f"the pass {self.name} raised {type(error).__name__} at {frame.filename}:"
                f"{frame.lineno}: {first_words(error)}"
            ) from error
        if result is not None and result is not module:
            raise CompileError(f"the pass {self.name} must change its module, and return nothing")


_lock = threading.RLock()
_registered: list[UserPass] = []


def register(
    function: Callable[[ir.Module], object], before: str | None, after: str | None
) -> UserPass:
    if not callable(function):
        raise TypeError(f"a pass is a function of a module, not {function!r}")
    if (before is None) == (after is None):
        raise TypeError("give just one of before= and after=, with the name of a pass")
    if (anchor := before or after) not in NAMES:
        hint = suggestion(str(anchor), NAMES)
        raise ValueError(f"there is no pass {anchor!r}{hint}; `npu opt --list` names them")
    position = NAMES.index(anchor) if before else NAMES.index(anchor) + 1
    if not 0 < position < len(NAMES):
        raise ValueError(f"a pass must run after {NAMES[0]} and before {NAMES[-1]}")
    with _lock:
        name = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))
        while name in (*NAMES, *(each.name for each in _registered)):
            name += "_"
        _registered.append(added := UserPass(name, function, position, before is not None))
    return added


def unregister(added: UserPass) -> None:
    with _lock:
        _registered[:] = [each for each in _registered if each is not added]


def all_user_passes() -> list[UserPass]:
    """In the order that they run."""
    load_entry_points()
    with _lock:
        return sorted(_registered, key=lambda each: (each.position, each.is_before))
