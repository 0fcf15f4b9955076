"""Packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any


def load(module: str, extra: str, purpose: str) -> Any:
    """Import it, or say which of libnpu's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise RuntimeError(
            f"{purpose} needs {error.name}, which libnpu's extra `{extra}` installs: "
            f'pip install "libnpu[{extra}]"'
        ) from None
