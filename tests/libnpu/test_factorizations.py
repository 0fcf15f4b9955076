"""The factorisations that are written in JAX, against LAPACK's or their definitions."""

import jax
import numpy as np
import pytest
from jax import lax


def random(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype is np.complex64 else real).astype(dtype)


def on(device, function, a):
    return jax.tree.map(np.asarray, jax.jit(function)(jax.device_put(a, device)))


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def hard_matrices(dtype):
    """Dense, cyclic (which the usual shifts leave alone), defective, zero, huge and tiny."""
    dense, one = random((5, 5), dtype), np.eye(5, dtype=dtype)
    return np.stack(
        [dense, np.roll(one, 1, 0), one + np.eye(5, k=1), 0 * one, dense * 1e25, dense * 1e-25]
    ).astype(dtype)


def assert_small(residuals, matrices):
    assert (abs(residuals).max((-2, -1)) <= 1e-5 * abs(matrices).max((-2, -1))).all()


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lax.linalg.hessenberg, (2, 5, 5), np.float32),
        (lax.linalg.hessenberg, (1, 1), np.float32),
        (lambda a: lax.linalg.tridiagonal(a, lower=False), (4, 4), np.complex64),
        (lambda a: lax.linalg.qr(a, pivoting=True), (2, 4, 6), np.float32),
        (lax.linalg.eig, (3, 0, 0), np.float32),
        (lax.linalg.schur, (2, 2), np.float32),
    ],
)
def test_the_conventions_are_lapacks(npu, function, shape, dtype):
    a = random(shape, dtype)
    expected = on(jax.devices("cpu")[0], function, a)
    for ours, theirs in zip(on(npu, function, a), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


def checked_schur_form(device, a):
    t, z = on(device, lax.linalg.schur, a)
    assert_small(z @ t @ adjoint(z) - a, a)
    np.testing.assert_allclose(adjoint(z) @ z - np.eye(5), 0, atol=1e-5)
    return t


def test_a_real_schur_form_keeps_conjugates_in_standard_blocks(npu):
    a = hard_matrices(np.float32)
    t = checked_schur_form(npu, a)
    assert not np.tril(t, -2).any()
    for form, matrix in zip(t, a, strict=True):
        pairs = np.flatnonzero(form.diagonal(-1))
        assert len(pairs) == (np.linalg.eigvals(matrix).imag > 0).sum()
        assert (form[pairs, pairs] == form[pairs + 1, pairs + 1]).all()


def test_a_complex_schur_form_is_triangular(npu):
    assert not np.tril(checked_schur_form(npu, hard_matrices(np.complex64)), -1).any()


def test_eig(npu):
    roots = [1e-4, 1e-2, 1, 1e2, 1e4]  # The small ones are lost unless the matrix is balanced.
    companion = np.eye(len(roots), k=-1)
    companion[0] = -np.poly(roots)[1:]
    a = np.float32([*hard_matrices(np.float32), companion, np.full((5, 5), np.nan)])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        results = on(npu, lax.linalg.eig, a)
    assert all(np.isnan(result[-1]).all() for result in results)
    a, values, left, right = (x[:-1] for x in (a, *results))
    assert_small(a @ right - right * values[:, None], a)
    assert_small(adjoint(a) @ left - left * values[:, None].conj(), a)
    np.testing.assert_allclose(np.linalg.norm([left, right], axis=-2), 1, atol=1e-5)
    np.testing.assert_allclose(np.poly(values[0]), np.poly(a[0]), rtol=1e-4)
    np.testing.assert_allclose(np.sort(values[-1]), roots, rtol=1e-3)


def test_a_tridiagonal_solve_pivots(npu):
    below, above, x = random((3, 2, 6), np.float32)
    matrices = [np.diag(p[1:], -1) + np.diag(q[:-1], 1) for p, q in zip(below, above, strict=True)]

    def solve(b):
        return lax.linalg.tridiagonal_solve(below, 0 * below, above, b)

    np.testing.assert_allclose(on(npu, solve, matrices @ x[..., None])[..., 0], x, atol=1e-4)


def test_a_singular_tridiagonal_system_gives_nans_or_a_null_vector(npu):
    def solve(ones):
        b = np.float32([[1], [0]])
        return [
            lax.linalg.tridiagonal_solve(ones, ones, ones, b, perturb_singular=perturbs)
            for perturbs in (False, True)
        ]

    plain, perturbed = on(npu, solve, np.ones(2, np.float32))
    assert np.isnan(plain).all()
    np.testing.assert_allclose(perturbed[:, 0], [2**23, -(2**23)], rtol=1e-6)
