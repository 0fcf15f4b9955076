"""Tell whether an estimate is torch's, and if so start torch_xla on the NPU."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from libnpu._torch import installation
from libnpu._torch.launches import running_bindings
from libnpu._torch.stand_ins import holds_torch


def is_torch_call(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Its arguments decide, since a function of JAX arrays may hold torch's, as torchax's does."""
    import jax

    if holds_torch(*args, *kwargs.values()):
        return True
    leaves = jax.tree.leaves((args, kwargs))
    return not any(hasattr(leaf, "shape") for leaf in leaves) and holds_torch(fn)


def use_the_npu() -> None:
    """On import, torch_xla picks the CPU if no device is named. That choice is not the user's."""
    plugin = sys.modules.get("libnpu._torch.plugin")
    if not running_bindings() and not (plugin.WAS_NAMED if plugin else "PJRT_DEVICE" in os.environ):
        os.environ["PJRT_DEVICE"] = "NPU"
    if (device := os.environ.get("PJRT_DEVICE")) != "NPU":
        raise RuntimeError(
            f"an estimate traces for the NPU, and torch_xla's device is {device}; "
            "set PJRT_DEVICE=NPU"
        )
    try:
        import torch_xla
    except ImportError as error:
        installation.explain(error)
        raise
    torch_xla.device()
