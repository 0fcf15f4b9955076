"""L2, the network on the chip, multicasts and preloads, against cycles worked out on paper.

On `tiny` a launch takes 20 cycles, HBM answers in 20 and moves 16 bytes a cycle, and a queue moves
32. Here L2 answers in 5 and moves 8, and a link moves 8 and adds 3 for each hop.
"""

import json

import numpy as np
import pytest

from libnpu import _native, _runtime
from libnpu._native import SimulatorError
from libnpu._outputs import Output
from npu_visa.errors import AssemblyError, ProgramError

L2 = {"l2.bytes": 4096, "l2.bytes_per_cycle": 8, "l2.latency_cycles": 5}
ROW = {"noc.columns": 4, "noc.bytes_per_cycle": 8, "noc.hop_cycles": 3}
SQUARE = ROW | {"noc.columns": 2}
X = np.arange(64, dtype=np.float32)

MULTICAST = """
    .input x f32[64]
    mload f32[64]@sram, f32[64]@x, 0, 0, 4, 1
"""
# Some cores load the page that core 0 holds.
FROM_CORE_0 = """
    .scratch s u8[1024] in cores page 256
    coreid c
    {} c, {}, done
    load u8[256]@sram, u8[256]@s
    done:
"""
PRELOAD = """
    .input x f32[64]
    .scratch s f32[64] in l2
    .output y f32[64]
    coreid c
    bne c, 0, met
    preload f32[64]@s, f32[64]@x
    {}
    met:
    barrier
    beq c, 0, done
    load f32[64]@sram, f32[64]@s
    store f32[64]@y, f32[64]@sram
    done:
"""


@pytest.fixture
def timed(assemble):
    def timed(listing, cores=1, keys=L2):
        binary = assemble(listing, cores, **keys)
        return _runtime.run(binary, [None] * listing.count(".input"), timing_only=True).report

    return timed


def stalls(report, core, engine="dma_in"):
    return next(row.stalled for row in report.engines if (row.core, row.engine) == (core, engine))


@pytest.mark.parametrize(("cores", "cycles"), [(1, 21 + 5 + 32), (3, 21 + 5 + 3 * 32)])
def test_cores_share_the_bandwidth_of_l2(timed, cores, cycles):
    report = timed(".input x f32[64] in l2\nload f32[64]@sram, f32[64]@x", cores)
    assert (report.cycles, report.l2_read_bytes, report.hbm_bytes) == (cycles, cores * 256, 0)
    assert stalls(report, 0)["l2_latency"] == 5


def test_l2_and_hbm_have_their_own_paths(timed):
    listing = """
        .input x f32[64] in l2
        .output y f32[64]
        load f32[64]@sram, f32[64]@x
        store f32[64]@y, f32[64]@sram+256
    """
    assert timed(listing).cycles == 21 + 5 + 32 == 22 + 20 + 16


@pytest.mark.parametrize(("keys", "hops"), [(ROW, 3), (SQUARE, 2)])
def test_a_multicast_reads_once_and_crosses_each_link_once(timed, keys, hops):
    report = timed(MULTICAST, 4, keys)
    assert report.cycles == 21 + 20 + 2 * hops * 3 + 32
    assert (report.hbm_read_bytes, report.noc_bytes) == (256, 3 * 256)
    assert {(link.bytes, link.busy) for link in report.noc_links} == {(256, 32)}


def test_routes_run_along_rows_first(timed):
    links = timed(MULTICAST, 4, SQUARE).noc_links
    assert {(link.from_core, link.to_core) for link in links} == {(0, 1), (0, 2), (1, 3)}


def test_a_trace_has_the_network_of_every_chip(assemble, tmp_path):
    path = tmp_path / "trace.json"
    _runtime.run(assemble(MULTICAST, 4, **ROW, chips=2), [X], trace=Output(path))
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["args"]["name"] for event in events if event["ph"] == "M"}
    networks = {name for name in names if " to " in name}
    assert networks == {"chip 0 core 0 to core 1", "chip 1 core 0 to core 1"}


def test_a_multicast_waits_for_its_last_member(timed):
    listing = """
        .input x f32[64]
        coreid c
        bne c, 3, ready
        vmov f32[64]@sram, f32(0)
        ready:
        mload f32[64]@sram, f32[64]@x, 0, 0, 4, 1
    """
    report = timed(listing, 4, ROW)
    assert report.cycles == (23 + 8 + 16) + 20 + 18 + 32
    assert stalls(report, 0)["multicast"] == 8 + 16


