"""Collectives that overlap the trip before or after their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from pods import compiled, on_cpu, shifted, timed

import libnpu
import npu_compiler
from libnpu import _runtime
from npu_compiler.backend import overlap

CHIPS = 4


def layers(x, weights):
    def layer(x, w):
        return jnp.tanh(x @ lax.all_gather(w, "x", tiled=True)), None

    return lax.scan(jax.checkpoint(layer), x, weights)[0]


def gradients(x, weights):
    return jax.grad(lambda w: layers(x, w).astype("f").sum())(weights)


def summed_products(x, weights):
    """Each trip's sum over the chips is only stacked."""

    def step(x, w):
        x = jnp.tanh(x @ jnp.tile(w, (CHIPS, 1)))
        return x, lax.psum(x.T @ x, "x")

    return lax.scan(step, x, weights)


def ring(step):
    def run(x, weights):
        def trip(i, state):
            return step(*state, jnp.tile(weights[i], (CHIPS, 1)), x)

        return lax.fori_loop(0, len(weights), trip, (x, x)) if len(weights) else x

    return run


@ring
def pass_then_multiply(held, total, w, x):
    held = shifted(held, "x")
    return held, total + held @ w


@ring
def multiply_then_pass(held, total, w, x):
    return shifted(held, "x"), total + held @ w


@ring
def pass_the_sum(held, total, w, x):
    return held, shifted(total + x @ w, "x")


@ring
def add_to_the_passed_sum(held, total, w, x):
    return held, shifted(total, "x") + x @ w


def nested(x, weights):
    """A loop and a branch in the body, and another loop that takes the results."""

    def layer(state, w):
        x, count = state
        whole = lax.all_gather(w, "x", tiled=True)
        x = lax.fori_loop(0, 2, lambda _, y: jnp.tanh(y @ whole), x)
        x = lax.cond(count % 2 == 0, jnp.sin, lambda y: y / 2, jnp.tanh(x @ whole))
        return (x, count + 3), None

    (x, count), _ = lax.scan(layer, (x, 0), weights)
    return lax.fori_loop(0, count, lambda _, y: jnp.cos(y), layers(x, weights))


def ring_in_layers(x, weights):
    """Both loops have a collective to move."""

    def layer(x, w):
        x = jnp.tanh(x @ lax.all_gather(w, "x", tiled=True))
        return pass_the_sum(x, weights[:4])[1] / 4, None

    return lax.scan(layer, x, weights)[0]


LOOPS = [layers, gradients, summed_products, pass_then_multiply, multiply_then_pass, pass_the_sum]


@pytest.fixture
def pipelines(monkeypatch):
    found, real = [], overlap.pipelined
    monkeypatch.setattr(overlap, "pipelined", lambda *a: found.append(real(*a)) or found[-1])
    return found


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        *((layers, trips) for trips in (0, 1, 2, 3, 6, 7)),
        *((body, trips) for body in LOOPS[1:] for trips in (8, 9)),
        (nested, 6),
        (ring_in_layers, 6),
    ],
)
def test_values_do_not_change(pipelines, body, trips):
    rng = np.random.default_rng(trips)
    x = rng.standard_normal((CHIPS, 48, 32), np.float32)
    weights = rng.standard_normal((CHIPS, trips, 8, 32), np.float32) / 6
    binary = compiled(body, (CHIPS,), x.shape[1:], weights.shape[1:], target="tiny")
    assert any(pipelines) == (trips > 1)
    outputs = _runtime.run(binary, [x, weights], check=True).outputs
    for ours, wanted in zip(outputs, on_cpu(body, (CHIPS,), x, weights), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-3, rtol=1e-3)


def estimate(body):
    return timed(compiled(body, (CHIPS,), (4096, 4096), (16, 1024, 4096), dtype="bfloat16"))


@pytest.mark.parametrize("body", LOOPS)
def test_the_links_work_behind_the_products(monkeypatch, body):
    overlapped = estimate(body)
    assert overlapped.exposed_communication_cycles < 0.06 * overlapped.cycles
    monkeypatch.setattr(overlap, "pipelined", lambda loop, target: None)
    assert overlapped.cycles < 0.97 * estimate(body).cycles


def test_a_loop_in_a_pipelined_loop_is_pipelined_too(pipelines):
    report = estimate(ring_in_layers)
    assert len(pipelines) > 1 and all(pipelines)
    assert report.exposed_communication_cycles < 0.12 * report.cycles


def test_a_gain_is_weighed_against_the_inner_loops_too(pipelines):
    def microbatches(x, weights):
        def step(total, scale):
            return total + lax.psum(layers(x * scale, weights)[:512], "x"), None

        return lax.scan(step, x[:512], x[0, :8])[0]

    report = estimate(microbatches)
    assert [bool(each) for each in pipelines] == [False, True]
    assert report.exposed_communication_cycles < 0.02 * report.cycles


def test_a_product_is_not_fused_with_a_sum_that_is_on_its_way():
    report = estimate(add_to_the_passed_sum)
    assert report.exposed_communication_cycles < 0.001 * report.cycles


def test_a_pipelined_loop_compiles_from_its_dumps(monkeypatch, tmp_path, pipelines):
    monkeypatch.setenv("NPU_DUMP", str(tmp_path))
    shards, keys = ((48, 32), (8, 8, 32)), {"link.dimensions": 3}
    binary = compiled(gradients, (CHIPS,), *shards, target="tiny", keys=keys)
    monkeypatch.delenv("NPU_DUMP")
    assert any(pipelines)
    for name in "overlap", "build_loops":
        (dump,) = tmp_path.rglob(f"*[-_.0-9]{name}.mlir")
        assert npu_compiler.compile(dump.read_text(), libnpu.load_target("tiny", keys)) == binary


def test_a_loop_of_unknown_length_stays_as_it_is(pipelines):
    def body(x, w):
        return lax.fori_loop(0, w[0, 0].astype("i"), lambda _, y: layers(y, w[None]), x)

    compiled(body, (CHIPS,), (48, 32), (8, 32), target="tiny")
    assert pipelines and not any(pipelines)
