"""Reductions of one matrix by Householder reflectors, I - tau v vᴴ, in LAPACK's conventions."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax


def norm(x: Array) -> Array:
    """Along the first axis. Scaling keeps the squares from overflowing or vanishing."""
    magnitudes = abs(x)
    largest = magnitudes.max(0)
    return largest * jnp.sqrt(jnp.square(magnitudes / jnp.where(largest == 0, 1, largest)).sum(0))


def reflector(x: Array, j: Array | int) -> tuple[Array, Array, Array]:
    """v, tau and what is kept of x: beta at j, where x[j:] goes to (beta, 0, ...), and v after."""
    i = jnp.arange(len(x))
    alpha, tail = x[j], jnp.where(i > j, x, 0)
    is_done = (tail == 0).all() & (alpha.imag == 0)
    length = norm(jnp.where(i >= j, x, 0))
    beta = jnp.where(is_done, alpha.real, -jnp.copysign(length, alpha.real))
    v = jnp.where(i == j, 1, tail / jnp.where(is_done, 1, alpha - beta))
    tau = jnp.where(is_done, 0, (beta - alpha) / jnp.where(is_done, 1, beta))
    return v, tau, jnp.where(i > j, v, jnp.where(i == j, beta, x))


def _eliminate(a: Array, row: Array, column: Array) -> tuple[Array, Array, Array]:
    """Clear a column below a row and keep v there. The later columns are reflected with it."""
    v, tau, kept = reflector(a[:, column], row)
    reflected = a - jnp.outer(v, tau.conj() * (v.conj() @ a))
    j = jnp.arange(a.shape[1])
    return jnp.where(j > column, reflected, jnp.where(j == column, kept[:, None], a)), v, tau


def hessenberg(a: Array) -> tuple[Array, Array]:
    """Qᴴ A Q, with Q's vectors below the subdiagonal, and its taus."""

    def step(a: Array, j: Array) -> tuple[Array, Array]:
        a, v, tau = _eliminate(a, j + 1, j)
        return a - jnp.outer(tau * (a @ v), v.conj()), tau

    return lax.scan(step, a, jnp.arange(len(a) - 1))


def tridiagonal(a: Array, *, lower: bool) -> tuple[Array, ...]:
    """The Hessenberg form of a Hermitian matrix, of which one triangle is read and replaced."""
    if not lower:
        return tuple(map(jnp.flip, tridiagonal(jnp.flip(a), lower=True)))
    below = jnp.tril(a, -1)
    h, taus = hessenberg(below + below.conj().T + jnp.diag(a.diagonal().real))
    diagonal = h.diagonal().real
    packed = jnp.tril(h, -1) + jnp.diag(diagonal) + jnp.triu(a, 1)
    return packed, diagonal, h.diagonal(-1).real, taus


def pivoted_qr(a: Array, leading: Array, **_: object) -> tuple[Array, Array, Array]:
    """R with Q's vectors below it, the columns' order counted from 1, and Q's taus.

    Each step takes the longest column that is left, once those marked as leading are used up.
    """
    rows, columns = map(jnp.arange, a.shape)

    def step(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        a, order = state
        lengths = jnp.where(leading[order] != 0, jnp.inf, norm(jnp.where(rows >= j, a.T, 0).T))
        pivot = jnp.argmax(jnp.where(columns >= j, lengths, -1))
        swap = jnp.where(columns == j, pivot, jnp.where(columns == pivot, j, columns))
        a, _, tau = _eliminate(a[:, swap], j, j)
        return (a, order[swap]), tau

    (a, order), taus = lax.scan(step, (a, columns), jnp.arange(min(a.shape)))
    return a, order + 1, taus
