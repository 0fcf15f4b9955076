import jax
import jax.numpy as jnp
import numpy as np
import pytest

TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
TOLERANCES |= {"complex128": 1e-11, "complex64": 2e-5}


def random_array(rng, spec):
    """An array for a spec such as "f32[3,5]", or the array itself."""
    if not isinstance(spec, str):
        return spec
    name, _, dims = spec.removesuffix("]").partition("[")
    shape = [int(dim) for dim in dims.split(",") if dim]
    if name == "bool":
        return rng.random(shape) < 0.5
    prefixes = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint", "c": "complex"}
    kind = name.rstrip("0123456789")
    dtype = jnp.dtype(prefixes[kind] + name.removeprefix(kind))
    if kind in "iu":
        return rng.integers(-7 * (kind == "i"), 8, shape).astype(dtype)
    imaginary = 1j * rng.standard_normal(shape) if kind == "c" else 0
    return np.asarray(rng.standard_normal(shape) + imaginary).astype(dtype)


def assert_close(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    tolerance = TOLERANCES.get(want.dtype.name, 0)
    if jnp.issubdtype(want.dtype, jnp.inexact):
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        sizes = np.abs(want[np.isfinite(want) & (want != 0)])
        typical = np.median(sizes) if sizes.size else 1
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.fixture
def agrees(npu):
    """Asserts that a function gives on the NPU what it gives on CPU."""

    def check(fn, *specs):
        rng = np.random.default_rng(0)
        with jax.enable_x64(any("64[" in spec for spec in specs if isinstance(spec, str))):
            args = [random_array(rng, spec) for spec in specs]
            with jax.default_device(npu):
                got = jax.jit(fn)(*args)
            want = jax.jit(fn)(*args)
        assert all(leaf.devices() == {npu} for leaf in jax.tree.leaves(got))
        jax.tree.map(assert_close, got, want)

    return check
