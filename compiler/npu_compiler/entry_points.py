"""The installed modules that register passes and bodies as they are imported."""

from __future__ import annotations

import importlib.metadata
import threading

from npu_compiler.errors import CompileError, first_words

GROUP = "libnpu.passes"

_lock = threading.RLock()
# Set once they have been loaded, which is before anything is compiled.
are_loaded = threading.Event()


def load_entry_points() -> None:
    with _lock:
        if are_loaded.is_set():
            return
        for entry in sorted(importlib.metadata.entry_points(group=GROUP), key=str):
            try:
                entry.load()
            except Exception as error:
                raise CompileError(
                    f"cannot load the passes of {entry.value}, an entry point of {GROUP}: "
                    f"{type(error).__name__}: {first_words(error)}"
                ) from error
        are_loaded.set()
