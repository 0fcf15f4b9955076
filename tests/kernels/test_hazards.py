"""Writes and revisits that pipelining could lose. A kernel gives the right values or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import libnpu

X = np.arange(1, 33, dtype=np.float32).reshape(8, 4)
HBM = pl.BlockSpec(memory_space=pl.ANY)
LINE = r"test_hazards.py:\d+"


def row(index_map, **options):
    return pl.BlockSpec((1, 4), lambda *args: (index_map(*args), 0), **options)


EACH, FIRST, REVERSED = row(lambda i: i), row(lambda i: 0), row(lambda i: 7 - i)


@pytest.fixture
def run(npu):
    def call(kernel, *args, rows=8, **options):
        result = jax.ShapeDtypeStruct((rows, 4), np.float32)
        return np.asarray(pl.pallas_call(kernel, result, **options)(*jax.device_put(args, npu)))

    return call


def accumulate(*refs):
    *_, x, y = refs
    y[...] = jnp.where(pl.program_id(0) < 4, 0, y[...]) + x[...]


@pytest.mark.parametrize("mode", [None, pl.Buffered(1, revisit=pl.RevisitMode.ANY)])
def test_a_revisited_block_keeps_its_sum(run, mode):
    revisited = row(lambda i: i % 4, pipeline_mode=mode)
    got = run(accumulate, X, rows=4, grid=(8,), in_specs=[EACH], out_specs=revisited)
    np.testing.assert_array_equal(got, X[:4] + X[4:])


def test_a_block_that_a_table_returns_to_keeps_its_sum(run):
    table = np.int32([2, 0, 3, 1, 3, 3, 1, 3])
    specs = [row(lambda i, _: i)], row(lambda i, table: table[i])
    got = run(accumulate, table, X, rows=4, grid_spec=pltpu.PrefetchScalarGridSpec(1, (8,), *specs))
    np.testing.assert_array_equal(got, [X[table == block].sum(0) for block in range(4)])


def test_a_block_that_two_axes_reach_keeps_its_sum(run):
    def kernel(x, y):
        is_new = (pl.program_id(0) == 0) | (pl.program_id(1) == 3)
        y[...] = jnp.where(is_new, 0, y[...]) + x[...]

    specs = {"in_specs": [row(lambda i, j: 4 * i + j)], "out_specs": row(lambda i, j: i + j)}
    got = run(kernel, X, rows=5, grid=(2, 4), **specs)
    np.testing.assert_array_equal(got, [X[0], *(X[1:4] + X[4:7]), X[7]])


def test_overlapping_blocks_of_an_output_add_up(run):
    def kernel(x, y):
        y[0] = jnp.where(pl.program_id(0) == 0, 0, y[0]) + x[0]
        y[1] = x[0]

    pairs = pl.BlockSpec((pl.Element(2), pl.Element(4)), lambda i: (i, 0))
    got = run(kernel, X, rows=9, grid=(8,), in_specs=[EACH], out_specs=pairs)
    np.testing.assert_array_equal(got, [X[0], *(X[:-1] + X[1:]), X[-1]])


@pytest.mark.parametrize(
    ("index_map", "mode", "loads"),
    [
        (lambda i, j: 7 - (4 * i + j), None, 0),
        (lambda i, j: (4 * i + j) % 8, None, 8),
        (lambda i, j: (4 * i + j) % 8, pl.Buffered(2, revisit=pl.RevisitMode.IMMEDIATE), 0),
    ],
)
def test_an_output_is_read_back_only_if_a_step_may_return_to_it(index_map, mode, loads):
    def kernel(y):
        y[0, :2] = jnp.ones(2)

    call = pl.pallas_call(kernel, X, grid=(2, 4), out_specs=row(index_map, pipeline_mode=mode))
    assert libnpu.estimate(call).hbm_bytes == (8 + loads) * X[0].nbytes


def test_cores_that_would_share_a_block_are_stopped(run):
    options = {"grid": (8,), "compiler_params": pltpu.CompilerParams(("parallel",))}
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"race.*{LINE}"):
        run(accumulate, X, rows=4, in_specs=[EACH], out_specs=row(lambda i: i % 4), **options)


def doubles_its_input(x, y):
    x[...] *= 2
    y[...] = x[...]


@pytest.mark.parametrize("aliases", [{}, {0: 0}])
def test_a_steps_own_block_of_an_input_may_be_written(run, aliases):
    options = {"in_specs": [EACH], "out_specs": EACH, "input_output_aliases": aliases}
    np.testing.assert_array_equal(run(doubles_its_input, X, grid=(8,), **options), 2 * X)


@pytest.mark.parametrize("steps", [8, 2])
def test_a_write_to_an_input_lasts_while_its_block_stays(run, steps):
    got = run(doubles_its_input, X, grid=(8,), in_specs=[row(lambda i: i // steps)], out_specs=EACH)
    np.testing.assert_array_equal(got, [X[i // steps] * 2 ** (i % steps + 1) for i in range(8)])


def test_a_write_to_a_table_lasts(run):
    def kernel(count, y):
        pl.when(count[0] < 5)(lambda: count.__setitem__(0, count[0] + 1))
        y[...] = jnp.full(y.shape, count[0], y.dtype)

    grid = pltpu.PrefetchScalarGridSpec(1, (8,), [], row(lambda i, _: i))
    assert run(kernel, np.int32([0]), grid_spec=grid)[:, 0].tolist() == [1, 2, 3, 4, 5, 5, 5, 5]


@pytest.mark.parametrize("spec", [HBM, pl.BlockSpec()])
def test_a_write_through_an_aliased_input_reaches_the_output(run, spec):
    def kernel(new, cache, _):
        pltpu.sync_copy(new, cache.at[pl.ds(0, 2)])

    options = {"in_specs": [pl.BlockSpec(), spec], "out_specs": spec}
    got = run(kernel, -X[:2], X, input_output_aliases={1: 0}, **options)
    np.testing.assert_array_equal(got, [*-X[:2], *X[2:]])


def test_an_aliased_input_in_hbm_sees_writes_to_its_output(run):
    def kernel(x, y):
        @pl.when(x[0, 0] > 0)
        def _():
            for source in range(2):
                pltpu.sync_copy(x.at[source], y.at[source + 1])

    options = {"in_specs": [HBM], "out_specs": HBM, "input_output_aliases": {0: 0}}
    np.testing.assert_array_equal(run(kernel, X, **options), X[[0, 0, 0, *range(3, 8)]])


def adds_one(x, y):
    y[...] = x[...] + 1


def test_an_alias_that_is_revisited_in_step_holds_what_was_written(run):
    spec = row(lambda i: i - (i >> 1 << 1))
    got = run(adds_one, X, grid=(6,), in_specs=[spec], out_specs=spec, input_output_aliases={0: 0})
    np.testing.assert_array_equal(got, [*(X[:2] + 3), *X[2:]])


def test_an_alias_that_is_read_out_of_step_is_refused(run):
    options = {"in_specs": [REVERSED], "out_specs": EACH, "input_output_aliases": {0: 0}}
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"{LINE}.*adds_one may read blocks"):
        run(adds_one, X, grid=(8,), **options)
