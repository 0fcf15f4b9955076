"""Read the attributes of an op, many of which may be absent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npu_compiler.mlir import ir

# A dictionary of strings, which XLA carries along without reading it.
FRONTEND_ATTRIBUTES = "mhlo.frontend_attributes"


def attribute(op: ir.Operation | ir.OpView, name: str, default: Any = None) -> Any:
    attributes = op.attributes
    return attributes[name] if name in attributes else default  # noqa: SIM401 (not a dict)


def value_of(op: ir.Operation, name: str, default: Any = None) -> Any:
    """A number, a flag or a string."""
    found = attribute(op, name)
    return default if found is None else found.value


def integers_of(op: ir.Operation, name: str, default: Sequence[int] = ()) -> list[int]:
    return list(attribute(op, name, default))


def entries_of(dictionary: Iterable[ir.NamedAttribute]) -> dict[str, ir.Attribute]:
    return {entry.name: entry.attr for entry in dictionary}


def call_target_of(op: ir.Operation) -> str | None:
    """None for any op but a custom call."""
    return value_of(op, "call_target_name") if op.name == "stablehlo.custom_call" else None


def config_of(call: ir.Operation) -> dict[str, ir.Attribute]:
    """A custom call's named attributes, which JAX and XLA keep in different places."""
    for name in ("backend_config", "mhlo.backend_config"):
        if isinstance(config := attribute(call, name), ir.DictAttr):
            return entries_of(config)
    return {}


def enum_of(op: ir.Operation, name: str) -> str:
    """The case of an attribute such as `#stablehlo<fft_type RFFT>`, or "" if there is none."""
    return str(attribute(op, name, "")).rpartition(" ")[2].rstrip(">")


def padding_of(op: ir.Operation, rank: int) -> tuple[list[int], list[int]]:
    """The low and the high padding of each axis."""
    found = attribute(op, "padding")
    pairs = np.zeros((rank, 2), int) if found is None or not rank else np.array(found)
    return pairs[:, 0].tolist(), pairs[:, 1].tolist()
