"""The decompositions that JAX withholds from platforms that it does not know."""

import jax
import jax.numpy as jnp
import numpy as np

MATRIX = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)


def test_eigh(npu):
    symmetric = MATRIX.T @ MATRIX
    values, vectors = map(np.asarray, jnp.linalg.eigh(jax.device_put(symmetric, npu)))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(symmetric), atol=1e-4)
    np.testing.assert_allclose(symmetric @ vectors, vectors * values, atol=1e-4)


def test_svd(npu):
    factors = jnp.linalg.svd(jax.device_put(MATRIX, npu), full_matrices=False)
    u, values, vt = map(np.asarray, factors)
    np.testing.assert_allclose(values, np.linalg.svdvals(MATRIX), atol=1e-4)
    np.testing.assert_allclose(u * values @ vt, MATRIX, atol=1e-4)


def test_qr(npu):
    q, r = map(np.asarray, jnp.linalg.qr(jax.device_put(MATRIX, npu)))
    np.testing.assert_allclose(q.T @ q, np.eye(5), atol=1e-5)
    np.testing.assert_allclose(q @ np.triu(r), MATRIX, atol=1e-5)
