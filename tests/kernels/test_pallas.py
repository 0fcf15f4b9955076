"""Pallas kernels, compiled for the device and compared with Pallas's own interpreter on CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import libnpu

f32, i32 = jnp.float32, jnp.int32
Array = jax.ShapeDtypeStruct


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def axes(*semantics):
    return pltpu.CompilerParams(dimension_semantics=semantics)


def rows(count, width):
    return pl.BlockSpec((count, width), lambda i, *_: (i, 0))


@pytest.fixture
def check(npu):
    def compare(kernel, *args, around=lambda call: call, **options):
        call = functools.partial(pl.pallas_call, kernel, **options)
        got = jax.jit(around(call()))(*jax.device_put(args, npu))
        expected = jax.jit(around(call(interpret=True)))(*args)
        for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
            assert ours.devices() == {npu}
            np.testing.assert_allclose(*np.float32([ours, theirs]), rtol=1e-4, atol=1e-4)

    return compare


def double(x, y):
    y[...] = 2 * x[...]


BODIES = {
    "map": lambda x: jnp.tanh(x) * x + 1,
    "softmax": jax.nn.softmax,
    "columns": lambda x: x - x.mean(0),
    "total": lambda x: x / jnp.abs(x).sum(),
    "product": lambda x: (x @ x.T) @ x + x,
    "thin_product": lambda x: x * (x @ x[0])[:, None],
    "int8_product": lambda x: jnp.matmul(
        (9 * x[:, :8]).astype(jnp.int8), (9 * x).astype(jnp.int8), preferred_element_type=i32
    ).astype(f32),
    "strided_product": lambda x: x[:, ::2] @ x[::-1],
    "iota": lambda x: jnp.where(jnp.tri(8, 16, dtype=bool), x, jnp.arange(16)),
    "pad": lambda x: jnp.pad(x[1:, 2:-1], ((1, 0), (1, 2)), constant_values=3),
    "concatenate": lambda x: jnp.concatenate([x[:, 5:], -x[:, :5]], 1),
    "reshape": lambda x: x.T.reshape(8, 16),
    "window": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (1, 1), "SAME"),
    "convolution": lambda x: lax.conv(x[None], x[:, :8, None] * x[0, :3], (1,), "SAME")[0],
    "cumsum": lambda x: jnp.cumsum(x, 1),
    "argmax": lambda x: x + x.argmax(1)[:, None],
    "sort": lambda x: jnp.sort(x, 1),
    "top_k": lambda x: x + (lambda best, at: best * at)(*lax.top_k(x, 3)).sum(1, keepdims=True),
    "gather": lambda x: x[x[:, :8].argmax(1)] + jnp.take_along_axis(x, x.argmin(1)[:, None], 1),
    "scatter": lambda x: x.at[3 * jnp.arange(4)].set(x[:4], mode="drop"),
    "bitcast": lambda x: (lax.bitcast_convert_type(x, i32) >> 23).astype(f32),
    "while": lambda x: lax.while_loop(lambda y: jnp.abs(y).max() < 50, lambda y: 2 * y, x),
    "cond": lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_body_takes_ordinary_ops(check, body):
    def kernel(x, y):
        y[...] = body(x[...])

    options = {
        "in_specs": [rows(8, 16)],
        "out_specs": rows(8, 16),
        "compiler_params": axes("parallel"),
    }
    check(kernel, normal(40, 16), out_shape=Array((40, 16), f32), grid=(5,), **options)


def test_no_grid_and_two_results(check):
    def kernel(x, y, total, difference):
        total[...], difference[...] = x[...] + y[...], (x[...] - y[...]).sum()

    check(kernel, normal(5, 7), normal(1, 7), out_shape=[Array((5, 7), f32), Array((), f32)])


@pytest.mark.parametrize("semantics", [None, axes("parallel", "parallel", "arbitrary")])
def test_matmul_with_scratch_and_masked_edges(check, semantics):
    def kernel(a, b, c, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        inside = pl.program_id(2) * 16 + jnp.arange(16) < 37
        total[...] += jnp.where(inside, a[...], 0) @ jnp.where(inside[:, None], b[...], 0)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            c[...] = total[...]

    check(
        kernel,
        normal(21, 37),
        normal(37, 19),
        out_shape=Array((21, 19), f32),
        grid=(3, 3, 3),
        in_specs=[
            pl.BlockSpec((8, 16), lambda i, j, k: (i, k)),
            pl.BlockSpec((16, 8), lambda i, j, k: (k, j), pipeline_mode=pl.Buffered(1)),
        ],
        out_specs=pl.BlockSpec((8, 8), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((8, 8), f32)],
        compiler_params=semantics,
    )


@pytest.mark.parametrize("summed", [0, 1])
def test_an_output_accumulates_in_either_order(check, summed):
    def kernel(x, y):
        y[...] = jnp.where(pl.program_id(summed) == 0, 0, y[...]) + x[...]

    check(
        kernel,
        normal(3, 3, 8),
        out_shape=Array((3, 8), f32),
        grid=(3, 3),
        in_specs=[pl.BlockSpec((None, None, 8), lambda i, j: (i, j, 0))],
        out_specs=pl.BlockSpec((None, 8), lambda *ids: (ids[1 - summed], 0)),
    )


def test_loops_and_dynamic_slices(check):
    def kernel(x, y):
        def step(i, total):
            total += x[pl.ds(2 * i, 2), :]
            y[pl.ds(6 - 2 * i, 2), :] = total
            return total

        y[...] = jnp.zeros_like(y)
        lax.fori_loop(0, pl.program_id(0) + 2, step, jnp.zeros((2, 4)))
        y[:1, ::2] += x[1:2, 1::2]

    specs = {"in_specs": [rows(8, 4)], "out_specs": rows(8, 4)}
    check(kernel, normal(24, 4), out_shape=Array((24, 4), f32), grid=(3,), **specs)


def test_an_alias_keeps_what_is_not_written(check):
    def kernel(x, y):
        y[0] += x[1]

    check(
        kernel,
        normal(16, 4),
        around=lambda call: lambda x: (call(x), x + 1, call(call(-x))),
        out_shape=Array((16, 4), f32),
        grid=(2,),
        in_specs=[rows(4, 4)],
        out_specs=rows(4, 4),
        input_output_aliases={0: 0},
    )


def lookup(count):
    def kernel(table, x, y):
        y[...] = x[...] * table[pl.program_id(0)]

    spec = pl.BlockSpec((4, 8), lambda i, table: (table[i] // 2, 0))
    grid = pltpu.PrefetchScalarGridSpec(1, (count,), [spec], rows(4, 8))
    return kernel, {"out_shape": Array((4 * count, 8), f32), "grid_spec": grid}


def test_scalar_prefetch(check):
    kernel, options = lookup(6)
    check(kernel, np.int32([5, 4, 0, 7, 7, 2]), normal(16, 8), **options)


def test_an_estimate_charges_for_blocks_that_a_table_picks():
    kernel, options = lookup(64)
    call = pl.pallas_call(kernel, **options)
    report = libnpu.estimate(call, Array((64,), i32), Array((16, 8), f32))
    assert report.hbm_bytes == 64 * 4 + 2 * 64 * 4 * 8 * 4


def test_a_dynamic_grid(npu):
    def kernel(y):
        y[...] = jnp.full(4, 10 * pl.num_programs(0) + pl.program_id(0))

    call = jax.jit(lambda n: pl.pallas_call(kernel, Array((4,), i32), grid=(n,))())
    assert call(jax.device_put(3, npu)).tolist() == [32] * 4


def test_overlapping_padded_blocks(check):
    def kernel(x, y):
        y[...] = jnp.nan_to_num(x[...][:-2]) + jnp.nan_to_num(x[...][2:])

    halo = pl.BlockSpec((pl.Element(6, (1, 1)),), lambda i: (4 * i,))
    specs = {"in_specs": [halo], "out_specs": pl.BlockSpec((4,), lambda i: (i,))}
    check(kernel, normal(12), out_shape=Array((12,), f32), grid=(3,), **specs)


def test_under_vmap_and_scan(check):
    def kernel(x, y):
        y[...] = x[...] + pl.program_id(0)

    def around(call):
        return lambda x: lax.scan(lambda y, _: (jax.vmap(call)(y), y.sum()), x, length=3)

    specs = {"in_specs": [rows(2, 4)], "out_specs": rows(2, 4)}
    check(kernel, normal(3, 6, 4), around=around, out_shape=Array((6, 4), f32), grid=(3,), **specs)


def test_blocks_of_packed_integers(check):
    def kernel(x, y):
        y[...] = (-x[...].astype(i32)).astype(jnp.int4)

    x = (np.arange(35).reshape(7, 5) % 15 - 7).astype(jnp.int4)
    specs = {"in_specs": [rows(3, 5)], "out_specs": rows(3, 5)}
    check(kernel, x, out_shape=Array((7, 5), jnp.int4), grid=(3,), **specs)


def test_parallel_axes_share_the_cores_and_transfers_overlap_the_body():
    def kernel(x, y):
        y[...] = jnp.exp(jnp.exp(jnp.exp(x[...])))

    def cycles(semantics):
        x, spec = Array((1024, 32), f32), rows(16, 32)
        options = {
            "grid": (64,),
            "in_specs": [spec],
            "out_specs": spec,
            "compiler_params": semantics,
        }
        return libnpu.estimate(pl.pallas_call(kernel, x, **options), x).cycles

    vector_cycles = 64 * 3 * (4 * 16 * 32 // 8 + 16)
    assert vector_cycles * 0.95 < cycles(axes("arbitrary")) < vector_cycles * 1.02
    assert cycles(axes("parallel")) < vector_cycles * 0.52


def test_a_block_that_does_not_fit_names_its_sizes_and_line(npu):
    x = jax.device_put(normal(128, 64), npu)
    message = r"double at .*test_pallas.py:\d+ needs 65536 .* 32768.*f32\[128, 64\]\) takes 32768"
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        pl.pallas_call(double, x)(x)


def test_what_a_kernel_cannot_do_is_named(npu):
    def scatters(x, y):
        y[...] = x[...].at[x[...].argmax()[None].repeat(2)].add(1)

    def rounds(x, y):
        y[...] = pltpu.stochastic_round(
            x[...], x[...].astype(jnp.uint32), target_dtype=jnp.bfloat16
        ).astype(f32)

    x = jax.device_put(normal(8), npu)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"scatter-add .*test_pallas.py:\d+"):
        pl.pallas_call(scatters, x)(x)
    with pytest.raises(NotImplementedError, match=r"rounds.*the primitive stochastic_round"):
        pl.pallas_call(rounds, x)(x)
    with pytest.raises(NotImplementedError, match="the empty block"):
        pl.pallas_call(lambda x, y: None, x[:0])(x[:0])


def test_every_pass_can_be_dumped(check, tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_DUMP", str(tmp_path))
    kernel, options = lookup(3)
    check(kernel, np.int32([5, 4, 0]), normal(16, 8), **options)
    assert '"npu.grid"' in next(tmp_path.glob("*/*-plan_hbm.mlir")).read_text()
