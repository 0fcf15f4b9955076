"""The TPU's generator of random bits, and its kinds of key. The bits here are Threefry's."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from libnpu._jax.pallas.memories import Sram
from libnpu._jax.pallas.plan import Plan

STATE = jax.core.ShapedArray((2,), jnp.uint32)
_THREEFRY = "threefry2x32"


def is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


class Generator:
    """Its state is scratch, which a kernel has once a trace has shown that it draws."""

    def __init__(self, plan: Plan, state: Sram | None) -> None:
        self._plan, self._state = plan, state

    def seed(self, eqn: Any, *seeds: Any) -> None:
        key = jax.random.key(0, impl=_THREEFRY)
        for seed in seeds:
            for word in jax.random.key_data(seed).ravel() if is_key(seed) else [seed]:
                key = jax.random.fold_in(key, word)
        self._used().value = jax.random.key_data(key)

    def draw(self, eqn: Any) -> list[Any]:
        state = self._used()
        following, key = jax.random.split(jax.random.wrap_key_data(state.value, impl=_THREEFRY))
        state.value = jax.random.key_data(following)
        bits = jax.random.bits(key, eqn.params["shape"], jnp.uint32)
        return [jax.lax.bitcast_convert_type(bits, eqn.outvars[0].aval.dtype)]

    def _used(self) -> Sram:
        self._plan.is_settled &= self._state is not None
        self._plan.is_random = True
        return self._state or Sram(None, STATE.shape, STATE.dtype, jnp.zeros_like(STATE))


def split_key(eqn: Any, key: Any) -> list[Any]:
    return list(jax.random.key_data(key).ravel())


def join_key(eqn: Any, *words: Any) -> list[Any]:
    data = jnp.stack(words).astype(jnp.uint32)[None]
    return [jax.random.wrap_key_data(data, impl=eqn.params["impl"].name)]


def definition_of(eqn: Any, key: Any, *rest: Any) -> Any:
    """The jaxpr of an op on one of the TPU's keys, or None for a key of another kind."""
    kind = key.dtype._impl
    if "pallas" not in kind.name or key.ndim:
        return None
    if rest:
        return jax.make_jaxpr(kind.fold_in)(key, *rest)
    width, result = eqn.params["bit_width"], eqn.outvars[0].aval
    return jax.make_jaxpr(
        lambda key: kind.random_bits(key, width, result.shape).astype(result.dtype)
    )(key)
