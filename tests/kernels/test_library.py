"""The kernels of `libnpu.kernels`, against plain JAX on CPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import libnpu
from libnpu import kernels

Array = jax.ShapeDtypeStruct


def normals(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


@pytest.fixture
def check(npu):
    def compare(kernel, reference, *args, tolerance=1e-5):
        got, expected = jax.jit(kernel)(*jax.device_put(args, npu)), jax.jit(reference)(*args)
        for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(*np.float32([ours, theirs]), tolerance, tolerance)

    return compare


def causal_attention(q, k, v):
    tokens_first = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(*tokens_first, is_causal=True).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("key_heads", "tokens", "blocks", "dtype", "tolerance"),
    [(2, 32, (16, 8, 8), jnp.bfloat16, 4e-2), (1, 27, (8, 12, 3), jnp.float32, 1e-5)],
)
def test_flash_attention_and_its_gradient(check, key_heads, tokens, blocks, dtype, tolerance):
    def with_gradient(attend):
        def run(d_out, *inputs):
            out, pull_back = jax.vjp(attend, *inputs)
            return out, pull_back(d_out)

        return run

    sizes = dict(zip(("block_q", "block_k", "strip"), blocks, strict=True))
    args = normals(*[(2, 2, tokens, 8)] * 2, *[(2, key_heads, tokens, 8)] * 2, dtype=dtype)
    functions = partial(kernels.flash_attention, **sizes), causal_attention
    check(*map(with_gradient, functions), *args, tolerance=tolerance)


def test_flash_attention_skips_masked_blocks():
    x = Array((32, 4096, 128), jnp.bfloat16)
    report = libnpu.estimate(kernels.flash_attention, x, x, x, target="server")
    assert report.macs == 2 * 32 * 4096 * 4096 * 128 * 9 // 16
    assert report.cycles <= 1_400_000


def test_paged_attention(check):
    def reference(q, k, v, lengths, pages):
        k, v = (x[:, pages].reshape(2, 4, -1, 8).transpose(1, 2, 0, 3) for x in (k, v))
        out = jax.nn.dot_product_attention(q[:, None], k, v, key_value_seq_lengths=lengths)
        return jnp.where(lengths[:, None, None] > 0, out[:, 0], 0)

    pages = np.random.default_rng(0).permutation(12).reshape(4, 3).astype(np.int32)
    arrays = normals((4, 6, 8), (2, 12, 4, 8), (2, 12, 4, 8))
    check(kernels.paged_attention, reference, *arrays, np.int32([12, 0, 5, 4]), pages)


@pytest.mark.parametrize("sizes", [[3, 0, 13, 11], [8, 8, 0, 2], [0, 0, 0, 0]])
def test_grouped_matmul(check, sizes):
    kernel = partial(kernels.grouped_matmul, block_m=8, block_n=8, block_k=16)
    check(kernel, lax.ragged_dot, *normals((27, 20), (4, 20, 19)), np.int32(sizes))


def test_rms_norm(check):
    def reference(x, gain):
        return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain

    check(partial(kernels.rms_norm, block_rows=4), reference, *normals((3, 7, 50), (50,)))


def test_the_tuner_picks_the_fastest_that_fits():
    args, sizes = (Array((256, 64), jnp.float32), Array((64,), jnp.float32)), (1, 256, 8)
    best, report = kernels.tune(kernels.rms_norm, *args, choices={"block_rows": sizes})
    assert best == {"block_rows": 8}
    assert report.cycles < libnpu.estimate(partial(kernels.rms_norm, block_rows=1), *args).cycles
    with pytest.raises(ValueError, match=r"no candidate can run.*256.*bytes of SRAM"):
        kernels.tune(kernels.rms_norm, *args, choices={"block_rows": [256]})


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (kernels.flash_attention, [(3, 8, 4), (2, 8, 4), (2, 8, 4)]),
        (kernels.paged_attention, [(2, 2, 4), (2, 3, 4, 4), (2, 3, 4, 4), (3,), (2, 1)]),
        (kernels.grouped_matmul, [(4, 4), (2, 5, 4), (2,)]),
        (kernels.rms_norm, [(4, 4), (5,)]),
    ],
)
def test_shapes_that_disagree_are_listed(kernel, shapes):
    with pytest.raises(ValueError, match=r"is float32\["):
        kernel(*normals(*shapes))
