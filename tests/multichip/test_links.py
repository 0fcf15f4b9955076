"""The link instructions and their timing, in programs written by hand for `tiny` with one core."""

import numpy as np
import pytest

from libnpu import _native, _runtime
from npu_visa import assembler, binary, finalizer


def run(code, chips=4, overrides=(), **options):
    listing = f".input x f32[64]\n.output y f32[64]\n.scratch s f32[64]\n.kernel k\n{code}"
    keys = {"cores": 1, "chips": chips, "link.torus": False, **dict(overrides)}
    program = finalizer.finalize(assembler.parse(listing, "test.visa", "tiny", keys))
    x = np.arange(chips * 64, dtype=np.float32).reshape(chips, 64)
    return x, *_runtime.run(binary.encode(program), [x], **options)


def shift(by):
    return f"""
        chipid me
        add    to, me, {by}
        rem    to, to, $chips
        put    f32[64]@y, f32[64]@x, to, 0
        signal 7, to, 0
        wait   7, 1
    """


def test_a_put_reaches_the_next_chip():
    x, (y,), report = run(shift(1), check=True)
    np.testing.assert_array_equal(y, np.roll(x, 1, 0))
    # Launching, four scalar cycles, HBM's latency, 256 bytes at 4 a cycle, one link, and the wait.
    assert report.cycles == 20 + 4 + 20 + 64 + 30 + 1
    assert (report.hbm_read_bytes, report.hbm_written_bytes) == (256, 256)
    assert [(each.chip, each.link, each.bytes, each.busy) for each in report.links] == [
        (chip, 0, 256, 64) for chip in range(4)
    ]


def test_transfers_that_share_a_link_share_its_bandwidth():
    x, (y,), report = run(shift(2))
    np.testing.assert_array_equal(y, np.roll(x, 2, 0))
    assert report.cycles == 20 + 4 + 20 + 2 * 64 + 2 * 30 + 1


def test_puts_share_hbm():
    report = run(shift(1), overrides={"link.bytes_per_cycle": 64, "link.latency_cycles": 0})[2]
    assert report.cycles == 20 + 4 + 20 + 2 * 256 // 16 + 1


def test_timing_only_gives_the_same_cycles():
    assert run(shift(3), timing_only=True)[2].cycles == run(shift(3))[2].cycles


def test_timing_only_sees_a_put_that_nothing_announced():
    code = """
        .tile t f32[64]
        chipid me
        mul    end, me, 9
        mov    i, 0
    again:
        load   f32[64]@t, f32[64]@x
        add    i, i, 1
        blt    i, end, again
        bne    me, 0, done
        put    f32[64]@y, f32[64]@x, 1, 0
    done:
    """
    quiet = run(code.replace("put ", "# put "), 2)[2].cycles
    assert run(code, 2, timing_only=True)[2].cycles == run(code, 2)[2].cycles > quiet


def test_a_queue_forwards_while_its_core_goes_on():
    x, (y,), report = run("""
        chipid me
        add    to, me, 1
        rem    to, to, $chips
        put    f32[64]@s, f32[64]@x, to, 0
        signal 0, to, 0
        hold   0, 1, 0
        put    f32[64]@y, f32[64]@s, to, 0
        barrier
    """)
    np.testing.assert_array_equal(y, np.roll(x, 2, 0))
    (scalar,) = [row for row in report.engines if row.engine == "scalar"]
    assert "link" not in scalar.stalled


def test_a_full_queue_stops_its_core():
    code = "mov i, 0\nagain:\nput f32[64]@y, f32[64]@x, 0, 0\nadd i, i, 1\nblt i, 40, again"
    small, large = (run(code, 2, {"link.queue_entries": entries})[2] for entries in (16, 64))
    assert "link" in small.engines[0].stalled
    assert "link" not in large.engines[0].stalled


def test_a_deadlock_names_each_chips_instruction():
    code = "chipid me\nbeq me, 2, end\nbeq me, 1, other\nwait 0, 1\nother:\nhold 1, 1, 0\nend:"
    with pytest.raises(_native.SimulatorError, match="deadlock") as raised:
        run(code, 3)
    assert str(raised.value).split("\n  ")[1:] == [
        "chip 0 waits at instruction 3 (wait) of kernel 'k', from wait at test.visa:8",
        "chip 1 waits at instruction 4 (hold) of kernel 'k', from hold at test.visa:10",
        "chip 2 has halted",
    ]


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("signal 0, 4, 0", "the chip must be from 0 to 3, not 4"),
        ("signal 0, 0, 2", "link 2 leads nowhere"),
        ("hold 0, 1, 4", "the link must be"),
        ("wait -1, 1", "the counter must be"),
        ("wait 0, -1", "the count must be"),
        ("put f32[64]@y+4, f32[64]@x, 0, 0", "out of range of buffer 'y'"),
        ("put f32[64]@y, f32[64]@s, 0, 0", "never written"),
    ],
)
def test_a_trap_on_one_chip_ends_all(instruction, message):
    with pytest.raises(_native.SimulatorError, match=f"on chip 3: .*{message}"):
        run(f"chipid me\nbne me, 3, end\n{instruction}\nend:\nwait 0, 1", check=True)


def test_an_endless_exchange_meets_the_limit():
    with pytest.raises(_native.SimulatorError, match="limit"):
        run(f"again:\n{shift(1)}\njump again", max_cycles=10_000)
