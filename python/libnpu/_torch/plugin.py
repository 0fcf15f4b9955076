"""The entry point that torch_xla loads on import, whichever device it is to use. Keep it cheap."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch
import torch_xla
from torch_xla._internal import pjrt
from torch_xla.experimental.plugins import DevicePlugin

from libnpu._torch import autocast, installation

# torch_xla sets the variable itself, once it has loaded this.
WAS_NAMED = "PJRT_DEVICE" in os.environ


class NpuPlugin(DevicePlugin):
    """torch_xla makes one on import, and calls it only once PJRT_DEVICE=NPU is put to use."""

    def __init__(self) -> None:
        super().__init__()
        self._own_chip: int | None = None
        _launch_on_the_npu()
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
        from libnpu._torch import lowerings, pallas, scopes

        group = torch.distributed
        if self._own_chip is None and group.is_initialized() and group.get_backend() == "xla":
            self.configure_multiprocess(group.get_rank(), group.get_world_size())
        _record_sources()
        autocast.register()
        scopes.register()
        pallas.register()
        lowerings.register()  # The variable may have been set since the import.
        # For a limit of the TPU's, torch_xla wraps long argument lists, and garbles source lines.
        os.environ.setdefault("XLA_PARAMETER_WRAPPING_THREADSHOLD", str(2**31 - 1))
        return _client.client_options(self._own_chip)

    def configure_single_process(self) -> None:
        """One process sees all of the chips, so there is nothing to choose."""

    def configure_multiprocess(self, local_rank: int, local_world_size: int) -> None:
        if local_world_size > 1:
            from libnpu._torch import processes

            _check_chips_are_shared(local_world_size)
            processes.trace_alike()
            processes.reduce_through_views()
            self._own_chip = local_rank


def _launch_on_the_npu() -> None:
    """torch_xla's own launch has no server, and leaves the others running if a replica fails."""
    stock = pjrt.run_multiprocess

    @functools.wraps(stock)
    def run_multiprocess(fn: Any, *args: Any, start_method: str = "spawn", **kwargs: Any) -> Any:
        from libnpu import _client

        if os.environ.get("PJRT_DEVICE") != "NPU" or _client.device_target().chips == 1:
            return stock(fn, *args, start_method=start_method, **kwargs)
        from libnpu._torch import processes

        return processes.launch(functools.partial(fn, *args, **kwargs), start_method)

    pjrt.run_multiprocess = run_multiprocess


def _check_chips_are_shared(processes: int) -> None:
    from libnpu import _client, _driver

    if not _driver.address():
        raise NotImplementedError(
            f"each of these {processes} processes would simulate chips of its own; use "
            "torch_xla.launch or SPMD mode, or start `npu device SOCKET` and set "
            "NPU_DRIVER=unix:SOCKET"
        )
    if (chips := _client.device_target().chips) != processes:
        raise ValueError(f"there are {processes} processes for {chips} chips; each takes one")


def _record_sources() -> None:
    """A program is often compiled before a profile starts, so it must carry its lines already."""
    if "XLA_IR_DEBUG" not in os.environ:
        torch_xla._XLAC._set_ir_debug(True)
