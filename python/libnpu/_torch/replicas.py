"""torch_xla compiles for as many replicas as there are chips, even if it launches only one."""

from __future__ import annotations

import dataclasses
import os

from libnpu._torch.launches import running_bindings
from npu_compiler import Options


def as_launched(options: Options, code_format: str) -> Options:
    """If the program is torch_xla's, the options with the replicas that really run it."""
    bindings = running_bindings()
    if not bindings or (code_format != "hlo" and "XLA_STABLEHLO_COMPILE" not in os.environ):
        return options
    if bindings._xla_get_replication_devices_count() > 1:  # As under `torch_xla.launch`.
        return options
    return dataclasses.replace(options, replicas=None)
