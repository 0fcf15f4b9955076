"""Sharded JAX programs against CPU, shardings of the results included."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import libnpu

EXAMPLES = Path(__file__).parents[2] / "examples"


def put(mesh, shape, *spec):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return jax.device_put(values, NamedSharding(mesh, P(*spec)))


def layer(mesh):
    def function(x, w):
        y = jnp.tanh(x @ w)
        return y, y.sum(0), jax.nn.softmax(y.T)

    return jax.jit(function)(put(mesh, (8, 16), "x", "y"), put(mesh, (16, 12), "y"))


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (2, 4)])
def test_automatic_axes(agree, shape):
    agree(layer, shape)


def test_a_mesh_in_another_order(agree):
    agree(layer, (2, 2), order=[6, 1, 3, 4])


def test_explicit_axes(agree):
    def run(mesh):
        def function(x, w):
            y = jnp.einsum("ij,jk->ik", x, w, out_sharding=NamedSharding(mesh, P("x", "y")))
            return y, y.max(1)

        return jax.jit(function)(put(mesh, (8, 16), "x", "y"), put(mesh, (16, 12), "y"))

    agree(run, (2, 4), axis_type=AxisType.Explicit)


def test_sizes_that_do_not_divide(agree):
    def run(mesh):
        def function(x):
            odd = lax.with_sharding_constraint(x[3:, 1:], NamedSharding(mesh, P("x")))
            return odd.sum(0), jnp.roll(odd, 3, 0), jnp.cumsum(odd, 0), jnp.sort(odd[:, 0])

        return jax.jit(function)(put(mesh, (16, 6), "x"))

    agree(run, (4,))


def test_pmap(chips):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    shares = jax.pmap(lambda x: x / lax.psum(x, "i"), "i", devices=chips[:4])(x)
    np.testing.assert_allclose(shares, x / x.sum(0), rtol=1e-6)
    assert shares.devices() == set(chips[:4])


def test_device_put_between_chips(agree, chips):
    there = jax.device_put(jax.device_put(np.arange(5), chips[2]) + 1, chips[7]) * 2
    assert (there.devices(), there.tolist()) == ({chips[7]}, [2, 4, 6, 8, 10])

    def reshard(mesh):
        return jax.device_put(put(mesh, (8, 8), "x", "y"), NamedSharding(mesh, P("y")))

    agree(reshard, (2, 4))


def test_donated_shards_are_updated_in_place(chips):
    x = put(Mesh(np.array(chips), ("x",)), (16, 4), "x")
    places = [shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards]
    y = jax.jit(lambda x: x - x.mean(), donate_argnums=0)(x)
    assert x.is_deleted()
    assert [shard.data.unsafe_buffer_pointer() for shard in y.addressable_shards] == places


def test_a_sharded_gradient_is_scattered(chips):
    mesh = Mesh(np.array(chips[:4]), ("x",))
    x = put(mesh, (64, 32), "x")
    gram = jax.jit(lambda x: x.T @ x, out_shardings=NamedSharding(mesh, P("x")))
    with libnpu.profile() as profile:
        np.testing.assert_allclose(gram(x), np.asarray(x).T @ np.asarray(x), atol=1e-4)
    names = {kernel.name for kernel in profile.report.kernels}
    assert "reduce_scatter" in names
    assert "all_reduce" not in names


def test_the_example_has_the_losses_of_one_device(make_chips, cpus, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train = runpy.run_path(str(EXAMPLES / "train_sharded.py"))["train"]
    # The model is slow to simulate on `tiny`.
    chips = make_chips("server")
    losses = list(train(2, [chips[:4], chips[4:]], "all three"))
    np.testing.assert_allclose(losses, list(train(2, [cpus[:1]], "data")), rtol=1e-4)
