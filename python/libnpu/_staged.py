"""What a framework hands over to be estimated."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Staged(NamedTuple):
    """One launch."""

    module: bytes
    # For the module's first arguments: the value if it is known, and otherwise None.
    inputs: Sequence[np.ndarray | None] = ()
    compiler_options: Mapping[str, Any] = types.MappingProxyType({})
    # For the report.
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
