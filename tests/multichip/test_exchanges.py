"""The all-to-alls that StableHLO lacks. XLA:CPU has no ragged one, so NumPy is the reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import npu_compiler
from libnpu import _runtime, load_target

PART = "tensor<2xi32>"


def tuple_form(count, groups, attributes="", counted="replicas"):
    names = [f"%x{i}" for i in range(count)]
    types = ", ".join([PART] * count)
    table = f"dense<{groups or ''}> : tensor<{len(groups)}x{len(groups and groups[0])}xi64>"
    return f"""module attributes {{mhlo.num_{counted} = 4 : i32, npu.partitioned}} {{
      func.func @main({", ".join(f"{name}: {PART}" for name in names)}) -> ({types}) {{
        %y:{count} = "mhlo.all_to_all"({", ".join(names)}) {{replica_groups = {table}{attributes}}}
            : ({types}) -> ({types})
        return {", ".join(f"%y#{i}" for i in range(count))} : {types} }} }}"""


@pytest.mark.parametrize("groups", [[[0, 1, 2, 3]], [[3, 0], [1, 2]], []], ids=str)
def test_operand_i_of_a_tuple_goes_to_member_i(groups):
    members = groups or [[0, 1, 2, 3]]
    count = len(members[0])
    binary = npu_compiler.compile(tuple_form(count, groups), load_target("tiny"))
    sent = np.arange(count * 8, dtype=np.int32).reshape(count, 4, 2)
    got = np.array(_runtime.run(binary, list(sent), check=True).outputs)
    for group in members:
        np.testing.assert_array_equal(got[:, group], sent[:, group].swapaxes(0, 1))


def test_a_tuple_over_partitions_needs_an_operand_for_each_member():
    channel = ", channel_handle = #mhlo.channel_handle<handle = 1, type = 1>"
    target = load_target("tiny")
    assert npu_compiler.compile(tuple_form(4, [], channel, "partitions"), target)
    with pytest.raises(npu_compiler.CompileError, match="an operand of one type for each of 4"):
        npu_compiler.compile(tuple_form(3, [], channel, "partitions"), target)


def plan(groups, slices, rows, room):
    """Random tables for each chip. Slices may be empty, and may share rows of their operand."""
    rng, peers = np.random.default_rng(0), len(groups[0])
    starts, sizes, places, received = np.zeros((4, np.size(groups), peers, slices), np.int32)
    for group in groups:
        for member, chip in enumerate(group):
            cuts = np.sort(rng.integers(0, room + 1, peers * slices + 1))
            order = rng.permutation(peers * slices).reshape(peers, slices)
            received[chip] = np.minimum(np.diff(cuts), rows)[order]
            sizes[group, member], places[group, member] = received[chip], cuts[order]
            starts[group, member] = rng.integers(0, rows - received[chip] + 1)
    return [table.reshape(len(table), -1) for table in (starts, sizes, places, received)]


def moves(groups, starts, sizes, places, _):
    """The rows that each slice reads, and those that it writes."""
    for group in groups:
        for chip in group:
            for i, (start, size, place) in enumerate(zip(starts[chip], sizes[chip], places[chip])):
                peer = group[i * len(group) // starts.shape[1]]
                yield np.s_[chip, start : start + size], np.s_[peer, place : place + size]


def exchanged(x, output, groups, tables):
    output = output.copy()
    for source, destination in moves(groups, *tables):
        output[destination] = x[source]
    return output


def exchange_on(mesh, axis, spec=None, **options):
    def local(*arrays):
        return lax.ragged_all_to_all(*(x[0] for x in arrays), axis_name=axis, **options)[None]

    spec = spec or P(mesh.axis_names)
    names = set(jax.tree.leaves(tuple(spec)))
    return jax.jit(jax.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec, axis_names=names))


def arrays(count, rows, room, trailing, dtype=np.float32):
    rng = np.random.default_rng(1)
    return [rng.integers(-8, 8, (count, n, *trailing)).astype(dtype) for n in (rows, room)]


@pytest.mark.parametrize(
    ("count", "slices", "rows", "room", "trailing", "dtype"),
    [
        (4, 1, 9, 20, (3,), np.float32),
        (4, 3, 30, 13, (2, 5), jnp.bfloat16),
        (3, 2, 7, 7, (), np.int8),
        (2, 2, 9, 6, (2,), np.complex64),
        (1, 3, 8, 11, (2,), np.bool_),
        (8, 2, 300, 200, (40,), np.float32),
    ],
)
def test_ragged_slices(chips, count, slices, rows, room, trailing, dtype):
    groups = [list(range(count))]
    tables, (x, output) = (
        plan(groups, slices, rows, room),
        arrays(count, rows, room, trailing, dtype),
    )
    got = exchange_on(Mesh(chips[:count], "x"), "x")(x, output, *tables)
    np.testing.assert_array_equal(got, exchanged(x, output, groups, tables))


@pytest.mark.parametrize(("rows", "room"), [(6, 10), (10, 6)])
@pytest.mark.parametrize(
    ("shape", "axis", "groups", "is_listed"),
    [
        ((2, 4), "x", [[0, 4], [1, 5], [2, 6], [3, 7]], False),
        ((2, 4), "y", [[0, 1, 2, 3], [4, 5, 6, 7]], False),
        ((4, 1), "x", [[2, 0], [1, 3]], True),
    ],
)
def test_ragged_groups(chips, shape, axis, groups, is_listed, rows, room):
    mesh = Mesh(np.reshape(chips[: np.prod(shape)], shape), ("x", "y"))
    tables, (x, output) = plan(groups, 2, rows, room), arrays(mesh.size, rows, room, (3,))
    run = exchange_on(mesh, axis, axis_index_groups=groups if is_listed else None)
    np.testing.assert_array_equal(run(x, output, *tables), exchanged(x, output, groups, tables))


def test_ragged_beside_an_axis_that_the_partitioner_splits(chips):
    mesh, groups = Mesh(np.reshape(chips, (4, 2)), ("x", "y")), [[0, 1, 2, 3]]
    tables, (x, output) = plan(groups, 1, 6, 10), arrays(4, 6, 10, (4,))
    split = jax.device_put((x, output), NamedSharding(mesh, P("x", None, "y")))
    got = exchange_on(mesh, "x", P("x"))(*split, *tables)
    np.testing.assert_array_equal(got, exchanged(x, output, groups, tables))


def test_ragged_gradients(chips):
    sizes = np.array([[1, 2, 3, 1], [2, 1, 1, 1], [1, 1, 2, 4], [3, 1, 1, 2]], np.int32)
    tables = [sizes.cumsum(1) - sizes, sizes, (sizes + 1).cumsum(0) - sizes, sizes.T]
    x, output = arrays(4, 8, 14, (3,))
    run, weights = exchange_on(Mesh(chips[:4], "x"), "x"), output + 9
    got = jax.jit(jax.grad(lambda *xs: (run(*xs, *tables) * weights).sum(), (0, 1)))(x, output)
    wanted = np.zeros_like(x), weights.copy()
    for source, destination in moves([[0, 1, 2, 3]], *tables):
        wanted[0][source], wanted[1][destination] = weights[destination], 0
    for ours, theirs in zip(got, wanted):
        np.testing.assert_array_equal(ours, theirs)


def test_tables_that_do_not_divide_among_the_peers(chips):
    tables = [np.zeros((4, 6), np.int32)] * 4
    with pytest.raises(RuntimeError, match=r"ragged_all_to_all.*test_exchanges.py.*multiple of 4"):
        exchange_on(Mesh(chips[:4], "x"), "x")(*arrays(4, 6, 6, ()), *tables)


def experts_layer(x, choice, weights):
    """One chip's part. Each token goes to the chip of its expert, and its result comes back."""
    peers, held = lax.axis_size("x"), len(weights)
    order = jnp.argsort(choice)
    sent = jnp.bincount(choice, length=peers * held)
    starts = jnp.cumsum(sent) - sent

    def swap(table):
        return lax.all_to_all(table.ravel(), "x", 0, 0, tiled=True)

    # What arrives is laid out by expert, and then by the chip that sent it.
    received = swap(sent)
    by_expert = received.reshape(peers, held).T
    places = (jnp.cumsum(by_expert).reshape(held, peers) - by_expert).T.ravel()
    room = jnp.zeros((peers * len(x), x.shape[1]))
    rows = lax.ragged_all_to_all(
        x[order], room, starts, sent, swap(places), received, axis_name="x"
    )
    rows = jnp.tanh(lax.ragged_dot(rows, weights, by_expert.sum(1)))
    back = lax.ragged_all_to_all(
        rows, jnp.zeros_like(x), places, received, swap(starts), sent, axis_name="x"
    )
    return back[jnp.argsort(order)]


def test_a_layer_of_experts_on_four_chips(chips):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(64, 8)).astype("f"), rng.normal(size=(8, 8, 8)).astype("f") / 4
    choice = rng.choice(8, 64, p=[0.4, 0.1, 0, 0, 0.2, 0.05, 0.05, 0.2]).astype(np.int32)
    layer = jax.shard_map(
        experts_layer, mesh=Mesh(chips[:4], "x"), in_specs=P("x"), out_specs=P("x"), check_vma=False
    )
    wanted = np.tanh(np.einsum("td,tde->te", x, weights[choice]))
    np.testing.assert_allclose(jax.jit(layer)(x, choice, weights), wanted, atol=1e-5)

    dx, dw = jax.jit(jax.grad(lambda x, w: layer(x, choice, w).sum(), (0, 1)))(x, weights)
    slope = 1 - wanted**2
    np.testing.assert_allclose(dx, np.einsum("te,tde->td", slope, weights[choice]), atol=1e-5)
    np.testing.assert_allclose(
        dw, np.einsum("tg,td,te->gde", np.eye(8)[choice], x, slope), atol=1e-5
    )
