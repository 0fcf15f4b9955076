import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), None])
def test_each_reducer(agrees, axes):
    def fn(x):
        reducers = jnp.sum, jnp.max, jnp.min, jnp.bitwise_xor.reduce, jnp.prod
        return [f(x | 1, axes) for f in reducers], (x > 6).any(axes), (x > -7).all(axes)

    agrees(fn, "i32[13,17,59]")


def test_an_initial_value_counts_once(agrees):
    agrees(lambda x, init: lax.reduce(x, init, lax.max, [1]), "i32[3,5]", np.int32(6))


def test_a_sum_over_a_broadcast(agrees):
    agrees(lambda x: jnp.broadcast_to(x, (20000, 5)).sum(0), "i32[5]")


@pytest.mark.parametrize("shape", ["[37,53]", "[3,20011]"])
def test_softmax_and_normalisation(agrees, shape):
    """The longer rows do not fit SRAM."""
    agrees(lambda x: (jax.nn.softmax(x), jax.nn.standardize(x)), "f32" + shape)


def test_a_result_and_its_sums_along_both_axes(agrees):
    def fn(x):
        y = x * x
        return y, y.sum(0), y.sum(1), y - y.max(0) - y.max(1, keepdims=True)

    agrees(fn, "i32[67,67]")


@pytest.mark.parametrize(
    "options",
    [
        {"padding": "SAME"},
        {"padding": "VALID", "window_dilation": (1, 2, 3, 1)},
        {"padding": [(0, 0), (2, 1), (0, 3), (0, 0)], "base_dilation": (1, 2, 1, 1)},
    ],
)
def test_pooling(agrees, options):
    def fn(x):
        window = (1, 3, 2, 1), (1, 2, 2, 1)
        return [
            lax.reduce_window(x, init, step, *window, **options)
            for init, step in [(-np.inf, lax.max), (0.0, lax.add)]
        ]

    agrees(fn, "f32[2,23,19,11]")


def test_gradient_of_max_pooling(agrees):
    def pooled(x):
        return jnp.square(lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME")).sum()

    agrees(jax.grad(pooled), "f32[21,22]")


def test_argmax_cumsum_sort_and_top_k(agrees):
    agrees(lambda x: (x.argmax(1), x.cumsum(1), x.argsort(1), lax.top_k(x, 3)), "i32[5,301]")


def test_cores_share_a_long_reduction(agrees):
    agrees(lambda x, y: (x.sum(), x.max(0), x.T @ x, (y > 6).any()), "i8[4000,3]", "i32[2,3000]")
