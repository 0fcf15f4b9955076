"""The entry point that JAX calls as it starts its back ends, in every process. Keep it cheap."""

from __future__ import annotations

from jax._src import xla_bridge

from libnpu import _client
from libnpu._jax import lowerings

PLATFORM = "npu"


def initialize() -> None:
    if PLATFORM in xla_bridge._backend_factories:
        return
    xla_bridge.register_plugin(
        PLATFORM,
        priority=-1,  # Below CPU's, which stays the default.
        library_path=_client.prepare_plugin(),
        options=_client.client_options,
    )
    registration = xla_bridge._backend_factories[PLATFORM]
    registration.experimental = False  # Or JAX prints a warning.
    # A bad NPU_TARGET must not stop a CPU program. JAX raises it when the NPU is asked for.
    registration.fail_quietly = True
    lowerings.register(PLATFORM)
