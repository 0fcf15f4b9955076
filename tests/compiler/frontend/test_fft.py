import jax
import jax.numpy as jnp
import numpy as np
import pytest

from npu_compiler.errors import CompileError


@pytest.mark.parametrize("length", [1, 2, 17, 64, 65, 67, 134, 4100])
def test_any_length(front, normal, length):
    def transforms(x, z):
        return jnp.fft.fft(z), jnp.fft.ifft(z), jnp.fft.rfft(x), jnp.fft.irfft(z, length)

    front.check(
        transforms, normal(2, length), normal(2, length, dtype=np.complex64), tolerance=1e-5
    )


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 71, 1, 6)])
def test_several_axes_in_double_precision(front, normal, shape):
    def transforms(x, z):
        return [f(y, axes=(-3, -2, -1)) for f, y in pairs(x, z)]

    def pairs(x, z):
        return (jnp.fft.fftn, z), (jnp.fft.ifftn, z), (jnp.fft.rfftn, x), (jnp.fft.irfftn, z)

    front.check(
        transforms, normal(*shape, dtype=float), normal(*shape, dtype=complex), tolerance=1e-13
    )


def test_a_long_transform_is_a_few_short_ones(front):
    text, _ = front.transform(
        front.lower(jnp.fft.fft, jax.ShapeDtypeStruct((64**2,), np.complex64))
    )
    assert text.count("stablehlo.dot_general") == 2 * 4


def test_a_transform_whose_tables_would_fill_the_host_is_refused(front):
    module = front.lower(jnp.fft.fft, jax.ShapeDtypeStruct((10**9,), np.complex64))
    with pytest.raises(CompileError, match="268,435,456 points"):
        front.transform(module)
