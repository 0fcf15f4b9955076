"""What a program asks for and does not get is noted, with its line."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import compute_on
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata

from npu_compiler import Options

X = np.ones((4, 4), np.float32)
Space = jax.memory.Space


def on_host(fn):
    if "out_memory_spaces" in inspect.signature(compute_on.compute_on).parameters:
        return compute_on.compute_on(fn, compute_type="device_host", out_memory_spaces=Space.Device)
    return compute_on.compute_on("device_host")(jax.jit(fn))


REQUESTS = {
    "compute_on host": lambda x: on_host(lambda y: jnp.sin(y) + 1)(x),
    "layout constraint": lambda x: with_layout_constraint(x, Layout((1, 0))) + 1,
    "rtol=1e-09.*exponential": lambda x: lax.exp(x, accuracy=lax.Tolerance(rtol=1e-9)),
    "atol=0.1.*exponential": lambda x: lax.exp(x, accuracy=lax.Tolerance(atol=0.1)),
    "ulps=1.*log": lambda x: lax.log(x * 1j, accuracy=lax.Tolerance(ulps=1)),
    "stablehlo.rng": lambda x: lax.rng_uniform(x[0, 0], 2 * x[0, 0], (3,)),
}


@pytest.mark.parametrize("words", REQUESTS)
def test_a_request_is_named_once_with_its_line(front, words):
    [sentence] = front.transform(front.lower(REQUESTS[words], X))[1].ignored
    assert re.search(rf"{words}.* at \S*test_list_ignored.py:\d+.* is ignored: ", sentence)


def test_results_and_options_are_named(front):
    program = """func.func @main(%x: tensor<f32> {mhlo.memory_kind = "device"})
        -> (tensor<f32> {mhlo.memory_kind = "unpinned_host"}) { return %x : tensor<f32> }"""
    options = Options.from_overrides({"npu_fuse": True, "xla_allow_excess_precision": False})
    assert front.transform(program, foreign=options.foreign)[1].ignored == [
        "Offloading result 0 to unpinned_host memory is ignored: only pinned_host leaves HBM.",
        "The option xla_allow_excess_precision is ignored: it is XLA's.",
    ]


def test_hints_and_what_is_honoured_are_not_listed(front):
    def fn(x):
        with set_xla_metadata(owner="me"):
            x = jnp.dot(x, jax.device_put(x, Space.Device), precision="highest")
        x = jax.device_put(jax.device_put(x, Space.Host), Space.Device)
        x = with_layout_constraint(x, Layout((0, 1))).at[jnp.arange(2)].add(1, unique_indices=True)
        return lax.exp(x, accuracy=lax.Tolerance(ulps=1)), jax.random.normal(jax.random.key(0))

    assert front.transform(front.lower(fn, X))[1].ignored == []
