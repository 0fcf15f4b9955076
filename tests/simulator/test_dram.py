"""DRAM's channels, banks and rows, against cycles worked out on paper.

On `tiny` a load's data can start at cycle 41, and HBM moves a burst of 16 bytes a cycle. Here it
has 2 channels, each of which takes 2 cycles for a burst and has 2 banks with rows of 64 bytes. So
addresses that are 128 bytes apart share a channel, and those 256 apart share a bank.
"""

import numpy as np
import pytest

from libnpu import _runtime, load_target
from npu_visa.errors import TargetError

CYCLE_PS = 10_000
DRAM = {
    "hbm.channels": 2,
    "hbm.banks": 2,
    "hbm.row_bytes": 64,
    "hbm.activate_ps": 0,
    "hbm.row_cycle_ps": 20 * CYCLE_PS,
    "hbm.open_row_ps": 2 * CYCLE_PS,
    "hbm.read_recovery_ps": 0,
    "hbm.write_recovery_ps": 28 * CYCLE_PS,
    "hbm.turnaround_ps": 0,
    "hbm.refresh_ps": 0,
}
# Banks never hold it up.
QUICK = {"hbm.row_cycle_ps": 0, "hbm.write_recovery_ps": 0}
FIRST_BYTE = 41
ONE_BANK = "u8[8,16:256,1]@x"
# 7 row cycles, and then the last burst.
IN_ONE_BANK = 7 * 20 + 2


@pytest.fixture
def run(assemble):
    def run(listing, keys={}, cores=1, inputs=(), timing_only=True):  # noqa: B006
        binary = assemble(f".scratch x u8[1048576]\n{listing}", cores, **DRAM | keys)
        return _runtime.run(binary, inputs, timing_only=timing_only).report

    return run


def rows(count, run, pitch):
    return f"load u8[{count},{run}]@sram, u8[{count},{run}:{pitch},1]@x"


@pytest.mark.parametrize(
    ("listing", "keys", "cycles"),
    [
        (rows(8, 16, 16), {}, 8),
        (rows(8, 16, 128), QUICK, 8 * 2),
        (rows(8, 16, 128), {}, 3 * 20 + 2 * 2),
        (rows(8, 16, 256), {}, IN_ONE_BANK),
        (rows(8, 16, 256), {"hbm.ranks": 2}, 3 * 20 + 2 * 2),
        (rows(8, 16, 256), {"hbm.channels": 0}, 8),
        (rows(8, 16, 256), {"clock_mhz": 200}, 7 * 40 + 2),
        (rows(8, 16, 64), QUICK | {"hbm.activate_ps": 5 * CYCLE_PS}, 4 * 5),
        (f"store {ONE_BANK}, u8[8,16]@sram", {}, 7 * 30 + 2),
        (
            rows(64, 16, 16),
            QUICK | {"hbm.refresh_ps": 80_000, "hbm.refresh_interval_ps": 200_000},
            128,
        ),
    ],
    ids=[
        "consecutive",
        "one channel",
        "two banks",
        "one bank",
        "a bank in each rank",
        "no structure",
        "a faster clock",
        "activates",
        "write recovery",
        "refresh",
    ],
)
def test_a_transfer_takes_as_long_as_its_busiest_resource(run, listing, keys, cycles):
    assert run(listing, keys).cycles == FIRST_BYTE + cycles


def test_a_full_queue_holds_up_other_channels(run):
    """A queue of one request lets the next row begin only as the last one ends."""
    keys = QUICK | {"hbm.row_bytes": 1024, "hbm.open_row_ps": 0, "hbm.bank_queue_bursts": 0}
    deep, shallow = (
        run(rows(1, 8192, 0), keys | {"hbm.queue_bursts": depth}).cycles - FIRST_BYTE
        for depth in (64, 1)
    )
    assert deep == 512
    assert shallow == pytest.approx(1024, rel=0.05)


@pytest.mark.parametrize(("pitch", "cycles"), [(16, 8), (256, IN_ONE_BANK)])
def test_short_transfers_cost_what_one_long_one_does(run, pitch, cycles):
    """But for the first's burst, which has only its own channel's bandwidth."""
    loads = (f"load u8[16]@sram+{16 * i}, u8[16]@x+{pitch * i}" for i in range(8))
    assert 0 <= run("\n".join(loads)).cycles - FIRST_BYTE - cycles <= 4


def test_rows_stay_open_for_the_next_transfer(run):
    def cycles(offset):
        return run(f"{rows(4, 16, 64)}\nload u8[4,16]@sram+64, u8[4,16:64,1]@x+{offset}").cycles

    assert (cycles(16), cycles(256)) == (FIRST_BYTE + 8, FIRST_BYTE + 20 + 4)


@pytest.mark.parametrize(("apart", "turns"), [(64, 1), (256, 2)])
def test_cores_wait_for_each_other_only_in_one_bank(run, apart, turns):
    listing = f"coreid c\nmul c, c, {apart}\nload u8[64,16]@sram, u8[64,16:256,1]@x+c"
    assert run(listing, cores=2).cycles - FIRST_BYTE == pytest.approx(turns * 64 * 20, rel=0.03)


