"""Devices that can be compiled for and run nothing, from `topologies.get_topology_desc`."""

from __future__ import annotations

import threading
from typing import Any

from jax._src import compiler, xla_bridge
from jax._src.lib import _jax

from libnpu import _client, _native
from npu_visa.target import load_target

_compiling = threading.Lock()


def is_compile_only(backend: Any) -> bool:
    return isinstance(backend, _jax.CompileOnlyPyClient)


def register(platform: str) -> None:
    stock = xla_bridge._topology_factories[platform]
    stock_compile = compiler.backend_compile_and_load

    def make_topology(name: str = "", **keys: Any) -> Any:
        """The name is a target's, and the keys, such as `chips`, change it."""
        target = load_target(name or _client.device_target(), keys)
        return stock(target.name, **_client.topology_options(target))

    def compile_and_load(backend: Any, *args: Any, **kwargs: Any) -> Any:
        if backend.platform != platform or not is_compile_only(backend):
            return stock_compile(backend, *args, **kwargs)
        with _compiling:  # plugin/topology.h says why it takes two calls.
            try:
                return stock_compile(backend, *args, **kwargs)
            except RuntimeError:
                if not _native.compile_deferred():
                    raise
            return stock_compile(backend, *args, **kwargs)

    xla_bridge._topology_factories[platform] = make_topology
    vars(compiler).update(backend_compile_and_load=compile_and_load)
