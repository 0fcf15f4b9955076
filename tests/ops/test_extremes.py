"""Programs and chips at the edges of what is legal."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import outputs_of
from jax import lax


def numbers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def test_axes_that_outnumber_an_instructions_and_cannot_merge():
    def fn(x, rows):
        odd = tuple(range(1, 10, 2))
        return x - x.T.max(odd, keepdims=True), jnp.tensordot(x, x.T, (odd, odd)), x.T[rows]

    x, rows = numbers(*[2] * 10), np.int32([1, 1, 0])
    for got, wanted in zip(outputs_of(fn, x, rows), jax.jit(fn)(x, rows), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_window_that_slides_along_nine_axes():
    def convolve(x, w):
        dims = lax.ConvDimensionNumbers(*[tuple(range(11))] * 3)
        return lax.conv_general_dilated(x, w, [1] * 9, [(0, 1)] * 9, dimension_numbers=dims)

    x = numbers(1, 1, *[2] * 9)
    wanted = x
    for axis in range(2, 11):
        wanted = np.flip(np.flip(wanted, axis).cumsum(axis), axis)
    np.testing.assert_array_equal(outputs_of(convolve, x, np.ones_like(x))[0], wanted)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_axes_of_no_element_or_one(agrees, shape):
    def fn(x):
        return (
            x.sum(0),
            x @ x.T,
            lax.pad(x, 1.0, [(1, 1, 1)] * 2),
            lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), [(1, 1)] * 2),
            lax.scan(lambda total, row: (total + row.sum(), row * 2), 0.0, x),
            jnp.ones(3).at[x.astype(int)].add(x),
        )

    agrees(fn, numbers(*shape))


def test_a_combiner_deeper_than_pythons_stack():
    def count_up(x):
        for _ in range(1100):
            x = lax.add(x, np.int32(1))
        return x

    (got,) = outputs_of(lambda x, i: x.at[i].apply(count_up), np.int32([5, 6]), np.int32([1, 1]))
    assert got.tolist() == [5, 2206]


def test_loops_and_branches_nested_sixty_deep():
    def nest(depth, x):
        def body(state):
            return state[0] + 1, nest(depth - 1, state[1])

        if depth % 2:
            return lax.cond(x[0] > 0, lambda x: nest(depth - 1, x) + 1, lambda x: x, x)
        return lax.while_loop(lambda state: state[0] < 1, body, (0, x))[1] if depth else x

    assert outputs_of(lambda x: nest(60, x), np.int32([1, 2]))[0].tolist() == [31, 32]


ODD_CHIPS = {
    "least": {"vector.lanes": 1, "matrix.rows": 1, "matrix.columns": 1, "sram.bytes": 1024},
    "many_cores": {"cores": 64, "hbm.latency_cycles": 0, "hbm.burst_bytes": 7},
    "engines_outgrow_sram": {
        "cores": 3,
        "vector.lanes": 4096,
        "matrix.rows": 4096,
        "sram.bytes": 1031,
    },
}


@pytest.mark.parametrize("name", ODD_CHIPS)
def test_odd_chips(name):
    def fn(x, w, rows):
        image = lax.conv(x[None, None], w[None, None, :3, :3], (2, 1), "SAME")
        return jax.nn.softmax(x @ w) @ w.T, image, x.at[rows].add(1), x.sum()

    args = numbers(19, 23), numbers(23, 11), np.int32([3, 3, 18])
    outputs = outputs_of(fn, *args, keys=ODD_CHIPS[name])
    for got, wanted in zip(outputs, jax.jit(fn)(*args), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
