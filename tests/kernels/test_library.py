"""The kernels of `libnpu.kernels`, against plain JAX on CPU."""

import json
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


def attention(q, k, v, causal):
    tokens_first = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(*tokens_first, is_causal=causal).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("causal", "key_heads", "tokens", "blocks", "dtype"),
    [
        (True, 2, 32, (16, 8, 8), jnp.bfloat16),
        (True, 1, 27, (8, 12, 3), jnp.float32),
        (False, 1, 27, (8, 12, 8), jnp.float32),
        (False, 2, 16, (8, 8, 8), jnp.float32),
    ],
)
def test_flash_attention_and_its_gradient(check, causal, key_heads, tokens, blocks, dtype):
    def with_gradient(attend):
        def run(d_out, *inputs):
            out, pull_back = jax.vjp(attend, *inputs)
            return out, pull_back(d_out)

        return run

    sizes = dict(zip(("block_q", "block_k", "strip"), blocks, strict=True))
    args = normals(*[(2, 2, tokens, 8)] * 2, *[(2, key_heads, tokens, 8)] * 2, dtype=dtype)
    ours = with_gradient(partial(kernels.flash_attention, causal=causal, **sizes))
    theirs = with_gradient(partial(attention, causal=causal))
    check(ours, theirs, *args, tolerance=4e-2 if dtype == jnp.bfloat16 else 1e-5)


def test_flash_attention_skips_masked_blocks():
    x = Array((32, 4096, 128), jnp.bfloat16)
    report = libnpu.estimate(
        partial(kernels.flash_attention, causal=True), x, x, x, target="server"
    )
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


def test_a_library_kernels_cycles_go_to_the_line_that_calls_it():
    def norm(x):
        return kernels.rms_norm(x, x[0])

    report = libnpu.estimate(norm, Array((4, 8), jnp.float32))
    lines = {(row.file, row.line) for row in report.lines if row.file}
    assert lines == {(__file__, norm.__code__.co_firstlineno + 1)}


def test_the_tuner_traces_the_winner(tmp_path):
    args = Array((16, 8), jnp.float32), Array((8,), jnp.float32)
    tuned, alone = tmp_path / "tuned.json", tmp_path / "alone.json"
    kernels.tune(kernels.rms_norm, *args, choices={"block_rows": (8, 1)}, trace=tuned)
    libnpu.estimate(partial(kernels.rms_norm, block_rows=8), *args, trace=alone)

    def times(path):
        return [event.get("ts") for event in json.loads(path.read_text())["traceEvents"]]

    assert times(tuned) == times(alone)


def test_the_tuner_picks_the_fastest_that_fits():
    args, sizes = (Array((256, 64), jnp.float32), Array((64,), jnp.float32)), (1, 256, 8)
    best, report = kernels.tune(kernels.rms_norm, *args, choices={"block_rows": sizes})
    assert best == {"block_rows": 8}
    assert report.cycles < libnpu.estimate(partial(kernels.rms_norm, block_rows=1), *args).cycles
    with pytest.raises(ValueError, match=r"no candidate can run.*256.*bytes of SRAM"):
        kernels.tune(kernels.rms_norm, *args, choices={"block_rows": [256]})


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def ints(*shape):
    return ones(*shape, dtype=np.int32)


PAGES = ones(2, 2, 4), ones(2, 3, 4, 4), ones(2, 3, 4, 4)


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        (kernels.flash_attention, [ones(3, 8, 4), ones(2, 8, 4), ones(2, 8, 4)]),
        (kernels.flash_attention, [ints(2, 8, 4)] * 3),
        (kernels.paged_attention, [*PAGES, ints(3), ints(2, 1)]),
        (kernels.paged_attention, [*PAGES, ones(2), ints(2, 1)]),
        (kernels.grouped_matmul, [ones(4, 4), ones(2, 5, 4), ints(2)]),
        (kernels.grouped_matmul, [ones(4, 4), ones(2, 4, 4), ones(2)]),
        (kernels.rms_norm, [ones(4, 4), ones(5)]),
        (kernels.rms_norm, [ints(4, 4), ones(4)]),
        (kernels.rms_norm, [ones(0, 4), ones(4)]),
    ],
)
def test_wrong_arguments_are_listed_beside_what_is_needed(kernel, args):
    with pytest.raises(ValueError, match=f"{kernel.__name__} needs floats") as raised:
        kernel(*args)
    assert all(f"is {x.dtype}{list(x.shape)}" in str(raised.value) for x in args)
