"""Tori of any sides, and switches."""

import json

import jax
import numpy as np
import pytest
from jax import lax
from jax._src.lib import xla_client
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from pods import compiled, timed

import libnpu
from libnpu import _client, _native, _runtime
from libnpu._outputs import Output
from npu_compiler.backend.links.topology import Topology
from npu_compiler.errors import CompileError
from npu_visa import assembler, binary, finalizer
from npu_visa.errors import TargetError

CUBE, SWITCH = {"link.dimensions": 3}, {"link.switch": True}


def sides(*lengths):
    return dict(zip(("link.columns", "link.rows", "link.planes"), lengths))


def devices_of(keys):
    options = _client.topology_options(libnpu.load_target("tiny", keys))
    return xla_client.make_c_api_client("npu", options).devices()


@pytest.mark.parametrize(
    ("keys", "chips", "wanted"),
    [
        ({}, 12, (4, 3, 1)),
        (CUBE, 12, (3, 2, 2)),
        (CUBE, 14, (7, 2, 1)),
        (CUBE, 128, (8, 4, 4)),
        (sides(2, 8), 16, (2, 8, 1)),
        (sides(4, 4, 8), 128, (4, 4, 8)),
        (sides(4, 4, 8), 32, (4, 4, 2)),
        (sides(4, 4, 8), 7, (1, 1, 7)),
        (SWITCH, 12, (12, 1, 1)),
    ],
)
def test_the_compiler_and_the_devices_agree_on_the_sides(npu, keys, chips, wanted):
    topology = Topology.of(libnpu.load_target("tiny", keys | {"chips": chips}))
    assert topology.sides == wanted
    coordinates = [tuple(device.coords) for device in devices_of(keys | {"chips": chips})]
    assert coordinates == [topology.coordinates(chip) for chip in range(chips)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (sides(4, 4, 8) | {"chips": 100}, "100 chips are neither the 128 of the 4x4x8 torus"),
        (sides(4, 4) | {"chips": 32}, "32 chips are neither the 16 of the 4x4 torus"),
        (sides(4), "link.columns needs link.rows too"),
        (sides(4, 4) | CUBE, "link.columns needs link.planes too"),
        (sides(4, 4) | SWITCH, "link.columns shapes a torus, but link.switch is true"),
        (CUBE | {"link.torus": False}, "link.dimensions shapes a torus, but link.torus is false"),
        ({"link.dimensions": 4}, "must be from 2 to 3"),
    ],
)
def test_an_impossible_shape_is_refused(keys, message):
    with pytest.raises(TargetError, match=message):
        libnpu.load_target("server", keys)


def test_a_program_must_fit_the_torus():
    with pytest.raises(CompileError, match="7 chips are neither the 16 of the 4x4 torus"):
        compiled(lambda x: lax.psum(x, "x"), (7,), (1,), keys=sides(4, 4))


@pytest.mark.parametrize(
    ("keys", "route"), [(sides(2, 2, 3), [(0, 0), (1, 2), (3, 5)]), (SWITCH, [(0, 0)])]
)
def test_a_copy_takes_the_shortest_route(npu, keys, route):
    devices = devices_of(keys | {"chips": 12})
    x = jax.device_put(np.arange(64, dtype="f"), devices[0])
    with libnpu.profile() as profile:
        y = jax.device_put(x, devices[11])
    np.testing.assert_array_equal(y, np.arange(64))
    assert [(row.chip, row.link) for row in profile.report.links] == route


def run(code, chips, keys, **options):
    listing = f".input x f32[64]\n.output y f32[8,64]\n.kernel k\nchipid me\n{code}\nend:"
    keys = {"cores": 1, "chips": chips, "hbm.bytes_per_cycle": 1024, **keys}
    program = finalizer.finalize(assembler.parse(listing, "test.visa", "tiny", keys))
    x = np.arange(chips * 64, dtype=np.float32).reshape(chips, 64)
    return x, *_runtime.run(binary.encode(program), [x], **options)


# For one put on `tiny`: its 256 bytes at 4 a cycle, and one link's latency.
SENDING, HOP = 64, 30


