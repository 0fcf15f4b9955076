"""`npu doctor`: try each part of an installation, and say what to do about those that fail."""

from __future__ import annotations

import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import libnpu
from libnpu import _client, _driver, _versions
from libnpu._text import counted, printable
from libnpu._torch import installation

_REINSTALL = "install libnpu again, with pip"
_TRIAL_SECONDS = 120

# Each trial prints the cycles that it took. Sums of small integers are exact on any chip.
_KERNEL_TRIAL = '''
import numpy as np
from libnpu import _client, _driver, _runtime, load_target
from libnpu.cli._recipe import Recipe

listing = b"""
    .input x f32[8]
    .output y f32[8]
    .tile t 32
    coreid core
    bne core, 0, end
    load f32[8]@t, f32[8]@x
    vadd f32[8]@t, f32[8]@t, f32[8]@t
    store f32[8]@y, f32[8]@t
end:
    halt
"""
x = np.arange(8, dtype=np.float32)
target = _client.device_target() if _driver.address() else load_target("edge")
binary = Recipe("trial.visa", listing).build(load_target(target, {"chips": 1}))
result = _runtime.run(binary, [x])
assert (result.outputs[0] == 2 * x).all(), "the result is wrong"
print(result.report.cycles)
'''
_JAX_TRIAL = """
import jax, libnpu, numpy as np

x = np.arange(16, dtype=np.float32).reshape(4, 4)
with libnpu.profile() as profile:
    y = jax.jit(jax.numpy.matmul)(*jax.device_put((x, x), jax.devices("npu")[0]))
assert (np.asarray(y) == x @ x).all(), "the result is wrong"
print(profile.report.cycles)
"""
_TORCH_TRIAL = """
import libnpu

with libnpu.profile() as profile:
    import torch, torch_xla

    x = torch.arange(16.0).reshape(4, 4)
    y = x.to(torch_xla.device())
    assert (y @ y).cpu().equal(x @ x), "the result is wrong"
print(profile.report.cycles)
"""


class _Absent(Exception):
    """An optional part is not in use."""


def examine() -> bool:
    """Print a line for each part, and return whether all are sound."""
    checks: dict[str, Callable[[], str]] = {
        "libnpu": _package,
        "simulator": _simulator,
        "driver": _driver_in_use,
        "target": _target,
        "jax": _jax,
        "cache": _cache,
        "pytorch": _pytorch,
    }
    is_sound = True
    for part, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except _Absent as reason:
            verdict, finding = "unused", str(reason)
        except Exception as error:
            verdict, finding, is_sound = "FAILED", str(error), False
        print(printable(f"{part:<10} {verdict:<7} {finding}"), flush=True)
    return is_sound


def _package() -> str:
    if "npu" not in metadata.entry_points(group="jax_plugins").names:
        raise RuntimeError(f"JAX cannot find the plugin; {_REINSTALL}")
    python = f"Python {platform.python_version()} on {platform.machine()}"
    return f"{libnpu.__version__} in {Path(libnpu.__file__).parent}, for {python}"


def _simulator() -> str:
    return f"a kernel gave the right values in {_trial(_KERNEL_TRIAL, NPU_DRIVER='')}"


def _driver_in_use() -> str:
    if not (address := _driver.address()):
        header = metadata.distribution("libnpu").locate_file("libnpu/include/npu_driver.h")
        raise _Absent(f"NPU_DRIVER is unset; to write one, include {header}")
    return f"{address} gave a kernel's right values in {_trial(_KERNEL_TRIAL)}"


def _target() -> str:
    target = _client.device_target()
    return f"{target.name}, {counted(target.chips, 'chip')} of {counted(target.cores, 'core')}"


def _jax() -> str:
    if fault := _versions.jax_fault():
        raise RuntimeError(fault)
    if not _versions.is_npu_asked_for() and (platforms := os.environ.get("JAX_PLATFORMS")):
        raise RuntimeError(f"JAX_PLATFORMS={platforms} hides the NPU; unset it, or add npu to it")
    return f"{_versions.installed('jax')} compiled a product, and ran it in {_trial(_JAX_TRIAL)}"


def _cache() -> str:
    if _versions.jax_fault():
        raise _Absent("it belongs to the compiler, which needs jaxlib")
    from npu_compiler import cache

    if (kept := cache.from_environment()) is None:
        raise _Absent("it is off, so every program is compiled again")
    try:
        kept.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=kept.folder).close()
    except OSError as error:
        raise _Absent(f"{kept.folder}: {error.strerror}; set NPU_CACHE to another folder") from None
    return str(kept.folder)


def _pytorch() -> str:
    if importlib.util.find_spec("torch_xla") is None:
        raise _Absent("torch_xla is not installed; libnpu's extra `torch` brings it")
    if advice := installation.version_advice():
        raise RuntimeError(advice)
    cycles = _trial(_TORCH_TRIAL, PJRT_DEVICE="NPU")
    return f"{_versions.installed('torch')} compiled a product, and ran it in {cycles}"


def _trial(code: str, **environment: str) -> str:
    """Run code in a process of its own, since a broken library may end the one that loads it."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", code],
            env=os.environ | {"NPU_CACHE": "off"} | environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"a trial gave no answer in {_TRIAL_SECONDS} s") from None
    if done.returncode < 0:
        raise RuntimeError(f"a trial crashed ({signal.strsignal(-done.returncode)}); {_REINSTALL}")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        is_import = last_line.startswith(("ImportError", "ModuleNotFoundError"))
        raise RuntimeError(f"{last_line}; {_REINSTALL}" if is_import else last_line)
    return counted(int(done.stdout.split()[-1]), "cycle")
