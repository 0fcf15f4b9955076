"""Solve one tridiagonal system with partial pivoting, which JAX's portable rule leaves out."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax


def solve(
    below: Array, diagonal: Array, above: Array, b: Array, *, perturb_singular: bool
) -> Array:
    """A row is three coefficients, from the column being cleared, and then its part of b."""
    rows = jnp.column_stack([below, diagonal, above.at[-1].set(0), b])

    def advance(row: Array) -> Array:
        return jnp.concatenate([row[1:3], jnp.zeros_like(row[:1]), row[3:]])

    def eliminate(upper: Array, lower: Array) -> tuple[Array, Array]:
        swaps = abs(lower[0]) > abs(upper[0])
        pivot, other = jnp.where(swaps, lower, upper), jnp.where(swaps, upper, lower)
        return advance(other - jnp.where(other[0] == 0, 0, other[0] / pivot[0]) * pivot), pivot

    last, finished = lax.scan(eliminate, advance(rows[0]), rows[1:])
    rows = jnp.vstack([finished, last])
    pivots = rows[:, 0]
    if perturb_singular:
        largest = abs(rows[:, :3]).max()
        least = jnp.finfo(b.dtype).eps * jnp.where(largest == 0, 1, largest)
        pivots = jnp.where(abs(pivots) < least, jnp.copysign(least, pivots.real), pivots)

    def substitute(later: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        x = (row[3:] - row[1] * later[0] - row[2] * later[1]) / row[0]
        return (x, later[0]), x

    zero = jnp.zeros_like(b[0])
    _, x = lax.scan(substitute, (zero, zero), rows.at[:, 0].set(pivots), reverse=True)
    return jnp.where((pivots == 0).any(), jnp.nan, x)
