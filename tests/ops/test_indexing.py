import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
