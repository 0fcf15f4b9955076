"""Assembled programs, run in full."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from libnpu import _native
from libnpu._native import SimulatorError

SOFTMAX = (Path(__file__).parents[2] / "examples" / "softmax.visa").read_text()
LEAST = -(2**63)

ECHO = """
    .output y u8[4]
    .kernel echo
        recv u8[4]@y, 3
        send 5, u8[2]@y+2
"""


def run_script(script, path, **environment):
    prelude = "import sys; from libnpu import _native; binary = open(sys.argv[1], 'rb').read()\n"
    command = [sys.executable, "-c", prelude + script, str(path)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (f"add r, {LEAST}, -1", 2**63 - 1),
        (f"sub r, 0, {LEAST}", LEAST),
        (f"mul r, {2**62}, 6", LEAST),
        ("div r, -7, 2", -3),
        ("div r, 7, 0", -1),
        (f"div r, {LEAST}, -1", LEAST),
        ("rem r, -7, 2", -1),
        ("rem r, 7, 0", 7),
        (f"rem r, {LEAST}, -1", 0),
        ("min r, -1, 1", -1),
        ("max r, -1, 1", 1),
        ("and r, 12, 10", 8),
        ("or r, 12, 10", 14),
        ("xor r, 12, 10", 6),
        ("sext r, 0x180, 8", -128),
        ("sext r, -5, 99", -5),
        ("slt r, -1, 0", 1),
        ("seq r, 2, 3", 0),
        ("select r, 0, 4, 5", 5),
        ("st i8[]@t, 0x1f0 \n ld r, i8[]@t", -16),
        ("st i8[]@t, 0x1f0 \n ld r, u8[]@t", 240),
        ("st i4[]@t, -2 \n ld r, i4[]@t", -2),
        ("vmov f32[]@t, f32(-2.0) \n ld r, f32[]@t", 0xC0000000),
    ],
)
def test_scalar_instructions(assemble, instruction, expected):
    listing = (
        f".output y i64[]\n.kernel k\n.tile t 8\n{instruction}\n"
        "st i64[]@t, r\nstore i64[]@y, i64[]@t"
    )
    (y,), _ = _native.run(assemble(listing), [])
    assert int.from_bytes(y, "little", signed=True) == expected


@pytest.mark.parametrize(("target", "cores"), [("tiny", 2), ("edge", 1), ("server", 4)])
def test_values_and_cycles_come_from_one_program(assemble, target, cores):
    program = assemble(SOFTMAX, cores, target)
    x = np.random.default_rng(0).normal(size=(100, 64)).astype(np.float32)
    (y,), full = _native.run(program, [x], check=True, trace_events=1000)
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.frombuffer(y, np.float32), expected.ravel(), rtol=1e-5)

    assert full["hbm_read_bytes"] == full["hbm_written_bytes"] == x.nbytes
    for key in ("cycles", "instructions", "vector_elements", "hbm_read_bytes"):
        for rows in (full["kernels"], full["sources"]):
            assert sum(row[key] for row in rows) == full[key]
    for engine in full["engines"]:
        assert engine["busy"] + sum(engine["stalled"].values()) + engine["idle"] == full["cycles"]

    _, estimated = _native.run(program, [None], timing_only=True, trace_events=1000)
    assert estimated == full | {"timing_only": True}


@pytest.mark.parametrize("origin", [(-1, -2), (1, 2), (7, 0), (LEAST, 2**63 - 1)])
def test_loadpad_reads_only_what_lies_inside(assemble, origin):
    program = assemble(f"""
        .input x i32[3,4]
        .output y i32[4,5]
        .kernel pad
        .tile t i32[4,5]
            loadpad i32[4,5]@t, i32[3,4]@x, [{origin[0]},{origin[1]}], i32(-1)
            store i32[4,5]@y, i32[4,5]@t
    """)
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    (y,), _ = _native.run(program, [x])
    rows, columns = range(origin[0], origin[0] + 4), range(origin[1], origin[1] + 5)
    expected = [x[i, j] if 0 <= i < 3 and 0 <= j < 4 else -1 for i in rows for j in columns]
    assert np.frombuffer(y, np.int32).tolist() == expected


def test_gather_pays_by_the_row_and_traps_outside_its_buffer(assemble):
    program = assemble("""
        .input table i32[10,8]
        .input at i32[4]
        .output y i32[4,8]
        .kernel lookup
        .tile index i32[4]
        .tile t i32[4,8]
            load i32[4]@index, i32[4]@at
            gather i32[4,8]@t, i32[4,8:0,1]@table, i32[4,8:1,0]@index
            store i32[4,8]@y, i32[4,8]@t
    """)
    table = np.arange(80, dtype=np.int32)
    (y,), statistics = _native.run(program, [table, np.int32([72, 0, 72, 1])])
    assert np.frombuffer(y, np.int32)[::8].tolist() == [72, 0, 72, 1]
    assert statistics["hbm_read_bytes"] == 16 + 3 * 32 + 48  # The last row straddles a burst.

    with pytest.raises(SimulatorError, match=r"index 73 .* 'table'.*test\.visa:9") as raised:
        _native.run(program, [table, np.int32([0, 0, 73, 0])])
    assert raised.value.code == "OUT_OF_RANGE"


@pytest.mark.parametrize("dtype", ["u8", "u32", "u4"])
@pytest.mark.parametrize("bad", [7, 2**62, 2**63 - 1, -1])
@pytest.mark.parametrize(
    "move", ["gather {near}, {far}, {index}", "scatter {far}, {near}, {index}"]
)
def test_no_index_reaches_outside_its_buffer(assemble, move, bad, dtype):
    instruction = move.format(
        near=f"{dtype}[2,4]@t", far=f"{dtype}[2,4:0,1]@table", index="i64[2,4:1,0]@index"
    )
    program = assemble(f"""
        .input at i64[2]
        .scratch table {dtype}[10]
        .kernel k
        .tile index i64[2]
        .tile t 32
            load i64[2]@index, i64[2]@at
            {instruction}
    """)
    if bad < 0 and move.startswith("scatter"):
        _, statistics = _native.run(program, [np.int64([bad, bad])])
        assert statistics["hbm_written_bytes"] == 0
    else:
        with pytest.raises(SimulatorError, match=f"the index {bad} is out of range"):
            _native.run(program, [np.int64([6, bad])])


def test_a_gather_of_half_bytes_may_overwrite_its_indices(assemble):
    program = assemble("""
        .constant table u4[4]
        .bytes cdef
        .output y u8[2]
        .kernel k
        .tile t i32[2]
            viota i32[2]@t, 0, [3]
            gather u4[2:-1]@t+7, u4[2:0]@table, i32[2]@t
            store u8[2]@y, u8[2]@t+6
    """)
    assert _native.run(program, [])[0] == [b"\x0e\x0d"]


def test_a_put_to_its_own_chip_may_overwrite_its_source(assemble):
    program = assemble("""
        .input x i32[65] donated
        .output y i32[65] alias x
        .kernel k
            put i32[64]@x+4, i32[64]@x, 0, 0
    """)
    (y,), _ = _native.run(program, [np.arange(65, dtype=np.int32)])
    assert np.frombuffer(y, np.int32).tolist() == [0, *range(64)]


@pytest.mark.parametrize("count", [4, 200])
def test_scatters_race_only_on_the_same_element(assemble, count):
    program = assemble(
        f"""
        .input at i32[2,{count}]
        .output y f32[{2 * count}]
        .kernel spread
        .tile index i32[{count}]
        .tile t f32[{count}]
            coreid core
            mul offset, core, {4 * count}
            load i32[{count}]@index, i32[{count}]@at+offset
            vconvert f32[{count}]@t, i32[{count}]@index
            scatter f32[{count}:0]@y, f32[{count}]@t, i32[{count}]@index
        """,
        cores=2,
    )
    at = np.random.default_rng(0).permutation(2 * count).astype(np.int32)
    (y,), _ = _native.run(program, [at], check=True)
    assert np.frombuffer(y, np.float32).tolist() == list(range(2 * count))
    at[-1] = at[0]
    with pytest.raises(SimulatorError, match=f"race between cores on byte {4 * at[0]} of"):
        _native.run(program, [at])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("vmov f32[2:2]@t, f32(0) \n store f32[4]@y, f32[4]@t", "byte 4 of SRAM is read"),
        ("load f32[4]@t, f32[4]@y", "byte 0 of buffer 'y' is read"),
        ("vmov f32[3]@t, f32(0) \n radd f32[3:0]@t+12, f32[3]@t, 1", "byte 12 of SRAM is read"),
        ("radd f32[4,0:1,0]@t, f32[4,0]@t, 0 \n store f32[4]@y, f32[4]@t", "byte 0 of SRAM"),
        ("vmov f32[3]@t, f32(0) \n store f32[3]@y, f32[3]@t", "byte 12 of the output 'y'"),
    ],
)
def test_check_traps_on_memory_never_written(assemble, body, message):
    program = assemble(f".output y f32[4]\n.kernel k\n.tile t f32[4]\n{body}")
    _native.run(program, [])
    with pytest.raises(SimulatorError, match=message):
        _native.run(program, [], check=True)


def test_host_callbacks(assemble):
    sent = []
    (y,), statistics = _native.run(
        assemble(ECHO),
        [],
        recv=lambda channel, size: bytes(range(channel, channel + size)),
        send=lambda *message: sent.append(message),
    )
    assert (y, sent) == (b"\3\4\5\6", [(5, b"\5\6")])
    rows = [(row["direction"], row["bytes"]) for row in statistics["host_callbacks"]]
    assert rows == [("recv", 4), ("send", 2)]


def test_the_host_hears_of_an_empty_transfer(assemble):
    sent = []
    program = assemble(".scratch s u8[1]\n.kernel k\nsend 5, u8[0]@s")
    _, statistics = _native.run(program, [], send=lambda *message: sent.append(message))
    assert (sent, statistics["cycles"]) == ([(5, b"")], 21 + 20)


def test_a_failing_host_callback_ends_the_run(assemble):
    with pytest.raises(ZeroDivisionError):
        _native.run(assemble(ECHO), [], recv=lambda channel, size: 1 / 0)
    with pytest.raises(SimulatorError, match="gave 1 bytes on channel 3"):
        _native.run(assemble(ECHO), [], recv=lambda channel, size: b"!")


def test_a_program_too_large_for_hbm_can_still_be_estimated(assemble):
    program = assemble(f".output y u8[{2**40}]")
    with pytest.raises(SimulatorError, match=f"{2**40} bytes are needed") as raised:
        _native.run(program, [])
    assert raised.value.code == "RESOURCE_EXHAUSTED"
    assert _native.run(program, [], timing_only=True)[1]["hbm_peak_bytes"] == 2**40


def test_ctrl_c_stops_an_endless_loop(assemble, tmp_path):
    path = tmp_path / "endless.npu"
    path.write_bytes(assemble(".scratch s u8[1]\n.kernel k\nsend 0, u8[1]@s\nagain:\njump again"))
    # The signal comes from another thread, once the loop has begun.
    script = (
        "import os, signal, threading\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))\n"
        "_native.run(binary, [], send=lambda *_: timer.start())"
    )
    result = run_script(script, path)
    assert result.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in result.stderr


def test_npu_threads_must_be_a_count(assemble, tmp_path):
    path = tmp_path / "empty.npu"
    path.write_bytes(assemble(".kernel k\nhalt"))
    assert run_script("_native.run(binary, [])", path, NPU_THREADS="3").returncode == 0
    result = run_script("_native.run(binary, [])", path, NPU_THREADS="many")
    assert "NPU_THREADS must be a number from 1 to 1024, not 'many'" in result.stderr
