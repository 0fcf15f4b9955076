"""A compiler and a simulator for an NPU: real values, and the cycles that they cost.

Installing the package gives JAX the device `jax.devices("npu")[0]`. The names here measure it,
and extend its compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from libnpu._estimate import estimate
    from libnpu._profile import profile
    from libnpu._register_pass import register_pass
    from libnpu._report.report import Report
    from npu_visa.target import Target, load_target

__all__ = ["Report", "Target", "estimate", "load_target", "profile", "register_pass"]
__version__ = "0.2.0"

# Every JAX process imports this package, so a name is loaded only when it is used.
_HOMES = {
    "Report": "libnpu._report.report",
    "Target": "npu_visa.target",
    "estimate": "libnpu._estimate",
    "load_target": "npu_visa.target",
    "profile": "libnpu._profile",
    "register_pass": "libnpu._register_pass",
}


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return importlib.import_module("libnpu.kernels")
    if name not in _HOMES:
        raise AttributeError(f"module 'libnpu' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "kernels", "__version__"]
