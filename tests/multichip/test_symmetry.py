"""Estimates that simulate a few chips for all."""

import dataclasses
import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from pods import TOPOLOGIES, compiled, shifted, stand_ins, timed

from libnpu import kernels
from npu_visa import assembler, binary, finalizer, listing
from npu_visa.period import Period


def own_rows(x, axis):
    rows = len(x) // lax.axis_size(axis)
    return x.at[:rows].add(lax.dynamic_slice_in_dim(x, lax.axis_index(axis) * rows, rows))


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

    program = compiled(body, mesh, shard, topology=chance.choice([*TOPOLOGIES]))
    few, every = timed(program), timed(program, every_chip=True)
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
    program = compiled(body, (4,), (256, 256))
    report = timed(program)
    assert not stand_ins(report)
    assert report.cycles == timed(program, every_chip=True).cycles


def test_rings_through_a_torus_that_meet_an_exchange_are_all_simulated():
    def body(x):
        return lax.all_to_all(x * 2, "x", 0, 0, tiled=True), lax.psum(x * 3, "x")

    assert not stand_ins(timed(compiled(body, (12,), (3072, 1024))))
    assert stand_ins(timed(compiled(body, (12,), (3072, 1024), topology="ring")))


def test_a_pod_has_more_chips_than_xla_has_cpu_devices():
    report = timed(compiled(lambda x: lax.psum(x, "x"), (4096,), (1,)))
    assert (report.chips, stand_ins(report)) == (4096, ["one chip was"])
    assert len(report.links) == 4 * 4096


def test_known_inputs_that_differ_are_all_simulated():
    program = compiled(
        lambda n: lax.fori_loop(0, n[0], lambda _, y: y * y, n), (4,), (1,), dtype="i"
    )
    uneven, most = timed(program, [np.int32([[1], [1], [9], [1]])]), timed(program, [np.int32([9])])
    assert (stand_ins(uneven), stand_ins(most)) == ([], ["one chip was"])
    assert uneven.cycles == most.cycles


@pytest.mark.parametrize(
    ("topology", "mesh", "elements"),
    [("cube", (24,), 2**18), ("cube", (2, 12), 2**16), ("switch", (19,), 3), ("ring", (18,), 90)],
)
def test_one_chip_stands_for_all_in_stages_and_shifts(topology, mesh, elements):
    axis = "xy"[len(mesh) - 1]
    program = compiled(lambda x: lax.psum(x, axis), mesh, (elements,), topology=topology)
    few, every = timed(program), timed(program, every_chip=True)
    assert stand_ins(few) == ["one chip was"]
    assert few.cycles == pytest.approx(every.cycles, rel=0.01)


def signal_in_pallas(x):
    def kernel(part, out, semaphore):
        pl.semaphore_signal(semaphore, device_id=(0,))
        out[...] = part[...]

    return pl.pallas_call(kernel, x, scratch_shapes=[pltpu.SemaphoreType.REGULAR])(x)


def signal_in_visa(x):
    return kernels.from_visa(".input x f32[8,8]\n.output y f32[8,8]\nsignal 60000, 0, 0")(x)


@pytest.mark.parametrize("kernel", [signal_in_pallas, signal_in_visa])
def test_a_kernel_that_uses_the_links_has_every_chip_simulated(kernel):
    assert stand_ins(timed(compiled(lambda x: lax.psum(x, "x"), (4,), (8, 8))))
    assert not stand_ins(timed(compiled(lambda x: lax.psum(kernel(x), "x"), (4,), (8, 8))))


def test_the_period_passes_through_a_listing_for_its_own_topology_only():
    program = binary.decode(compiled(lambda x: lax.psum(x, "y"), (8, 2), (8,)))
    again = finalizer.finalize(assembler.parse(listing.render(program), "test.visa"))
    assert Period.stated_in(again) == (2, 1, 1)
    ring = dataclasses.replace(again.target.link, torus=False)
    again.target = dataclasses.replace(again.target, link=ring)
    assert Period.stated_in(again) is None


def test_a_sum_of_one_number_goes_along_each_axis_in_turn():
    report = timed(compiled(lambda x: lax.psum(x, "x"), (256,), (1,)))
    # To each of the 15 others in a row of 16 is 64 hops in all, and a column then passes on all 16.
    assert sum(row.bytes for row in report.links) == 256 * 64 * (1 + 16) * 4
