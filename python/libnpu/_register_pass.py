"""Add a pass of one's own to the compiler."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

from npu_compiler import entry_points, user_passes


def register_pass(
    function: Callable[[Any], object], /, *, before: str | None = None, after: str | None = None
) -> Callable[[], None]:
    """Run `function` in every compilation from now on, before or after the pass of that name.

    It is given a `jaxlib.mlir.ir.Module`, which it changes in place. `npu opt --list` names the
    passes, and the IR that each works on. Returns a function that takes the pass out again.
    """
    added = user_passes.register(function, before, after)
    forget_executables("passes")

    def unregister() -> None:
        user_passes.unregister(added)
        forget_executables("passes")

    return unregister


def forget_executables(what: str) -> None:
    """The frameworks keep what they have compiled, and know nothing of passes or bodies."""
    if not entry_points.are_loaded.is_set():
        return
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
    if (metrics := sys.modules.get("torch_xla.debug.metrics")) and metrics.metric_data(
        "CompileTime"
    ):
        warnings.warn(
            f"torch_xla cannot forget the graphs that it has compiled, and they keep the {what} "
            f"that they had; register {what} before the first step",
            RuntimeWarning,
            stacklevel=3,
        )
