"""The algorithms of collectives: their values, and their cycles beside what the links allow."""

import math

import numpy as np
import pytest
from jax import lax
from pods import TOPOLOGIES, compiled, shifted, stand_ins, timed

import libnpu
from libnpu import _runtime
from npu_compiler.backend.links import algorithms
from npu_compiler.backend.links.algorithms import Algorithm

SERVER = libnpu.load_target("server")


def every_kind(x, axis):
    """`x` has a row for each member."""
    return (
        lax.psum(x[:1, :3], axis),
        lax.psum(x, axis),
        lax.all_gather(x[:2, :1], axis, tiled=True),
        lax.all_gather(x[:2], axis, axis=1, tiled=True),
        lax.psum_scatter(x, axis, tiled=True),
        lax.psum_scatter(x.reshape(2, -1), axis, scatter_dimension=1, tiled=True),
        lax.all_to_all(x[:, :3], axis, 0, 0, tiled=True),
        lax.pmax(x - 999, axis),
    )


def in_numpy(x):
    """The same, for the members of one group."""
    size, total = len(x), x.sum(0)
    same = total[:1, :3], total, x[:, :2, :1].reshape(-1, 1), np.hstack(x[:, :2])
    return (
        *(np.broadcast_to(each, (size, *each.shape)) for each in same),
        total[:, None],
        total.reshape(2, size, -1).swapaxes(0, 1),
        x[:, :, :3].swapaxes(0, 1),
        np.broadcast_to(x.max(0) - 999, x.shape),
    )


@pytest.mark.parametrize(
    ("algorithm", "topology", "mesh", "axis"),
    [
        ("DIRECT", "cube", (8,), "x"),
        ("DIRECT", "switch", (2, 3), "x"),
        ("RINGS", "cube", (3, 4), "x"),
        ("RINGS", "switch", (2, 3), "y"),
        ("STAGES", "torus", (20,), "x"),
        ("STAGES", "cube", (24,), "x"),
        ("STAGES", "cube", (2, 2, 3), ("z", "x")),
        ("PHASES", "torus", (20,), "x"),
        ("PHASES", "cube", (12,), "x"),
        ("SHIFTS", "ring", (18,), "x"),
        ("SHIFTS", "ring", (23,), "x"),
        ("SHIFTS", "switch", (19,), "x"),
        ("SHIFTS", "torus", (17, 2), "x"),
    ],
)
def test_every_algorithm_gives_the_same_values(monkeypatch, algorithm, topology, mesh, axis):
    chosen = set()

    def prefer(cycles):
        choices = (Algorithm[algorithm], Algorithm.HALVES, *cycles)
        chosen.add(choice := next(each for each in choices if each in cycles))
        return algorithms.Choice(0, choice)

    monkeypatch.setattr(algorithms, "_fastest", prefer)
    chips, axes = math.prod(mesh), ["xyz".index(name) for name in axis]
    size = math.prod(mesh[each] for each in axes)
    groups = np.moveaxis(np.arange(chips).reshape(mesh), axes, range(-len(axes), 0))
    x = np.random.default_rng(0).integers(-99, 99, (chips, size, 100), np.int32)
    options = {"topology": topology, "target": "tiny", "dtype": "i"}
    binary = compiled(lambda x: every_kind(x, axis), mesh, x.shape[1:], **options)
    assert Algorithm[algorithm] in chosen
    outputs = _runtime.run(binary, [x], check=True).outputs
    for group in groups.reshape(-1, size):
        for ours, wanted in zip(outputs, in_numpy(x[group]), strict=True):
            np.testing.assert_array_equal(ours[group], wanted)


def test_every_chip_rounds_a_sum_alike():
    x = np.random.default_rng(0).standard_normal((37, 5), np.float32)
    binary = compiled(lambda x: lax.psum(x, "x"), (37,), (5,), topology="switch")
    (total,) = _runtime.run(binary, [x]).outputs
    assert len(np.unique(total, axis=0)) == 1
    np.testing.assert_allclose(total[0], x.sum(0), atol=1e-5)


def gather(x, axis):
    return lax.all_gather(x, axis, tiled=True)


def scatter(x, axis):
    return lax.psum_scatter(x, axis, tiled=True)


