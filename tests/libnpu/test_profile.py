"""libnpu.profile, and the trace that it writes."""

import json
import textwrap
import threading
from collections import defaultdict
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import output_of

import libnpu
from libnpu import _profile


@jax.jit
def layer(x, w):
    with jax.named_scope("project"):
        y = x @ w
    with jax.named_scope("activate"):
        return jnp.tanh(y)


@pytest.fixture
def operands(npu):
    return jax.device_put((np.ones((40, 24), np.float32), np.ones((24, 20), np.float32)), npu)


def test_only_launches_inside_the_block_count(operands):
    layer(*operands)
    with libnpu.profile() as outer:
        layer(*operands)
        so_far = outer.report
        with libnpu.profile() as inner:
            layer(*operands)
            layer(*operands)
    layer(*operands)
    assert (so_far.launches, inner.report.launches, outer.report.launches) == (1, 2, 3)
    assert so_far.macs == 40 * 24 * 20
    assert (outer.report.cycles, outer.report.macs) == (3 * so_far.cycles, 3 * so_far.macs)


def test_other_threads_count_and_cpu_does_not(operands):
    with libnpu.profile() as profile:
        thread = threading.Thread(target=layer, args=operands)
        thread.start()
        thread.join()
        layer(*map(np.asarray, operands))
    assert profile.report.launches == 1


def test_an_empty_block_has_an_empty_report(npu):
    with libnpu.profile() as profile:
        pass
    assert (profile.report.cycles, str(profile.report)) == (0, "Nothing ran on the NPU (tiny).")


def test_cycles_are_charged_to_the_users_scopes_and_lines(operands):
    with libnpu.profile() as profile:
        layer(*operands)
    report = profile.report
    for rows in (report.programs, report.kernels, report.scopes, report.lines):
        assert sum(row.cycles for row in rows) == report.cycles
    assert [row.scope for row in report.scopes if row.macs] == ["project"]
    (product,) = (row for row in report.lines if row.macs)
    assert (product.file, product.line) == (__file__, layer.__wrapped__.__code__.co_firstlineno + 3)


def test_each_shape_is_a_program_of_its_own(operands, npu):
    x, w = operands
    fewer = jax.device_put(np.ones((8, 24), np.float32), npu)
    with libnpu.profile() as profile:
        for rows in (x, fewer, x):
            layer(rows, w)
    launches = {program.name: program.launches for program in profile.report.programs}
    assert launches == {"jit_layer": 2, "jit_layer#2": 1}


def test_launches_of_one_program_may_differ_in_cost(npu):
    count = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, x: jnp.sin(x), jnp.ones(64)))
    trips = jax.device_put([1, 5, 1], npu)
    each = []
    with libnpu.profile() as whole:
        for n in trips:
            with libnpu.profile() as one:
                count(n)
            each.append(one.report.cycles)
    assert each[0] == each[2] < each[1]
    assert whole.report.cycles == sum(each)


def slices_by_track(trace):
    events = trace["traceEvents"]
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        tracks[names[event["pid"], None], names[event["pid"], event["tid"]]].append(event)
    return tracks


def test_the_trace_has_a_track_per_engine_and_core(operands, tmp_path):
    with libnpu.profile(trace=tmp_path / "trace.json") as profile:
        layer(*operands)
        layer(*operands)
    tracks = slices_by_track(json.loads((tmp_path / "trace.json").read_text()))
    for core in ("core 0", "core 1"):
        assert {(core, name) for name in ("dma_in", "dma_out", "matrix", "vector")} <= set(tracks)
        assert {event["name"] for event in tracks[core, "matrix"]} == {"project/dot_general"}
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
    _, second = tracks["NPU tiny", "launches"]
    assert second["ts"] + second["dur"] == pytest.approx(profile.report.seconds * 1e6)


def test_a_full_trace_says_what_it_dropped(operands, tmp_path, monkeypatch):
    monkeypatch.setattr(_profile, "MAX_EVENTS", 3)
    with libnpu.profile(trace=tmp_path / "trace.json") as profile:
        for _ in range(3):
            layer(*operands)
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert sum("cycle" in event.get("args", ()) for event in trace["traceEvents"]) == 3
    assert trace["otherData"]["dropped_events"] == profile.report.instructions - 3


def test_the_network_counts_against_the_limit_of_a_trace(tmp_path):
    script = f"""
        import jax, numpy as np, libnpu

        x = jax.device_put(np.ones((256, 256), "f"), jax.devices("npu")[0])
        square = jax.jit(lambda x: x @ x)

        def traced(launches):
            with libnpu.profile(trace={str(tmp_path / "trace.json")!r}):
                for _ in range(launches):
                    square(x)
            return open({str(tmp_path / "trace.json")!r}).read()

        one = traced(1)
        assert "core 0 to core 1" in one
        libnpu._profile.MAX_EVENTS = limit = one.count('"cycle"') + 10
        assert traced(2).count('"cycle"') == limit
    """
    output_of(textwrap.dedent(script), NPU_TARGET="laptop")


def test_a_wrong_path_is_found_before_the_block_runs(tmp_path):
    with pytest.raises(FileNotFoundError), libnpu.profile(trace=tmp_path / "no" / "trace.json"):
        pytest.fail("the block ran")


def test_a_trace_is_checked_before_the_block_and_written_after_it(npu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="cannot write no/t"), libnpu.profile("no/t"):
        pytest.fail("the block began")
    trace = tmp_path / "trace.json"
    trace.write_text("old")
    with libnpu.profile("trace.json"):
        monkeypatch.chdir(tmp_path.parent)
        assert list(tmp_path.iterdir()) == [trace] and trace.read_text() == "old"
    assert json.loads(trace.read_text())["otherData"]["target"] == "tiny"
