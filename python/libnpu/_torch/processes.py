"""`torch_xla.launch`: a process for each chip, and a server of the chips that they share."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import multiprocessing.connection
import os
import pickle
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch_xla
from torch_xla._internal import pjrt
from torch_xla.core import xla_model

from libnpu import _client, _driver, _server

Retire = Callable[[int, str], None]


def launch(fn: Callable[[], Any], start_method: str) -> dict[int, Any]:
    """Each replica's result, by its ordinal. The first to fail ends the rest."""
    if torch_xla._XLAC._xla_runtime_is_initialized():
        raise RuntimeError("the NPU is already in use; call torch_xla.launch before all else")
    count, context = _client.device_target().chips, torch.multiprocessing.get_context(start_method)
    results, running = {}, {}
    with _shared_chips() as (address, retire), contextlib.ExitStack() as processes:
        for ordinal in range(count):
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_replica, args=(fn, ordinal, count, address, writer))
            process.start()
            writer.close()
            processes.callback(process.join)
            processes.push(functools.partial(_kill_on_error, process))
            running[reader] = ordinal, process
        while running:
            for reader in multiprocessing.connection.wait(running):
                ordinal, process = running.pop(reader)
                results[ordinal] = _outcome_of(reader, ordinal, process)
                retire(
                    ordinal,
                    f"replica {ordinal} has returned, and another awaits it in a collective",
                )
    return results


def _kill_on_error(process: Any, kind: type[BaseException] | None, *_: object) -> None:
    if kind:
        process.kill()


def _outcome_of(reader: Any, ordinal: int, process: Any) -> Any:
    try:
        result, error = pickle.loads(reader.recv_bytes())
    except EOFError:
        process.join()
        raise RuntimeError(f"replica {ordinal} ended with exit code {process.exitcode}") from None
    if error:
        raise error
    return result


@contextlib.contextmanager
def _shared_chips() -> Iterator[tuple[str, Retire]]:
    if address := _driver.address():
        yield address, lambda chip, message: None
        return
    with tempfile.TemporaryDirectory(prefix="npu-") as folder:
        path = os.path.join(folder, "chips")
        with _server.serving(path, _client.device_target()) as server:
            yield f"unix:{path}", server.retire


def _replica(fn: Callable[[], Any], ordinal: int, count: int, address: str, writer: Any) -> None:
    os.environ["NPU_DRIVER"] = address
    outcome: tuple[Any, Exception | None]
    try:
        results = pjrt._run_thread_per_device(ordinal, count, fn, pjrt.initialize_multiprocess)
        xla_model.wait_device_ops()
        outcome = results.popitem()[1], None
    except Exception as error:
        error.add_note(f"\nIn replica {ordinal}:\n{traceback.format_exc()}")
        outcome = None, error
    writer.send_bytes(pickle.dumps(outcome))


def trace_alike() -> None:
    """Chips that communicate run one binary, so no graph may depend on its replica's values."""
    # torch_xla would write a 0 or a 1 into the graph, and make equal numbers one argument.
    torch_xla._XLAC._set_xla_handle_special_scalars(False)
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    ctypes.c_int.in_dll(library, "FLAGS_torch_lazy_device_data_cache_size").value = 0
    # To pin a layout, it would pad by the ordinal and then sum.
    xla_model._all_gather_using_all_reduce = lambda value, dim, groups, pin_layout: (
        xla_model.all_gather(value, dim, groups, pin_layout=False)
    )


def reduce_through_views() -> None:
    """An all-reduce in place would leave views as they were, and DDP's gradients may be views."""
    stock = xla_model.all_reduce

    @functools.wraps(stock)
    def all_reduce(reduce_type: str, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(reduce_type, inputs, *args, **kwargs)
        with torch.no_grad():
            for tensor in () if isinstance(inputs, torch.Tensor) else inputs:
                tensor.copy_(tensor.clone())
        return result

    xla_model.all_reduce = all_reduce
