import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

INDICES = np.random.default_rng(1).integers(-50, 50, (23, 5)).astype(np.int32)


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("axis", [0, 1])
def test_take(agrees, axis, mode):
    agrees(lambda x, i: jnp.take(x, i, axis, mode=mode) + 1, "f32[41,43]", INDICES)


def test_gather_with_several_index_components(agrees):
    agrees(lambda x, i: x[::-1][i[:, 0], :, i[:, 1]], "i32[9,11,13]", INDICES)


def test_batched_gather(agrees):
    agrees(jax.vmap(lambda x, i: x[i]), "f32[23,17,3]", INDICES)


@pytest.mark.parametrize("combiner", ["add", "multiply", "min", "max"])
def test_scatter_combines_repeats_and_drops_strays(agrees, combiner):
    agrees(lambda x, i, u: getattr(x.at[i], combiner)(u), "i32[31,19]", INDICES, "i32[23,5,19]")


def test_scatter_of_unique_rows(agrees):
    rows = np.random.default_rng(0).permutation(300)[:200].astype(np.int32)

    def fn(x, rows, u):
        return x.at[rows].set(u), x.at[rows].add(u, unique_indices=True)

    agrees(fn, "f32[300,33]", rows, "f32[200,33]")


def test_one_index_repeated_by_broadcast(agrees):
    agrees(lambda x: x.at[jnp.zeros(50, int)].add(1), "i32[4]")


def test_batched_scatter(agrees):
    agrees(jax.vmap(lambda x, i, u: x.at[i].add(u)), "i32[23,40]", INDICES, "i32[23,5]")


def test_gradient_of_an_embedding(agrees):
    agrees(jax.grad(lambda table, i: jnp.sin(table[i]).sum()), "f32[50,21]", INDICES)


def test_scatter_of_windows_that_overlap_in_part(agrees):
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    agrees(
        lambda x, i, u: lax.scatter_add(x, i, u, numbers), "i32[40]", INDICES[:, :1], "i32[23,9]"
    )


def test_scatter_with_a_combiner_of_several_ops(agrees):
    agrees(lambda x, i: x.at[i].apply(lambda v: v * 2 + 1), "i32[31,3]", INDICES)


def test_a_repeated_infinity_stays_in_its_row(agrees):
    updates = np.array([1, np.inf, 2, np.inf, 3], np.float32)
    agrees(lambda x, i, u: x.at[i].add(u), "f32[4]", np.array([0, 1, 0, 1, 2]), updates)
