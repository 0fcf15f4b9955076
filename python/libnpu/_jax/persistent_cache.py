"""Lets JAX's own compilation cache hold the NPU's executables, under keys that tell them apart."""

from __future__ import annotations

import hashlib
import types
from typing import Any

from jax._src import compilation_cache, config

from libnpu import _client
from libnpu._jax.topology import is_compile_only


def register(platform: str) -> None:
    stock_is_used, stock_key = compilation_cache.is_cache_used, compilation_cache.get_cache_key

    def is_cache_used(backend: Any) -> bool:
        if backend.platform != platform:
            return stock_is_used(backend)
        if not config.compilation_cache_dir.value:  # Or JAX would still work out every key.
            return False
        # JAX has a fixed list of the platforms whose executables can be stored.
        stand_in: Any = types.SimpleNamespace(platform="cpu", runtime_type=backend.runtime_type)
        return stock_is_used(stand_in) and not is_compile_only(backend) and _may_store()

    def get_cache_key(
        module: Any, devices: Any, options: Any, backend: Any, *rest: Any, **more: Any
    ) -> str:
        key = stock_key(module, devices, options, backend, *rest, **more)
        if backend.platform != platform:
            return key
        name, _, digest = key.rpartition("-")
        return f"{name}-{hashlib.sha256((digest + _own_key(module)).encode()).hexdigest()}"

    vars(compilation_cache).update(is_cache_used=is_cache_used, get_cache_key=get_cache_key)


def _may_store() -> bool:
    from npu_compiler import pipeline

    return pipeline.may_be_cached()


def _own_key(module: Any) -> str:
    """JAX's knows a target only by its name, and leaves out the scopes and lines of reports."""
    from npu_compiler import Options, cache, mlir

    options = Options.from_overrides({})  # The environment's. JAX's key has the program's own.
    return cache.key_of(mlir.bytecode_of(module), _client.device_target(), options)
