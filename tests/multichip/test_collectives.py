"""Each collective against CPU. Small blocks go directly, and large ones round rings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import npu_compiler
from libnpu import _runtime, load_target


def values(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order and type."""
    return np.random.default_rng(0).integers(-8, 8, shape).astype(dtype)


def on_each(function, *shape, dtype=np.float32):
    def run(mesh):
        spec = P(mesh.axis_names)
        mapped = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return jax.jit(mapped)(values(mesh.size * shape[0], *shape[1:], dtype=dtype))

    return run


def every_collective(axis):
    def function(x):
        size = lax.axis_size(axis)
        in_order = tuple(sorted(axis))  # Newer JAX permutes only in the mesh's own order.
        return (
            lax.psum(x, axis),
            lax.pmax(x[:, 1:].reshape(-1)[1:], axis),
            lax.all_gather(x, axis, tiled=True),
            lax.all_gather(x, axis, axis=1, tiled=True),
            lax.psum_scatter(x, axis, tiled=True),
            lax.psum_scatter(x, axis, scatter_dimension=1, tiled=True),
            lax.all_to_all(x, axis, 0, 1, tiled=True),
            lax.ppermute(x, in_order, [(i, (i + 1) % size) for i in range(size)]),
            lax.ppermute(x, in_order, [(0, size - 1)]),
            x + lax.axis_index(axis),
        )

    return function


@pytest.mark.parametrize(
    ("shape", "axis", "columns"),
    [
        ((2,), "x", 328),
        ((4,), "x", 8),
        ((8,), "x", 328),
        ((2, 4), "x", 8),
        ((2, 4), "y", 328),
        ((4, 2), ("y", "x"), 8),
    ],
)
def test_collectives_agree(agree, shape, axis, columns):
    agree(on_each(every_collective(axis), 24, columns), shape)


@pytest.mark.parametrize("count", [3, 6])
def test_counts_that_are_no_power_of_two(agree, count):
    agree(on_each(every_collective("x"), 12, 246), (count,))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.int8, np.complex64])
def test_other_types(agree, dtype):
    def function(x):
        return lax.psum(x, "x"), lax.psum(x[:1, :3], "x"), lax.all_gather(x, "x")

    agree(on_each(function, 8, 301, dtype=dtype), (4,))


@pytest.mark.parametrize(
    ("dtype", "columns"), [(jnp.int4, 5), (jnp.uint4, 1001), (jnp.float4_e2m1fn, 5)]
)
def test_four_bit_types_in_blocks_of_odd_size(chips, dtype, columns):
    def function(x):
        return (
            lax.psum(x, "x"),
            lax.pmax(x, "x"),
            lax.all_gather(x[:1], "x", tiled=True),
            lax.psum_scatter(x, "x", tiled=True),
            lax.all_to_all(x, "x", 0, 0, tiled=True),
            lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 0)]),
        )

    # Sums of three are exact in every type. CPU lacks some of these, so NumPy is the reference.
    x = values(3, 3, columns, dtype=int) % 2
    mesh, rows = jax.sharding.Mesh(np.array(chips[:3]), ("x",)), P("x")
    mapped = jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    got = jax.jit(mapped)(x.reshape(9, columns).astype(dtype))
    everywhere = [[each] * 3 for each in (x.sum(0), x.max(0), x[:, 0])]
    expected = *everywhere, x.sum(0), x.swapaxes(0, 1), np.roll(x, 1, 0)
    for ours, theirs in zip(got, expected, strict=True):
        wanted = np.reshape(theirs, (-1, columns)).astype(dtype)
        np.testing.assert_array_equal(ours, wanted, strict=True)


@pytest.mark.parametrize("length", [9000, 9003])
def test_rounds_are_taken_between_slices_of_other_work(agree, length):
    def function(x):
        a = x[0, :6400].reshape(80, 80)
        return lax.psum(x, "y"), a @ a, lax.psum_scatter(x.T[:9000], "y", tiled=True), a.T @ a

    agree(on_each(function, 1, length), (2, 4))