def test_a_short_load_does_not_wait_for_all_of_a_preload(run):
    listing = ".scratch s u8[65536] in l2\npreload u8[65536]@s, u8[65536]@x\n"
    report = run(listing + rows(1, 64, 0), QUICK | {"l2.bytes": 65536})
    (engine,) = (row for row in report.engines if row.engine == "dma_in")
    assert report.cycles > 4096 and engine.stalled["hbm_bandwidth"] < 20


def test_the_bus_turns_only_while_reads_and_writes_both_wait(run):
    def added(second):
        listing = f"{rows(1, 4096, 0)}\n{second}"
        fast, slow = (run(listing, QUICK | {"hbm.turnaround_ps": ps}) for ps in (0, 16 * CYCLE_PS))
        return slow.cycles - fast.cycles

    assert added("load u8[4096]@sram+4096, u8[4096]@x+4096") == 0
    # Each channel has 4 queuefuls of writes, and each of those turns the bus one way.
    assert added("store u8[4096]@x+4096, u8[4096]@sram+4096") == pytest.approx(4 * 8, abs=1)


@pytest.mark.parametrize(
    ("listing", "keys", "cores"),
    [
        (
            f"mload u8[8,16]@sram, {ONE_BANK}, 0, 0, 2, 1",
            {"noc.columns": 2, "noc.bytes_per_cycle": 16},
            2,
        ),
        (f".scratch s u8[128] in l2\npreload u8[8,16]@s, {ONE_BANK}", {"l2.bytes": 4096}, 1),
        (
            f".scratch y u8[128] in l2\nput u8[8,16]@y, {ONE_BANK}, 0, 0\n"
            "signal 0, 0, 0\nwait 0, 1",
            {"l2.bytes": 4096},
            1,
        ),
    ],
    ids=["multicast", "preload", "put"],
)
def test_every_way_to_hbm_meets_its_banks(run, listing, keys, cores):
    flat, banked = (run(listing, keys | {"hbm.channels": n}, cores).cycles for n in (0, 2))
    assert banked - flat == IN_ONE_BANK - 8


def test_l2_has_no_banks(run):
    listing = ".scratch s u8[4096] in l2\nload u8[8,16]@sram, u8[8,16:256,1]@s"
    flat, banked = (run(listing, {"l2.bytes": 4096, "hbm.channels": n}).cycles for n in (0, 2))
    assert banked == flat


def indexed(opcode, count):
    own, table = f"u8[{count},16]@sram+8192", f"u8[{count},16:0,1]@x"
    ends = f"{own}, {table}" if opcode == "gather" else f"{table}, {own}"
    loading = f".input i i32[{count}]\nload i32[{count}]@sram, i32[{count}]@i\n"
    return f"{loading}{opcode} {ends}, i32[{count},16:1,0]@sram"


@pytest.mark.parametrize(("opcode", "each"), [("gather", 20), ("scatter", 30)])
def test_known_indices_cost_what_their_addresses_do(run, opcode, each):
    def cycles(pitch):
        indices = np.arange(8, dtype=np.int32) * pitch
        return run(indexed(opcode, 8), inputs=[indices], timing_only=False).cycles

    assert cycles(256) - cycles(16) == 7 * each + 2 - 8


@pytest.mark.parametrize("opcode", ["gather", "scatter"])
def test_unknown_indices_cost_what_random_ones_do(run, opcode):
    indices = np.random.default_rng(0).integers(2**16, size=1024, dtype=np.int32) * 16
    real = run(indexed(opcode, 1024), inputs=[indices], timing_only=False)
    estimate = run(indexed(opcode, 1024), inputs=[None])
    assert estimate.cycles == pytest.approx(real.cycles, rel=0.1)
    assert "distinct rows at random places" in estimate.assumptions[0]


def test_a_transfer_too_long_to_walk_costs_as_its_start_does(run):
    report = run(
        ".scratch y u8[16777216]\n.scratch s u8[65536] in l2\npreload u8[65536]@s, u8[65536:256]@y",
        {"l2.bytes": 65536},
    )
    assert report.cycles == pytest.approx(65536 * 20, rel=0.01)


def test_reports_give_the_lost_time_to_the_memory(run):
    report = run(f".input y u8[65536]\n{rows(256, 16, 256).replace('@x', '@y')}", inputs=[None])
    kernel = report.kernels[0]
    (engine,) = (row for row in report.engines if row.engine == "dma_in")
    assert (report.hbm_bytes, engine.busy) == (256 * 16, 256)
    assert engine.stalled["hbm_bandwidth"] == 255 * 20 + 2 - 256
    assert (kernel.limited_by, kernel.lost_to) == ("hbm_bandwidth", "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hbm.row_bytes": 24}, "hbm.row_bytes is 24 B, and must be a multiple of hbm.burst_bytes"),
        ({"hbm.refresh_interval_ps": 3900}, "is 3900, which leaves no time between refreshes"),
    ],
)
def test_an_impossible_memory_is_refused(keys, message):
    with pytest.raises(TargetError, match=message):
        load_target("tiny", {"hbm.channels": 2, **keys})
    assert not load_target("tiny", keys).hbm.channels
