"""What the kernels share."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas import tpu as pltpu

Ref = Any

# The score of a key that may not be seen. Unlike infinity, it can be subtracted from itself.
HIDDEN = -1e30


def semantics(parallel: int, sequential: int = 0) -> Any:
    """For a grid whose first axes the cores may share."""
    kinds: Any = ("parallel",) * parallel + ("arbitrary",) * sequential
    return pltpu.CompilerParams(dimension_semantics=kinds)


def f32_scratch(*shapes: tuple[int, ...]) -> list[Any]:
    return [pltpu.VMEM(shape, jnp.float32) for shape in shapes]


def product(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def fill(ref: Ref, value: float) -> None:
    ref[...] = jnp.full(ref.shape, value, ref.dtype)


def block_size(name: str, size: int, extent: int) -> int:
    if size < 1:
        raise ValueError(f"{name} must be positive, not {size}")
    return max(min(size, extent), 1)


def are_floats(*arrays: jax.Array) -> bool:
    """An empty array does not count, since it has no blocks."""
    return all(x.size and jnp.issubdtype(x.dtype, jnp.floating) for x in arrays)


def are_integers(*arrays: jax.Array) -> bool:
    return all(x.size and jnp.issubdtype(x.dtype, jnp.integer) for x in arrays)


def mismatch(needs: str, **arrays: jax.Array) -> ValueError:
    given = ", ".join(f"{name} is {x.dtype}{list(x.shape)}" for name, x in arrays.items())
    return ValueError(f"{needs}, but {given}")
