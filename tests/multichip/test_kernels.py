"""Authors' kernels in sharded programs, which pass through XLA's partitioner."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import libnpu
from libnpu import kernels

X = np.random.default_rng(0).standard_normal((32, 8), np.float32)
BOTH_SIGNS = """
    .input x f32[8,8]
    .output same f32[8,8]
    .output negated f32[8,8]
    .tile t f32[8,8]
        coreid core
        bne core, 0, done
        load f32[8,8]@t, f32[8,8]@x
        store f32[8,8]@same, f32[8,8]@t
        vneg f32[8,8]@t, f32[8,8]@t
        store f32[8,8]@negated, f32[8,8]@t
    done:
"""


def kernel(x, stepped, clipped):
    stepped[...] = x[...] + pl.program_id(0)
    clipped[...] = jax.nn.relu(x[...])  # A call of another function.


def two_results(x):
    block = pl.BlockSpec((4, 8), lambda step: (step, 0))
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    grid = {"grid": (len(x) // 4,), "in_specs": [block], "out_specs": [block] * 2}
    return pl.pallas_call(kernel, [shape] * 2, **grid)(x)


def spread(chips):
    return jax.device_put(X, NamedSharding(Mesh(np.array(chips[:4]), ("x",)), P("x")))


def on_each(fn, x):
    specs = {"in_specs": P("x"), "out_specs": P("x"), "check_vma": False}
    return jax.jit(jax.shard_map(fn, mesh=x.sharding.mesh, **specs))(x)


def test_pallas_on_each_chip_beside_a_collective(chips):
    def fn(x):
        stepped, clipped = two_results(x)
        return stepped, jax.lax.psum(two_results(-clipped)[0], "x")

    with libnpu.profile() as profile:
        stepped, total = on_each(fn, spread(chips))
    steps = (np.arange(32) // 4 % 2)[:, None]
    np.testing.assert_allclose(stepped, X + steps, atol=1e-6)
    wanted = (steps - np.maximum(X, 0)).reshape(4, 8, 8).sum(0)
    np.testing.assert_allclose(total, np.tile(wanted, (4, 1)), atol=1e-5)
    line = kernel.__code__.co_firstlineno + 1
    assert (__file__, line, "add") in {(r.file, r.line, r.op) for r in profile.report.lines}


def test_pallas_outside_shard_map_sees_the_whole_array(chips):
    stepped, _ = jax.jit(two_results)(spread(chips))
    np.testing.assert_allclose(stepped, X + (np.arange(32) // 4)[:, None], atol=1e-6)


def test_a_kernel_of_the_library(chips):
    normed = on_each(lambda x: kernels.rms_norm(x, jnp.ones(8)), spread(chips))
    np.testing.assert_allclose(normed, X / np.sqrt((X * X).mean(1, keepdims=True)), rtol=1e-4)


def test_a_listing_with_two_results(chips):
    np.testing.assert_array_equal(on_each(kernels.from_visa(BOTH_SIGNS), spread(chips)), [X, -X])


def test_a_program_with_a_kernel_has_a_text(npu):
    compiled = jax.jit(two_results).lower(jax.device_put(X, npu)).compile()
    assert "custom-call" in compiled.as_text()
