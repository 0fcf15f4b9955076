"""Requests that JAX drops unless it knows the platform. These rules pass them to the compiler."""

from __future__ import annotations

import functools
from typing import Any

import jax
from jax._src import config, core, dispatch
from jax._src.interpreters import mlir
from jax._src.lax import lax
from jax._src.lib.mlir.dialects import hlo


def register(platform: str) -> None:
    mlir.register_lowering(dispatch.device_put_p, _lower_device_put, platform=platform)
    rules = {lax.logistic_p: _logistic}
    if not hasattr(hlo, "exp2"):
        rules[lax.exp2_p] = _exp2
    for primitive, accurate in rules.items():
        rule = functools.partial(_lower_function, mlir._lowerings[primitive].rule, accurate)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower_device_put(ctx: Any, *arrays: Any, devices: Any, **_: Any) -> list[Any]:
    def lower(x: Any, place: Any, given: Any, aval: Any) -> Any:
        if isinstance(place, core.MemorySpace):
            memory = core.mem_space_to_kind(place)
        else:
            memory = place.memory_kind if isinstance(place, jax.sharding.Sharding) else None
        if memory is None or (memory == "device" and ctx.module_context.all_default_mem_kind):
            return x
        crosses = memory == "pinned_host" or given.memory_space is core.MemorySpace.Host
        if crosses and isinstance(place, jax.sharding.NamedSharding) and place.mesh.size > 1:
            x = _constrained(ctx, x, place, aval)
        return mlir.wrap_with_memory_kind(ctx.module_context, x, memory, aval)

    return list(map(lower, arrays, devices, ctx.avals_in, ctx.avals_out))


def _constrained(ctx: Any, x: Any, sharding: Any, aval: Any) -> Any:
    if config.use_shardy_partitioner.value:
        spelled = sharding._to_sdy_sharding(aval.ndim)
    else:
        spelled = sharding._to_xla_hlo_sharding(aval.ndim).to_proto()
    return mlir.wrap_with_sharding_op(ctx, x, aval, spelled)


def _lower_function(usual: Any, accurate: Any, ctx: Any, x: Any, *, accuracy: Any) -> Any:
    """The usual rule spells the function in several ops, whose errors add up."""
    if accuracy in (None, lax.AccuracyMode.DEFAULT):
        return usual(ctx, x, accuracy=accuracy)
    return [accurate(ctx, x, accuracy)]


def _logistic(ctx: Any, x: Any, accuracy: Any) -> Any:
    return hlo.logistic(x, result_accuracy=lax.accuracy_attr(accuracy))


def _exp2(ctx: Any, x: Any, accuracy: Any) -> Any:
    """Older StableHLO has no op for it. `power` is within 0.51 units in the last place."""
    return hlo.power(mlir.full_like_aval(ctx, 2, ctx.avals_out[0]), x)