@pytest.mark.parametrize(("core", "cycles"), [(0, 23 + 8), (1, 23 + 6 + 32), (3, 23 + 18 + 32)])
def test_a_core_reaches_the_sram_of_another(timed, core, cycles):
    report = timed(FROM_CORE_0.format("bne", core), 4, ROW)
    assert (report.cycles, report.noc_bytes, report.hbm_bytes) == (cycles, core * 256, 0)


def test_transfers_share_a_link_in_the_order_that_they_start(timed):
    report = timed(FROM_CORE_0.format("blt", 2), 4, ROW)
    assert report.cycles == 23 + 12 + 32 + 32
    assert report.kernels[0].busy["noc_bandwidth"] == 64


def test_the_two_ways_of_a_link_are_apart(timed):
    listing = """
        .scratch s u8[512] in cores page 256
        coreid c
        xor other, c, 1
        mul at, other, 256
        load u8[256]@sram, u8[256]@s+at
    """
    assert timed(listing, 2, ROW).cycles == 24 + 6 + 32


def test_cores_pass_values_through_their_sram(assemble):
    listing = """
        .input x f32[64]
        .scratch s f32[64] in cores page 24
        .output y f32[64]
        coreid c
        mul own, c, 64
        sub far, 192, own
        load f32[16]@sram, f32[16]@x+own
        store f32[16]@s+own, f32[16]@sram
        {}
        load f32[16]@sram, f32[16]@s+far
        store f32[16]@y+own, f32[16]@sram
    """
    (y,), _ = _runtime.run(assemble(listing.format("barrier"), 4, **ROW), [X], check=True)
    np.testing.assert_array_equal(y, X.reshape(4, 16)[::-1].ravel())
    with pytest.raises(SimulatorError, match=r"race between cores on byte .* of buffer 's'"):
        _runtime.run(assemble(listing.format(""), 4, **ROW), [X])


def test_a_buffer_in_the_cores_takes_the_top_of_their_sram(assemble):
    scratch = ".scratch s u8[65536] in cores page 1024\n"
    with pytest.raises(ProgramError, match="a core of tiny has 16384"):
        assemble(f"{scratch}.kernel k\n.tile t 16448", 4, **ROW)
    with pytest.raises(SimulatorError, match="out of range of SRAM, which has 16384"):
        _native.run(assemble(f"{scratch}vmov u8[1]@sram+16384, u8(0)", 4, **ROW), [])


def test_a_preload_goes_on_through_a_barrier(timed):
    listing = """
        .input x f32[64]
        .scratch s f32[64] in l2
        preload f32[64]@s, f32[64]@x
        barrier
        vmov f32[64]@sram, f32(0)
        settle 0
    """
    report = timed(listing)
    assert report.cycles == 21 + 20 + 32 + 1
    assert stalls(report, 0, "scalar") == {"barrier": 4, "preload": 73 - 27}
    assert (report.hbm_read_bytes, report.l2_written_bytes) == (256, 256)


@pytest.mark.parametrize(("left", "waited"), [(2, 0), (1, 73 - 22), (0, 105 - 22)])
def test_a_settle_leaves_the_youngest(timed, left, waited):
    listing = f"""
        .input x f32[128]
        .scratch s f32[128] in l2
        preload f32[64]@s, f32[64]@x
        preload f32[64]@s+256, f32[64]@x+256
        settle {left}
        vmov f32[8]@sram, f32(0)
    """
    assert timed(listing).cycles == max(22 + waited + 2 + 1 + 16, 105)


def test_a_preload_is_settled_and_then_passed_through_a_barrier(assemble):
    (y,), _ = _runtime.run(assemble(PRELOAD.format("settle 0"), 2, **L2), [X], check=True)
    np.testing.assert_array_equal(y, X)


@pytest.mark.parametrize(
    ("instead", "message"),
    [("", "race between cores"), ("load f32[1]@sram, f32[1]@s", "a preload that is not settled")],
)
def test_an_unsettled_preload_races(assemble, instead, message):
    with pytest.raises(SimulatorError, match=message):
        _runtime.run(assemble(PRELOAD.format(instead), 2, **L2), [X])


