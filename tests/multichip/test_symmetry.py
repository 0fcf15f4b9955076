"""Estimates that simulate a few chips for all, and collectives that go in phases."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from libnpu._report.tally import make_report


def compiled(body, mesh_shape, shard, torus=True, target="server", dtype="float32"):
    names = ("x", "y")[: len(mesh_shape)]
    mesh = AbstractMesh(mesh_shape, names, axis_types=(AxisType.Auto,) * len(names))
    each = jax.shard_map(body, mesh=mesh, in_specs=P(names), out_specs=P(names), check_vma=False)
    shape = (mesh.size * shard[0], *shard[1:])
    x = jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(names)))
    chip = libnpu.load_target(target, {"link.torus": torus})
    return npu_compiler.compile(stage(each, (x,), {}).module, chip)


def timed(binary, inputs=(), **options):
    _, target, launch = _runtime.launch(binary, inputs, timing_only=True, **options)
    return make_report(target, [launch])


def stand_ins(report):
    return [text.split(" simulated")[0] for text in report.assumptions if "stood for all" in text]


def own_rows(x, axis):
    rows = len(x) // lax.axis_size(axis)
    return x.at[:rows].add(lax.dynamic_slice_in_dim(x, lax.axis_index(axis) * rows, rows))


def shifted(x, axis):
    size = lax.axis_size(axis)
    return lax.ppermute(x, axis, [(i, (i + 1) % size) for i in range(size)])


STEPS = [
    lax.psum,
    lambda x, axis: x + lax.pmax(x[0, 0], axis),
    lambda x, axis: lax.all_gather(x[: len(x) // lax.axis_size(axis)], axis, tiled=True),
    lambda x, axis: jnp.tile(lax.psum_scatter(x, axis, tiled=True), (lax.axis_size(axis), 1)),
    lambda x, axis: lax.all_to_all(x, axis, 0, 0, tiled=True),
    lambda x, axis: x @ x[:1].repeat(x.shape[1], 0),
    lambda x, axis: lax.fori_loop(0, 2, lambda _, y: lax.psum(y, axis) + lax.axis_index(axis), x),
    own_rows,
    shifted,
]
MESHES = [(2,), (3,), (4,), (6,), (8,), (9,), (12,), (16,), (2, 4), (4, 4), (4, 2), (8, 2)]


@pytest.mark.parametrize("seed", range(24))
def test_a_few_chips_take_the_cycles_of_all(seed):
    chance = random.Random(seed)
    mesh = MESHES[seed % len(MESHES)]
    axes = ["x"] if len(mesh) == 1 else ["x", "y", ("x", "y")]
    chains = [[(chance.choice(STEPS), chance.choice(axes)) for _ in range(2)] for _ in range(2)]
    shard = int(np.prod(mesh)) * chance.choice([1, 5, 64, 512]), chance.choice([1, 25, 256, 1024])

    def body(x):
        ends = []
        for number, chain in enumerate(chains):
            y = x * (number + 2)
            for step, axis in chain:
                y = step(y, axis)
            ends.append(y)
        return ends

    binary = compiled(body, mesh, shard, torus=chance.random() < 0.7)
    few, every = timed(binary), timed(binary, every_chip=True)
    assert not stand_ins(every)
    assert few.cycles == pytest.approx(every.cycles, rel=0.01)
    assert few.chips == every.chips
    assert [(row.chip, row.link) for row in few.links] == [(r.chip, r.link) for r in every.links]
    assert [row.bytes for row in few.links] == pytest.approx([r.bytes for r in every.links], 0.01)


@pytest.mark.parametrize(
    ("body", "mesh", "simulated"),
    [
        (lambda x: lax.psum(x, "x"), (16,), "one chip was"),
        (lambda x: lax.psum(x[0], "x"), (16,), "one chip was"),
        (lambda x: own_rows(x, "x"), (16,), "one chip was"),
        (lambda x: lax.psum(x[0], "y"), (8, 2), "2 chips were"),
        (lambda x: shifted(x, "x"), (16,), "4 chips were"),
    ],
)
def test_the_report_says_how_many_chips_were_simulated(body, mesh, simulated):
    assert stand_ins(timed(compiled(body, mesh, (4096, 1024)))) == [simulated]


def slow(x):
    return jnp.sin(x) @ x


@pytest.mark.parametrize(
    "body",
    [
        lambda x: lax.cond(lax.axis_index("x") == 3, slow, lambda x: x, x),
        lambda x: lax.fori_loop(0, lax.axis_index("x"), lambda _, y: slow(y), x),
        lambda x: lax.while_loop(
            lambda c: c[0] < 8, lambda c: (c[0] + 1 + lax.axis_index("x"), slow(c[1])), (0, x)
        )[1],
        lambda x: lax.ppermute(x, "x", [(1, 2)]),
        lambda x: lax.dynamic_slice_in_dim(x, lax.axis_index("x"), 16, axis=1),
    ],
    ids=["branch", "trips", "carried", "one pair", "unaligned"],
)
def test_chips_that_differ_are_all_simulated(body):
    binary = compiled(body, (4,), (256, 256))
    report = timed(binary)
    assert not stand_ins(report)
    assert report.cycles == timed(binary, every_chip=True).cycles


def test_rings_through_a_torus_that_meet_an_exchange_are_all_simulated():
    def body(x):
        return lax.all_to_all(x * 2, "x", 0, 0, tiled=True), lax.psum(x * 3, "x")

    assert not stand_ins(timed(compiled(body, (12,), (3072, 1024))))
    assert stand_ins(timed(compiled(body, (12,), (3072, 1024), torus=False)))


def test_a_pod_has_more_chips_than_xla_has_cpu_devices():
    report = timed(compiled(lambda x: lax.psum(x, "x"), (4096,), (1,)))
    assert (report.chips, stand_ins(report)) == (4096, ["one chip was"])
    assert len(report.links) == 4 * 4096


def test_known_inputs_that_differ_are_all_simulated():
    binary = compiled(
        lambda n: lax.fori_loop(0, n[0], lambda _, y: y * y, n), (4,), (1,), dtype="i"
    )
    uneven, most = timed(binary, [np.int32([[1], [1], [9], [1]])]), timed(binary, [np.int32([9])])
    assert (stand_ins(uneven), stand_ins(most)) == ([], ["one chip was"])
    assert uneven.cycles == most.cycles


@pytest.mark.parametrize(("chips", "torus"), [(20, True), (66, False)])
def test_phases_give_the_values_of_one(chips, torus):
    def body(x):
        return (
            lax.psum(x[:1, :3], "x"),
            lax.psum(x, "x"),
            lax.all_gather(x[:2, :1], "x", tiled=True),
            lax.all_gather(x[:2, :16], "x", axis=1, tiled=True),
            lax.psum_scatter(x[:, :2], "x", tiled=True),
            lax.psum_scatter(x.reshape(2, -1), "x", scatter_dimension=1, tiled=True),
            lax.all_to_all(x[:, :3], "x", 0, 0, tiled=True),
        )

    x = np.random.default_rng(0).integers(-99, 99, (chips, chips, 32), np.int32)
    binary = compiled(body, (chips,), x.shape[1:], torus, "tiny", "int32")
    wanted = jax.vmap(body, axis_name="x")(jax.device_put(x, jax.devices("cpu")[0]))
    for ours, theirs in zip(_runtime.run(binary, [x], check=True).outputs, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_sum_of_one_number_goes_along_each_axis_in_turn():
    report = timed(compiled(lambda x: lax.psum(x, "x"), (256,), (1,)))
    # To each of the 15 others in a row of 16 is 64 hops in all, and the same again in a column.
    assert sum(row.bytes for row in report.links) == 256 * 2 * 64 * 4
