"""The Schur form of one matrix, by Francis's double-shift QR iteration, and its eigenvectors.

The same iteration serves real and complex matrices. It leaves blocks of one or two rows on the
diagonal, and a rotation then splits each block of two whose eigenvalues are of the matrix's type.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from libnpu._jax.householder import hessenberg, norm, reflector

_SWEEPS_PER_ROW = 30
_SWEEPS_BEFORE_ODD_SHIFT = 10


def _deflate(t: Array) -> Array:
    """Zero the subdiagonal where it is lost in the rounding of the elements around it."""
    diagonal, below = abs(t.diagonal()), abs(t.diagonal(-1))
    beside, padded = diagonal[:-1] + diagonal[1:], jnp.pad(below, 1)
    beside = jnp.where(beside == 0, padded[:-2] + padded[2:], beside)
    limits = jnp.finfo(t.dtype)
    is_lost = below <= jnp.maximum(limits.eps * beside, limits.tiny)
    return jnp.where(jnp.diag(is_lost, -1), 0, t)


def _last_block(t: Array) -> tuple[Array, Array]:
    """The first and last rows of the last block of three or more. The last is 0 if none is left."""
    i, is_joined = jnp.arange(len(t)), jnp.pad(t.diagonal(-1) != 0, (1, 0))
    last = jnp.where(is_joined & jnp.roll(is_joined, 1), i, 0).max()
    return jnp.where(~is_joined & (i < last), i, 0).max(), last


def _shifted_column(t: Array, first: Array, last: Array, is_stuck: Array) -> Array:
    """A multiple of (T - s)(T - s')'s first column, for the eigenvalues s, s' of T's corner."""
    top = lax.dynamic_slice(t, (first, first), (3, 2))
    corner = lax.dynamic_slice(t, (last - 1, last - 1), (2, 2))
    # Some matrices, such as permutations, are fixed points of the usual shifts.
    nudge = abs(corner[1, 0]) + abs(t[last - 1, last - 2])
    odd = corner[1, 1] * jnp.eye(2, dtype=t.dtype)
    odd += nudge * jnp.array([[0.75, -0.4375], [1, 0.75]], t.dtype)
    corner = jnp.where(is_stuck, odd, corner)
    scale = jnp.maximum(abs(top).max(), abs(corner).max())
    top, ((a, b), (c, d)) = top / scale, corner / scale
    head = (top[0, 0] - a) * (top[0, 0] - d) - b * c + top[0, 1] * top[1, 0]
    return jnp.stack([head, top[1, 0] * (top[0, 0] - a + (top[1, 1] - d)), top[1, 0] * top[2, 1]])


def _sweep(t: Array, z: Array, first: Array, last: Array, column: Array) -> tuple[Array, Array]:
    """Make a bulge with the column's reflector, and chase it down the block."""
    n = len(t)

    def chase(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        both, column = state
        v, tau, _ = reflector(column, 0)
        rows = lax.dynamic_slice_in_dim(both, k, 3, 0)
        rows -= jnp.outer(v, tau.conj() * (v.conj() @ rows))
        both = lax.dynamic_update_slice_in_dim(both, rows, k, 0)
        columns = lax.dynamic_slice_in_dim(both, k, 3, 1)
        columns -= jnp.outer(tau * (columns @ v), v.conj())
        both = lax.dynamic_update_slice_in_dim(both, columns, k, 1)
        return both, lax.dynamic_slice_in_dim(columns[:, 0], k + 1, 3)

    # Z's columns turn with T's. The last reflector reaches one row and column too far.
    both = jnp.concatenate([jnp.pad(t, (0, 1)), jnp.pad(z, (0, 1))])
    both, _ = lax.fori_loop(first, last, chase, (both, column))
    return jnp.triu(both[:n, :n], -1), both[n + 1 : -1, :n]


def _iterate(t: Array, z: Array) -> tuple[Array, Array]:
    """Sweep a Hessenberg matrix until no block has more than two rows."""

    def is_unfinished(state: tuple[Array, ...]) -> Array:
        t, _, sweeps, _ = state
        has_time = sweeps < _SWEEPS_PER_ROW * max(len(t), 10)
        return (_last_block(t)[1] > 0) & has_time & jnp.isfinite(t).all()

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, z, sweeps, in_vain = state
        first, last = _last_block(t)
        is_stuck = (in_vain + 1) % _SWEEPS_BEFORE_ODD_SHIFT == 0
        t, z = _sweep(t, z, first, last, _shifted_column(t, first, last, is_stuck))
        t = _deflate(t)
        return t, z, sweeps + 1, jnp.where(_last_block(t)[1] == last, in_vain + 1, 0)

    t, z, _, _ = lax.while_loop(is_unfinished, step, (_deflate(t), z, jnp.int32(0), jnp.int32(0)))
    return jnp.where(_last_block(t)[1] > 0, jnp.nan, t), z


def _blocks(t: Array) -> tuple[Array, Array, Array, Array]:
    """(a - d) / 2, b, c and the discriminant of each [[a, b], [c, d]] on the diagonal, scaled."""
    parts = jnp.stack([-jnp.diff(t.diagonal()) / 2, t.diagonal(1), t.diagonal(-1)])
    scale = abs(parts).max(0)
    gap, b, c = parts / jnp.where(scale == 0, 1, scale)
    return gap, b, c, gap * gap + b * c


def _rotate(t: Array, z: Array, chosen: Array, direction: Array) -> tuple[Array, Array]:
    """Turn the first axis of each chosen block to its direction, a column of two."""
    cosine, sine = jnp.where(chosen, direction / jnp.where(chosen, norm(direction), 1), 0)
    diagonal = jnp.pad(cosine, (0, 1)) + jnp.pad(cosine.conj(), (1, 0))
    diagonal = jnp.where(_rows_of(chosen), diagonal, 1)
    rotation = jnp.diag(diagonal) + jnp.diag(sine, -1) - jnp.diag(sine.conj(), 1)
    return rotation.conj().T @ t @ rotation, z @ rotation


def _rows_of(chosen: Array) -> Array:
    return jnp.pad(chosen, (0, 1)) | jnp.pad(chosen, (1, 0))


def _level_pairs(t: Array, z: Array) -> tuple[Array, Array]:
    """Give real blocks with complex eigenvalues their standard form, which has a = d."""
    gap, b, c, discriminant = _blocks(t)
    chosen = (discriminant < 0) & (gap != 0)
    direction = jnp.stack([abs(b + c) + jnp.hypot(b + c, 2 * gap), -2 * gap])
    t, z = _rotate(t, z, chosen, direction.at[1].multiply(jnp.copysign(1, b + c)))
    diagonal = t.diagonal()
    level = jnp.where(jnp.pad(chosen, (1, 0)), jnp.roll(diagonal, 1), diagonal)
    return jnp.fill_diagonal(t, level, inplace=False), z


def _split_pairs(t: Array, z: Array) -> tuple[Array, Array]:
    """Make blocks triangular by turning to an eigenvector. Of conjugates, +i comes first."""
    gap, _, c, discriminant = _blocks(t)
    chosen = (t.diagonal(-1) != 0) & (jnp.iscomplexobj(t) | (discriminant.real >= 0))
    root = jnp.sqrt(jnp.where(chosen, discriminant, 0))
    agreement = (gap.conj() * root).real
    root = jnp.where(jnp.where(agreement == 0, root.imag, agreement) < 0, -root, root)
    t, z = _rotate(t, z, chosen, jnp.stack([gap + root, c]))
    return jnp.where(jnp.diag(chosen, -1), 0, t), z


def _schur(a: Array) -> tuple[Array, Array]:
    t, z = a, jnp.eye(len(a), dtype=a.dtype)
    if len(a) > 2:
        packed, taus = hessenberg(a)
        z = z.at[1:, 1:].set(lax.linalg.householder_product(packed[1:, :-1], taus))
        t, z = _iterate(jnp.triu(packed, -1), z)
    if len(a) > 1:
        t, z = _split_pairs(*((t, z) if jnp.iscomplexobj(a) else _level_pairs(t, z)))
    is_valid = jnp.isfinite(t).all()
    return jnp.where(is_valid, t, jnp.nan), jnp.where(is_valid, z, jnp.nan)


def schur(
    a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_: object
) -> tuple[Array, ...]:
    """T and Z, where A = Z T Zᴴ. A real T keeps a block of two for each pair of conjugates."""
    if sort_eig_vals:
        raise NotImplementedError("schur cannot sort its eigenvalues")
    t, z = _schur(a)
    return (t, z) if compute_schur_vectors else (t,)


def _balance(a: Array) -> tuple[Array, Array]:
    """D⁻¹ A D and D, whose powers of two bring each row's norm near its column's."""

    def level(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, scales, has_changed = state
        column, row = norm(a[:, i]), norm(a[i])
        exponent = jnp.round((jnp.log2(row) - jnp.log2(column)) / 2)
        factor = jnp.ldexp(jnp.ones_like(row), jnp.clip(exponent, -32, 32).astype(jnp.int32))
        helps = jnp.isfinite(exponent) & (column * factor + row / factor < 0.95 * (column + row))
        helps &= abs(jnp.log2(scales[i] * factor)) < jnp.finfo(a.dtype).maxexp // 2
        factors = jnp.where(helps & (jnp.arange(len(a)) == i), factor, 1)
        return a * (factors / factors[:, None]), scales * factors, has_changed | helps

    a, scales, _ = lax.while_loop(
        lambda state: state[2],
        lambda state: lax.fori_loop(0, len(a), level, (*state[:2], jnp.bool(False))),
        (a, jnp.ones(len(a), a.real.dtype), jnp.bool(True)),
    )
    return a, scales


def _triangular_eigenvectors(t: Array) -> Array:
    """Substitute backwards for all columns at once, shrinking those that grow."""
    values, limits = t.diagonal(), jnp.finfo(t.dtype)
    min_gap = jnp.maximum(limits.eps * abs(values), limits.tiny / limits.eps)
    above = jnp.triu(t, 1)

    def substitute(x: Array, i: Array) -> tuple[Array, None]:
        gap, total = values - values[i], above[i] @ x
        gap = jnp.where(abs(gap) < min_gap, min_gap, gap)
        shrink = abs(gap) / jnp.maximum(abs(gap), abs(total))
        return (x * shrink).at[i].add(total * shrink / gap), None

    return lax.scan(substitute, jnp.eye(len(t), dtype=t.dtype), jnp.arange(len(t)), reverse=True)[0]


def eig(
    a: Array, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: object
) -> list[Array]:
    """Eigenvalues, then left and right eigenvectors of length 1, whose largest element is real."""
    balanced, scales = _balance(a)
    t, z = _schur(balanced)
    values, is_real = t.diagonal(), not jnp.iscomplexobj(a)
    if is_real:
        heights = jnp.sqrt(abs(t.diagonal(1))) * jnp.sqrt(abs(t.diagonal(-1)))
        values = lax.complex(values, jnp.pad(heights, (0, 1)) - jnp.pad(heights, (1, 0)))
        t, z = _split_pairs(t.astype(values.dtype), z.astype(values.dtype))

    def normalize(x: Array) -> Array:
        is_largest = jnp.arange(len(x))[:, None] == abs(x).argmax(0)
        x = jnp.where(is_largest, 1, x / jnp.where(is_largest, x, 0).sum(0))
        if is_real:  # Then vectors are exactly real or conjugate, as their values are.
            x = jnp.where(values.imag < 0, jnp.roll(x, 1, 1).conj(), x)
            x = jnp.where(values.imag == 0, x.real, x)
        return jnp.where(jnp.isnan(values), jnp.nan, x / norm(x))

    results = [values]
    if compute_left_eigenvectors:
        left = jnp.flip(_triangular_eigenvectors(jnp.flip(t.conj().T)))
        results.append(normalize(z @ left / scales[:, None]))
    if compute_right_eigenvectors:
        results.append(normalize(z @ _triangular_eigenvectors(t) * scales[:, None]))
    return results