def test_irregular_groups(agree):
    groups = [[0, 5, 2, 7], [6, 1, 4, 3]]

    def function(x):
        return (
            lax.all_gather(x, "x", axis_index_groups=groups),
            lax.psum_scatter(x, "x", axis_index_groups=groups, tiled=True),
            lax.all_to_all(x, "x", 0, 0, axis_index_groups=groups, tiled=True),
        )

    agree(on_each(function, 8, 500), (8,))


@pytest.mark.parametrize("columns", [3, 700])
def test_inside_loops_and_branches(agree, columns):
    def step(i, x):
        x = lax.ppermute(x, "y", [(j, (j + 1) % 4) for j in range(4)]) + lax.pmax(x, ("x", "y"))
        x = lax.cond(i % 2 == 0, lambda: lax.psum(x, "x"), lambda: lax.all_gather(x, "y")[2])
        return x % 7

    def function(x):
        grown = lax.while_loop(lambda x: lax.psum(x.max(), "y") < 100, lambda x: x * 2, abs(x) + 1)
        return lax.fori_loop(0, 5, step, x), grown

    agree(on_each(function, 4, columns), (2, 4))


def test_pbroadcast(chips):
    mesh = jax.sharding.Mesh(np.array(chips).reshape(2, 4), ("x", "y"))
    got = on_each(lambda x: lax.pbroadcast(x, "y", source=2), 1, 5)(mesh)
    np.testing.assert_array_equal(got, values(8, 5)[[2] * 4 + [6] * 4])


def run_text(body, x, result_type=None, kind="partitions", target="tiny"):
    """Run StableHLO that is already one chip's, where `x` has a row for each chip."""
    own = f"tensor<{x.shape[1]}xf32>"
    result = result_type or own
    text = f"""module attributes {{mhlo.num_{kind} = {len(x)} : i32, npu.partitioned}} {{
      func.func @main(%x: {own}) -> {result} {{
        %y = {body} : ({own}) -> {result}
        return %y : {result} }} }}"""
    binary = npu_compiler.compile(text, load_target(target))
    return _runtime.run(binary, [x], check=True).outputs[0]


CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def test_broadcast_gives_zeros_outside_its_groups():
    x = values(6, 5)
    groups = "replica_groups = dense<[[2, 0], [3, 5]]> : tensor<2x2xi64>"
    got = run_text(f'"stablehlo.collective_broadcast"(%x) {{{groups}, {CHANNEL}}}', x)
    np.testing.assert_array_equal(got, [x[2], 0 * x[0], x[2], x[3], 0 * x[0], x[3]])


def reduction(*lines, groups="dense<> : tensor<0x0xi64>"):
    return f""""stablehlo.all_reduce"(%x) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        {" ".join(f"{line} : tensor<f32>" for line in lines)}
        stablehlo.return %c : tensor<f32> }}) {{replica_groups = {groups}}}"""


@pytest.mark.parametrize("target", ["tiny", "edge", "server"])
def test_replicas_reduce_on_every_target(target):
    x = values(8, 100_003 if target == "server" else 5003)
    got = run_text(reduction("%c = stablehlo.add %a, %b"), x, kind="replicas", target=target)
    np.testing.assert_array_equal(got, np.broadcast_to(x.sum(0), x.shape))


def test_any_region_reduces():
    x = values(4, 9)
    body = reduction(
        "%p = stablehlo.abs %a", "%q = stablehlo.abs %b", "%c = stablehlo.maximum %p, %q"
    )
    got = run_text(body, x, kind="replicas")
    np.testing.assert_array_equal(got, np.broadcast_to(abs(x).max(0), x.shape))


def test_a_group_of_replicas_is_one_partition():
    x = values(4, 9)
    np.testing.assert_array_equal(run_text(reduction("%c = stablehlo.add %a, %b"), x), x)


def test_groups_must_hold_every_chip():
    body = reduction("%c = stablehlo.add %a, %b", groups="dense<[[0, 1]]> : tensor<1x2xi64>")
    with pytest.raises(npu_compiler.CompileError, match="every chip once"):
        run_text(body, values(4, 9), kind="replicas")
