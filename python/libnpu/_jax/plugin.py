"""The entry point that JAX calls as it starts its back ends, in every process.

Keep it cheap. Whatever is wrong with the installation or the target, a CPU program must still run.
"""

from __future__ import annotations

from typing import NoReturn

from jax._src import xla_bridge

from libnpu import _versions

PLATFORM = "npu"
_PRIORITY = -1  # Below CPU's, which stays the default.

_refusal: str | None = None


def initialize() -> None:
    if PLATFORM in xla_bridge._backend_factories:
        return
    if fault := _versions.jax_fault():
        if not _versions.is_npu_asked_for():
            _refuse(f"{fault}, or set JAX_PLATFORMS=npu,cpu to try it as it is")
            return
        _versions.warn_once(fault)
    try:
        _register()
    except Exception as error:
        _refuse(f"the NPU cannot start ({type(error).__name__}: {error}). Run: npu doctor")


def require() -> None:
    """For code that lowers for the NPU, and so needs its rules but none of its devices."""
    initialize()
    if _refusal:
        raise RuntimeError(_refusal)


def _register() -> None:
    from libnpu import _client
    from libnpu._jax import lowerings, persistent_cache, topology

    def client_options() -> dict[str, str | int]:
        from libnpu._jax.pallas import hardware

        hardware.describe(_client.device_target())
        return _client.client_options()

    xla_bridge.register_plugin(
        PLATFORM,
        priority=_PRIORITY,
        library_path=_client.prepare_plugin(),
        options=client_options,
    )
    registration = xla_bridge._backend_factories[PLATFORM]
    registration.experimental = False  # Or JAX prints a warning.
    registration.fail_quietly = True  # JAX raises a bad NPU_TARGET when the NPU is asked for.
    lowerings.register(PLATFORM)
    persistent_cache.register(PLATFORM)
    topology.register(PLATFORM)


def _refuse(reason: str) -> None:
    """Say why there is no NPU now, and again to whoever asks for it."""
    global _refusal
    _refusal = reason
    _versions.warn_once(reason)

    def make_no_client() -> NoReturn:
        raise RuntimeError(reason)

    xla_bridge.register_backend_factory(
        PLATFORM, make_no_client, priority=_PRIORITY, fail_quietly=True
    )
