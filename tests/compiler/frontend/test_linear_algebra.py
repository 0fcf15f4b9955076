import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

TOLERANCES = {np.float32: 1e-4, np.complex128: 1e-11}
both_types = pytest.mark.parametrize("dtype", TOLERANCES)


def positive_definite(a):
    return a @ a.conj().mT / a.shape[-1] + np.eye(a.shape[-1], dtype=a.dtype)


@both_types
@pytest.mark.parametrize("n", [1, 6, 300])
def test_cholesky(front, normal, dtype, n):
    a = positive_definite(normal(2, n, n, dtype=dtype))
    (factor,) = front.evaluate(jnp.linalg.cholesky, a)
    np.testing.assert_allclose(factor, np.linalg.cholesky(a), atol=TOLERANCES[dtype])


def test_cholesky_of_an_indefinite_matrix_is_nan(front):
    front.check(
        jnp.linalg.cholesky, np.float32([[[4, 2], [2, 2]], [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    )


@both_types
def test_every_form_of_triangular_solve(front, normal, dtype):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    forms = [
        dict(zip(names, flags, strict=True)) for flags in itertools.product([False, True], repeat=5)
    ]
    a, b = normal(2, 4, 4, dtype=dtype) + 4 * np.eye(4, dtype=dtype), normal(2, 4, 4, dtype=dtype)

    def solve(a, b):
        return [lax.linalg.triangular_solve(a, b, **form) for form in forms]

    front.check(solve, a, b, tolerance=TOLERANCES[dtype])


def test_a_large_triangular_solve(front, normal):
    a = positive_definite(normal(270, 270))
    front.check(
        lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True),
        a,
        normal(270, 3),
        tolerance=1e-4,
    )


@both_types
@pytest.mark.parametrize("shape", [(1, 1), (2, 7, 4), (3, 6), (140, 131)])
def test_qr_equals_lapack(front, normal, dtype, shape):
    a = normal(*shape, dtype=dtype)
    for got, want in zip(
        front.evaluate(lax.linalg.qr, a), np.linalg.qr(a, "complete"), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=TOLERANCES[dtype])


def test_qr_of_degenerate_columns(front):
    front.check(lax.linalg.qr, np.float32([[0, 3e30, 1], [0, 0, 2], [0, 4e30, 2]]), tolerance=1e-5)


@both_types
@pytest.mark.parametrize("n", [1, 2, 7, 40])
def test_eigh(front, normal, dtype, n):
    a = positive_definite(normal(2, n, n, dtype=dtype))
    a[1] = 1  # Its eigenvalues repeat.
    values, vectors = front.evaluate(jnp.linalg.eigh, a)
    tolerance = TOLERANCES[dtype]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), atol=tolerance)
    np.testing.assert_allclose(a @ vectors, vectors * values[:, None], atol=tolerance)
    np.testing.assert_allclose(vectors.conj().mT @ vectors, [np.eye(n)] * 2, atol=tolerance)


def test_eigh_of_nan_ends(front):
    assert all(np.isnan(x).all() for x in front.evaluate(jnp.linalg.eigh, np.full((3, 3), np.nan)))


def test_singular_values(front, normal):
    front.check(jnp.linalg.svdvals, normal(9, 4), tolerance=1e-4)
