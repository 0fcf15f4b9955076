"""Run XLA's SPMD partitioner, in a child process because it aborts on some valid programs.

jaxlib has no bindings for XLA's passes. So the program is handed to the CPU compiler, which is told
to dump it once it is partitioned.
"""

from __future__ import annotations

import errno
import gc
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npu_compiler import child, hlo, mlir
from npu_compiler.errors import first_words, from_diagnostic
from npu_compiler.mlir import ir

# XLA only logs these: a dump that it could not write, and the check that made it abort.
_FAILED_WRITE = re.compile(r"Could not (?:write XLA debug data|create directory).*[:;] (.*)")
_FAILED_CHECK = re.compile(r"^F\d{4} .*?\] (.*)", re.MULTILINE)
_INVALID = "its output is not valid"
# XLA takes any further ones to belong to another process.
_MAX_CPU_DEVICES = 2048


class Settings(NamedTuple):
    partitions: int
    uses_shardy: bool
    # For each argument and result, whether the partitioner has any say in its sharding.
    open_arguments: list[bool]
    open_results: list[bool]


class PartitionerError(Exception):
    """XLA gave up on the program."""


class PartitionerCrash(PartitionerError):
    """XLA aborted, or wrote a program that is not valid."""


def run_partitioner(program: bytes, settings: Settings) -> bytes:
    """From MLIR bytecode to that of one partition."""
    with _temporary_folder() as folder, child.borrowed() as process:
        try:
            return process.call(_partition, program, settings, folder)
        except child.Crash as crash:
            check = _FAILED_CHECK.search(process.log)
            detail = f": {first_words(check[1])}" if check else ""
            raise PartitionerCrash(f"it {crash}{detail}") from None
        except PartitionerError:
            if failed := _FAILED_WRITE.search(process.log):
                raise _no_room(f"{Path(folder).parent}: {failed[1]}") from None
            raise


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="npu-partition-")
    except OSError as error:
        raise _no_room(error.strerror) from None


def _no_room(reason: str | None) -> OSError:
    return OSError(
        errno.ENOSPC,
        f"cannot write the temporary files that a sharded program needs ({reason}); make space on "
        "that disk, or set TMPDIR to another",
    )


def _partition(program: bytes, settings: Settings, folder: str) -> bytes:
    """This runs in the child."""
    reason = _compile_for_cpu(program, settings, folder)
    # The client has threads for each device, and is in a cycle of references with its devices.
    gc.collect()
    for dump in Path(folder).glob("*after_spmd-partitioning*.hlo.pb"):
        return _verified(dump.read_bytes())
    raise PartitionerError(reason or "it left no partitioned program")


def _compile_for_cpu(program: bytes, settings: Settings, folder: str) -> str | None:
    """Give XLA's error, which does not matter if it came after the dump."""
    client = mlir.xla.get_tfrt_cpu_client(asynchronous=False, num_devices=_devices_for(settings))
    devices = mlir.xla.DeviceList(tuple(client.devices()))
    try:
        client.compile_and_load(program, devices, _compile_options(settings, folder))
    except RuntimeError as error:
        return first_words(error)
    return None


def _devices_for(settings: Settings) -> int:
    """The program never runs there, so partitions may share a device."""
    return min(settings.partitions, _MAX_CPU_DEVICES)


def _verified(dump: bytes) -> bytes:
    """A dump is written before XLA checks it, and a full disk may cut it short anywhere."""
    with mlir.context(len(dump)):
        try:
            local = hlo.to_stablehlo(hlo.module_in(dump))
            ir.Module.parse(local)
        except ir.MLIRError as error:
            raise PartitionerCrash(str(from_diagnostic(error, _INVALID))) from None
        except Exception as error:
            raise PartitionerCrash(f"{_INVALID}: {first_words(error)}") from None
    return local


def _compile_options(settings: Settings, folder: str) -> Any:
    options = mlir.xla.CompileOptions()
    options.num_partitions = settings.partitions
    options.device_assignment = mlir.xla.DeviceAssignment.create(
        np.arange(settings.partitions)[None] % _devices_for(settings)
    )
    options.env_option_overrides = [("xla_enable_rgv3_materialization", False)]
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, settings.uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = settings.open_arguments
    build.allow_spmd_sharding_propagation_to_output = settings.open_results
    debug = build.debug_options
    debug.xla_dump_to, debug.xla_dump_hlo_pass_re = folder, "spmd-partitioning"
    debug.xla_dump_hlo_as_proto, debug.xla_dump_hlo_as_text = True, False
    debug.xla_backend_optimization_level = 0
    return options