def test_a_route_takes_each_axis_in_turn():
    def far(chip):
        return run(f"bne me, 0, end\nput f32[64]@y, f32[64]@x, {chip}, 4", 27, CUBE)

    x, (y,), report = far(9 + 6 + 1)
    np.testing.assert_array_equal(y[16, 0], x[0])
    assert [(row.chip, row.link) for row in report.links] == [(0, 4), (9, 0), (10, 3)]
    assert report.cycles == far(9)[2].cycles + 2 * HOP


def test_every_chip_is_one_hop_away_on_a_switch():
    code = "bne me, 0, end\nput f32[64]@y, f32[64]@x, {}, {}"
    neighbour = run(code.format(1, 0), 8, {"link.torus": False})[2].cycles
    assert {run(code.format(chip, chip % 4), 8, SWITCH)[2].cycles for chip in (1, 4, 7)} == {
        neighbour
    }


def test_a_port_is_shared_by_what_it_sends_and_by_what_it_receives(tmp_path):
    put = "put f32[64]@y+at, f32[64]@x, {}, {}\n"
    start = "mul at, me, 256\nadd next, me, 1\nrem next, next, $chips\n"
    one = run(f"{start}bne me, 0, end\n{put.format(1, 0)}", 4, SWITCH)[2].cycles
    # Each port sends one and receives one, at full speed both ways.
    assert run(f"{start}bne me, me, end\n{put.format('next', 0)}", 4, SWITCH)[2].cycles == one

    scattering = "".join(put.format(chip, chip) for chip in (1, 2))
    report = run(f"{start}bne me, 0, end\n{scattering}", 4, SWITCH)[2]
    assert report.cycles == one + SENDING
    assert [(row.chip, row.link, row.bytes) for row in report.links] == [(0, 0, 2 * 256)]

    trace = tmp_path / "trace.json"
    x, (y,), report = run(
        f"{start}beq me, 0, end\n{put.format(0, 0)}", 3, SWITCH, trace=Output(trace)
    )
    np.testing.assert_array_equal(y[0, 1:3], x[1:])
    assert report.cycles == one + SENDING
    names = [
        e["args"].get("name") for e in json.loads(trace.read_text())["traceEvents"] if "args" in e
    ]
    assert (names.count("link 0"), names.count("link 1")) == (2, 0)


@pytest.mark.parametrize(
    ("keys", "link", "message"),
    [
        ({}, 4, "the link must be from 0 to 3"),
        (CUBE, 6, "the link must be from 0 to 5"),
        (CUBE, 4, "link 4 leads nowhere when 4 chips form a torus of 2x2x1"),
    ],
)
def test_a_link_that_is_not_there_traps(keys, link, message):
    with pytest.raises(_native.SimulatorError, match=message):
        run(f"signal 0, 1, {link}", 4, keys)


def test_a_report_keeps_the_topology():
    report = timed(compiled(lambda x: lax.psum(x, "x"), (12,), (2**20,), keys=sides(2, 2, 3)))
    assert {row.link for row in report.links} == set(range(6))
    assert libnpu.Report.from_json(report.to_json()) == report


@pytest.mark.parametrize(("keys", "hops"), [(SWITCH, 12), (sides(2, 2, 3), 6 * 1 + 3 * 2 + 3 * 3)])
def test_a_remote_copy_in_pallas_takes_the_shortest_route(keys, hops):
    def kernel(part, out, sent, arrived):
        following = (lax.axis_index("x") + 1) % 12
        pltpu.async_remote_copy(part, out, sent, arrived, (following,)).wait()

    def body(x):
        hbm, semaphores = pl.BlockSpec(memory_space=pl.ANY), [pltpu.SemaphoreType.DMA] * 2
        return pl.pallas_call(kernel, x, in_specs=[hbm], out_specs=hbm, scratch_shapes=semaphores)(
            x
        )

    x = np.arange(12 * 8 * 16, dtype="f").reshape(12, 8, 16)
    (y,), report = _runtime.run(compiled(body, (12,), x.shape[1:], keys=keys), [x])
    np.testing.assert_array_equal(y, np.roll(x, 1, 0))
    assert sum(row.bytes for row in report.links) == hops * x[0].nbytes