@pytest.mark.parametrize("timing_only", [False, True])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("beq c, 2, end\nmload f32[8]@sram, f32[8]@x, 0, 0, 4, 1", "for core 2, which never"),
        ("mload u8[8]@sram, u8[8]@x+c, 0, 0, 4, 1", "names another region"),
        ("mload f32[8]@sram, f32[8]@x, c, 0, 4, 1", "or another sender"),
        ("mload f32[8]@sram, f32[8]@x, 0, 0, 2, 2", "core 1 is not among the 2"),
        ("mload f32[8]@sram, f32[8]@x, 0, 0, 5, 1", "no group of 5 cores"),
        ("mload f32[8]@sram, f32[8]@x, 0, 0, 4, 0", "no group of 4 cores"),
        ("beq c, 0, end\ntop:\nmload f32[8]@sram, f32[8]@x, 0, 0, 4, 1\njump top", "never"),
    ],
)
def test_a_wrong_multicast_traps(assemble, code, message, timing_only):
    binary = assemble(f".input x f32[64]\ncoreid c\n{code}\nend:", 4, **ROW)
    with pytest.raises(SimulatorError, match=message):
        _native.run(binary, [X], timing_only=timing_only, on_failure=lambda trace: None)


@pytest.mark.parametrize(
    ("listing", "keys", "message"),
    [
        (MULTICAST, L2, "noc.bytes_per_cycle of tiny is none"),
        (".scratch s u8[8] in l2", ROW, "l2.bytes of tiny is none"),
        (".scratch s u8[4000] in l2\n.input x u8[100] in l2", L2, "overflows l2.bytes by 4"),
        (".scratch s u8[8] in cores page 8", L2, "needs a network"),
        (".scratch s u8[8] in cores", ROW, "has a page"),
        (".input x u8[8] in cores page 8", ROW, "only scratch"),
        (".scratch s u8[8] in dram", ROW, "hbm or l2 or cores"),
        (".scratch s u8[200000] in cores page 8", ROW, "overflows sram.bytes"),
        (".scratch s u8[8] in cores page 8\nsend 0, u8[8]@s", ROW, "cannot lie in the cores"),
        (".scratch s u8[8]\npreload u8[4]@s, u8[4]@s+4", {}, "needs an L2 or a network"),
    ],
)
def test_what_the_chip_lacks_is_named(assemble, listing, keys, message):
    with pytest.raises(AssemblyError, match=message):
        assemble(listing, 4, **keys)


@pytest.mark.parametrize(
    ("types", "keys", "passes"),
    [
        ("i32 i4 i4", {"matrix.int4_rate": 8}, 1),
        ("i32 i4 i8", {"matrix.int4_rate": 8}, 4),
        ("i32 i8 i8", {"matrix.byte_rate": 4}, 2),
        ("i32 i8 i8", {"matrix.byte_rate": 4, "matrix.int8_rate": 1}, 8),
        ("f32 f8e5m2 f8e4m3fn", {"matrix.float8_rate": 4}, 2),
        ("i32 i16 u8", {"matrix.int16_passes": 3}, 24),
        ("f32 bf16 f8e5m2", {"matrix.bf16_passes": 2, "matrix.float8_rate": "none"}, 16),
    ],
)
def test_each_type_has_its_rate(timed, types, keys, passes):
    listing = "matmul {}[8,8]@sram, {}[8,64]@sram+256, {}[64,8]@sram+2048, 0, 0"
    assert timed(listing.format(*types.split()), 1, keys).cycles == 21 + passes * 8 + 16


def test_an_array_refuses_a_type_that_it_lacks(assemble):
    listing = "matmul f32[8,8]@sram, f32[8,8]@sram+256, bf16[8,8]@sram+512, 0, 0"
    with pytest.raises(AssemblyError, match="the array of tiny lacks f32"):
        assemble(listing, **{"matrix.f32_passes": "none"})


@pytest.mark.parametrize(
    ("keys", "cycles"),
    [
        ({"hbm.bytes_per_second": "0.25 GB/s"}, 400),
        ({"hbm.bytes_per_second": "0.25 GB/s", "clock_mhz": 200}, 800),
        ({"dma.bytes_per_cycle": 5, "vector.lanes": 1024}, 200),
    ],
)
def test_rates_may_be_given_apart_from_the_clock_and_the_lanes(timed, keys, cycles):
    listing = ".input x u8[1000]\nload u8[1000]@sram, u8[1000]@x"
    assert timed(listing, 1, keys | {"hbm.burst_bytes": 4}).cycles == 21 + 20 + cycles
