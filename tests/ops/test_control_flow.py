import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def test_scan_with_its_gradient(agrees):
    def loss(x, weights):
        x, ys = lax.scan(lambda x, w: (jnp.tanh(x @ w / 4), x.sum(0)), x, weights)
        return x.sum() + jnp.square(ys).mean()

    agrees(jax.value_and_grad(loss, (0, 1)), "f32[33,19]", "f32[5,19,19]")


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_carried_values_trade_places(agrees, trips):
    def fn(a, b, trips):
        def step(_, state):
            a, b, _, i, j = state
            return b, a.T + j, a, j, i + 2

        return lax.fori_loop(0, trips, step, (a, b, a, 1, 10))

    agrees(fn, "i32[70,70]", "i32[70,70]", np.int32(trips))


def test_a_condition_on_data(agrees):
    def collatz(state):
        x, steps = state
        return jnp.where(x == 1, 1, jnp.where(x % 2, 3 * x + 1, x // 2)), steps + 1

    start = np.arange(1, 28, dtype=np.int32)
    agrees(lambda x: lax.while_loop(lambda s: (s[0] > 1).any(), collatz, (x, 0)), start)


def test_a_counter_wraps_as_its_type_does(agrees):
    def fn(start):
        return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] + 50, s[1] + 1), (start, 0))

    agrees(fn, np.int8(1))


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 9])
def test_switch(agrees, index):
    branches = [lambda x: x, lambda x: x.T * 2, lambda x: jnp.zeros_like(x)]
    agrees(lambda i, x: (lax.switch(i, branches, x + 1), x + 1), np.int32(index), "i32[70,70]")


def test_branches_and_updates_within_nested_loops(agrees):
    def inner(j, x):
        return lax.cond(x[j, 0] > 0, lambda x: x.at[j].add(x[j + 1]), lambda x: x - 1, x)

    def fn(x):
        return lax.fori_loop(0, 4, lambda i, x: lax.fori_loop(i, 6, inner, x), x)

    agrees(fn, "i32[8,900]")


def test_batched_loops_run_for_different_lengths(agrees):
    agrees(jax.vmap(lambda n: lax.fori_loop(0, n, lambda i, x: x + i, 0)), "i32[9]")


def test_donated_arguments_trade_places(npu):
    a, b = np.arange(2 * 70 * 70, dtype=np.int32).reshape(2, 70, 70)
    step = jax.jit(lambda a, b: (b.T, a + b), donate_argnums=(0, 1))
    np.testing.assert_array_equal(step(*jax.device_put((a, b), npu)), (b.T, a + b))


def test_an_offset_from_a_long_chain_of_scalars(npu):
    def scramble(start):
        for _ in range(300):
            start = (start + start + 1) & 1023 ^ 5
        return start

    pick = jax.jit(lambda x, start: lax.dynamic_slice(x, [scramble(start)], [1]))
    assert pick(jax.device_put(np.arange(1024), npu), 5).item() == scramble(5)
