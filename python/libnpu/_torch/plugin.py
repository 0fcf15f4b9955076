"""The entry point that torch_xla loads on import, whichever device it is to use. Keep it cheap."""

from __future__ import annotations

import os

import torch
import torch_xla
from torch_xla.experimental.plugins import DevicePlugin

from libnpu._torch import autocast, installation

# torch_xla sets the variable itself, once it has loaded this.
WAS_NAMED = "PJRT_DEVICE" in os.environ


class NpuPlugin(DevicePlugin):
    """torch_xla makes one on import, and calls it only once PJRT_DEVICE=NPU is put to use."""

    def __init__(self) -> None:
        super().__init__()
        # The op that creates the client has already chosen its kernel.
        if os.environ.get("PJRT_DEVICE") == "NPU":
            from libnpu._torch import lowerings

            lowerings.register()

    def library_path(self) -> str:
        from libnpu import _client

        if advice := installation.version_advice():
            raise RuntimeError(advice)
        return _client.prepare_plugin()

    def client_create_options(self) -> dict[str, str | int]:
        from libnpu import _client
        from libnpu._torch import lowerings, scopes

        if torch.distributed.is_initialized() and torch.distributed.get_backend() == "xla":
            _refuse_processes(torch.distributed.get_world_size())
        _record_sources()
        autocast.register()
        scopes.register()
        lowerings.register()  # The variable may have been set since the import.
        # For a limit of the TPU's, torch_xla wraps long argument lists, and garbles source lines.
        os.environ.setdefault("XLA_PARAMETER_WRAPPING_THREADSHOLD", str(2**31 - 1))
        return _client.client_options()

    def configure_single_process(self) -> None:
        """One process sees all of the chips, so there is nothing to choose."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        _refuse_processes(local_world_size)


def _refuse_processes(count: int) -> None:
    """Each would simulate chips of its own, and take itself for the whole world."""
    if count > 1:
        raise NotImplementedError(
            f"the NPU's chips cannot be shared among {count} processes; use SPMD mode "
            "(torch_xla.runtime.use_spmd) in one"
        )


def _record_sources() -> None:
    """A program is often compiled before a profile starts, so it must carry its lines already."""
    if "XLA_IR_DEBUG" not in os.environ:
        torch_xla._XLAC._set_ir_debug(True)