def exchange(x, axis):
    return lax.all_to_all(x, axis, 0, 0, tiled=True)


def cost(collective, mesh, axis, block, topology, keys=()):
    """With `block` f32 for each member."""
    size = math.prod(mesh["xyz".index(name)] for name in axis)
    shard = (block if collective in (gather, shifted) else size * block,)
    binary = compiled(lambda x: collective(x, axis), mesh, shard, topology=topology, keys=keys)
    return size, timed(binary)


# With links this slow, HBM is no limit.
SLOW = {"link.bytes_per_cycle": 10}


@pytest.mark.parametrize(
    ("topology", "mesh", "axis", "links", "excess"),
    [
        ("ring", (7,), "x", 2, 1.02),
        ("switch", (12,), "x", 1, 1.02),
        ("switch", (3, 5), "x", 1, 1.02),
        ("torus", (6, 6), "x", 2, 1.02),
        ("torus", (12,), "x", 4, 1.02),
        ("torus", (1024,), "x", 4, 1.05),
        ("cube", (4, 4, 4), ("x", "z"), 4, 1.02),
        # Four cores fold for six rings.
        ("cube", (27,), "x", 6, 1.08),
        # The longest side's links carry more than their share: by 3.4% of 6x5, and 16% of 8x4x4.
        ("torus", (30,), "x", 4, 1.05),
        ("cube", (128,), "x", 6, 1.2),
    ],
)
@pytest.mark.parametrize(("collective", "passes"), [(gather, 1), (scatter, 1), (lax.psum, 2)])
def test_a_large_one_fills_every_link(collective, passes, topology, mesh, axis, links, excess):
    block = 3 * 2**24 // math.prod(mesh) // 1536 * 1536
    size, report = cost(collective, mesh, axis, block, topology, SLOW)
    least = passes * (size - 1) * block * 4 / (links * SLOW["link.bytes_per_cycle"])
    assert least <= report.cycles <= excess * least


@pytest.mark.parametrize(
    ("collective", "topology", "chips", "load"),
    [
        # The blocks on the busiest link, which for an exchange is where the chips are cut in two.
        (exchange, "ring", 9, 10),
        (exchange, "torus", 25, 15),
        (exchange, "cube", 27, 9),
        (exchange, "switch", 12, 11),
        *((shifted, topology, 27, 1) for topology in TOPOLOGIES),
    ],
)
def test_a_large_exchange_is_near_its_busiest_link(collective, topology, chips, load):
    report = cost(collective, (chips,), "x", 2**20, topology, SLOW)[1]
    least = load * 2**22 / SLOW["link.bytes_per_cycle"]
    assert least <= report.cycles <= (1.35 if collective is exchange else 1.02) * least


@pytest.mark.parametrize(
    ("topology", "chips", "diameter", "steps"),
    [("ring", 101, 50, 2), ("torus", 256, 16, 2), ("cube", 216, 9, 3), ("switch", 1000, 1, 3)],
)
@pytest.mark.parametrize("collective", [gather, scatter, exchange, lax.psum])
def test_a_small_one_takes_few_steps_and_messages(collective, topology, chips, diameter, steps):
    report = cost(collective, (chips,), "x", 1, topology)[1]
    halves = 2 if collective is lax.psum else 1
    # A step is an invitation, a put, and a few kernels that wait for HBM.
    # Shifts may go up to 8 hops farther than the farthest chip.
    hops, latency = diameter + (8 if topology == "ring" else steps), SERVER.link.latency_cycles
    assert diameter * latency < report.cycles < halves * (2 * hops + 5 * steps) * latency
    sending = [row for row in report.kernels if row.note.startswith("Sends")]
    assert 0 < sum(row.instructions for row in sending) < halves * steps * (16 * 30 + 30)
    assert stand_ins(report) == ["one chip was"]


@pytest.mark.parametrize("size", [17, 64, 67, 257, 1000, 4093, 4096])
def test_shifts_reach_every_member_in_the_fewest_steps(size):
    radices = algorithms.radices_of(size)
    assert max(radices) <= 16 and 16 ** (len(radices) - 1) < size
    assert math.prod(radices) - math.prod(radices[:-1]) < size <= math.prod(radices)
