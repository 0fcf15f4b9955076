"""Four-bit types are packed in HBM, and quantised weights stay narrow there."""

import gc
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "low_precision.py"
Array = jax.ShapeDtypeStruct


def nibbles(*shape, dtype=jnp.int4):
    return np.random.default_rng(0).integers(0, 16, shape, np.uint8).view(dtype)


def assert_same_values(got, expected):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(*(np.asarray(x).astype(np.float32) for x in (ours, theirs)))


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.float4_e2m1fn])
def test_an_array_takes_half_a_byte_an_element(npu, dtype):
    x = nibbles(5, 7, dtype=dtype).T
    gc.collect()
    before = npu.memory_stats()["bytes_in_use"]
    placed = jax.device_put(x, npu)
    assert npu.memory_stats()["bytes_in_use"] - before == 18
    assert_same_values([placed, placed.astype(jnp.float32)], [x, x.astype(np.float32)])


def test_packed_elements_move_at_any_offset(npu):
    def move(x, i):
        constant = nibbles(3, 5).astype(x.dtype)
        return (
            x.T,
            x[1::2, ::-3],
            jnp.pad(x, ((1, 2), (3, 0))),
            jnp.concatenate([x[:, 1:], x[::-1]] * 3, 1),
            lax.dynamic_update_slice(x, constant, (i, i)),
            x[jnp.arange(5) * i],
            x.at[jnp.arange(5) * 3 * i, 1:4].set(constant.T, mode="drop"),
            lax.fori_loop(0, x[i, i].astype(jnp.int32) + 9, lambda _, y: jnp.roll(y, 1), x),
        )

    x = nibbles(37, 131)
    expected = [np.asarray(y).astype(x.dtype) for y in move(jnp.int8(x.astype(np.int8)), 3)]
    assert_same_values(jax.jit(move)(jax.device_put(x, npu), 3), expected)


def test_the_first_element_is_the_low_half(npu):
    pairs = jax.device_put(np.uint8([[1, 2], [3, 15]]).astype(jnp.uint4), npu)
    assert lax.bitcast_convert_type(pairs, jnp.uint8).tolist() == [0x21, 0xF3]


def test_the_host_has_a_byte_for_each_element(npu):
    def reverse_on_host(x):
        return jax.pure_callback(lambda y: np.asarray(y)[::-1], x, x)

    x = nibbles(7)
    assert_same_values(jax.jit(reverse_on_host)(jax.device_put(x, npu)), x[::-1])
    binary = npu_compiler.compile(stage(jnp.flip, [x], {}).module, libnpu.load_target("tiny"))
    assert_same_values(_runtime.run(binary, [x], check=True).outputs, x[::-1])


def grouped(x, w, scale, zero):
    return x @ ((w.astype(jnp.float32) - zero) * scale).astype(x.dtype).reshape(x.shape[1], -1)


@pytest.mark.parametrize("rows", [1, 20])
def test_weights_in_groups(npu, rows):
    rng = np.random.default_rng(1)
    x, scale, zero = (np.float32(rng.integers(1, 9, s)) for s in [(rows, 96), *[(3, 1, 45)] * 2])
    args = x, nibbles(3, 32, 45), scale, zero
    assert_same_values(jax.jit(grouped)(*jax.device_put(args, npu)), grouped(*args))


@pytest.mark.parametrize("rows", [1, 2048])
def test_weights_are_never_expanded_in_hbm(rows):
    x, scale = Array((rows, 1024), jnp.bfloat16), Array((8, 1, 2048), jnp.bfloat16)
    w = Array((8, 128, 2048), jnp.uint4)
    report = libnpu.estimate(grouped, x, w, scale, scale, target="edge")
    assert report.hbm_peak_bytes == w.size // 2 + 2 * (x.size + 2 * scale.size + rows * 2048)


def test_narrow_types_are_faster(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK.parent)
    benchmark = runpy.run_path(str(BENCHMARK))
    names = "bf16", "int8, scaled before", "int4, [groups, 128, n]"
    bf16, int8, int4 = (benchmark["decode"](*benchmark["FORMATS"][name]).cycles for name in names)
    assert int8 <= 0.6 * bf16 and int4 <= 0.55 * bf16
    types = jnp.bfloat16, jnp.int8, jnp.float8_e4m3fn
    wide, *narrow = (benchmark["product"](dtype).cycles for dtype in types)
    assert max(narrow) <= 0.52 * wide
