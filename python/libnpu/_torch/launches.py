"""torch_xla launches from threads of its own, some time after the call that asked has returned."""

from __future__ import annotations

import sys


def wait() -> None:
    """Let the launches that have been asked for finish. Work that is only traced stays pending."""
    bindings = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    if bindings and bindings._xla_runtime_is_initialized():
        bindings._xla_wait_device_ops([])
