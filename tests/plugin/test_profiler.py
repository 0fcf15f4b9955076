"""The device's timeline in `jax.profiler.trace`."""

import gzip
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import libnpu

PLANE = "/device:CUSTOM:0"


@jax.jit
def project(x):
    with jax.named_scope("project"):
        return x @ x


def planes_in(folder):
    (file,) = folder.rglob("*.xplane.pb")
    return {plane.name: plane for plane in jax.profiler.ProfileData.from_file(str(file)).planes}


def test_the_trace_has_a_line_for_each_engine_and_core(npu, tmp_path):
    x = jax.device_put(np.ones((32, 32), np.float32), npu)
    project(x)
    with jax.profiler.trace(tmp_path, create_perfetto_trace=True), libnpu.profile() as profile:
        project(x)
        project(x)
    lines = {line.name: list(line.events) for line in planes_in(tmp_path)[PLANE].lines}

    first, second = lines["NPU launches"]
    assert (first.name, first.end_ns) == ("jit_project", pytest.approx(second.start_ns))
    assert 0 <= first.start_ns < 60e9  # It counts from the trace's start, as the host's events do.
    assert second.end_ns - first.start_ns == pytest.approx(profile.report.seconds * 1e9)
    for row in (row for row in profile.report.engines if row.engine == "matrix"):
        products = lines[f"core {row.core} matrix"]
        assert {event.name for event in products} == {"project/dot_general"}
        assert sum(dict(event.stats)["cycles"] for event in products) == row.busy
        assert dict(products[0].stats)["source"].startswith(f"{__file__}:")

    (export,) = tmp_path.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(export.read_bytes()))["traceEvents"]
    assert any(event.get("name") == "project/dot_general" for event in events)


def test_a_trace_of_the_cpu_alone_has_no_device(npu, tmp_path):
    with jax.profiler.trace(tmp_path):
        project(np.ones((4, 4), np.float32))
    assert PLANE not in planes_in(tmp_path)


def test_a_long_trace_is_bounded_and_says_what_it_dropped(npu):
    # A session writes no files, and exporting so many events would take most of the test's time.
    from jax._src.lib import _profiler

    spin = jax.jit(lambda x: jax.lax.fori_loop(0, 100_000, lambda _, x: jnp.sin(x), x))
    x = jax.device_put(np.ones(4, np.float32), npu)
    session = _profiler.ProfilerSession()
    with libnpu.profile() as profile:
        for _ in range(5):
            spin(x)
    data = jax.profiler.ProfileData.from_serialized_xspace(session.stop())
    launches, *engines = data.find_plane_with_name(PLANE).lines
    kept = sum(1 for line in engines for _ in line.events)
    dropped = int(
        re.fullmatch(r"NPU launches \((\d+) later instructions dropped\)", launches.name)[1]
    )
    assert kept == 400_000 and kept + dropped >= profile.report.instructions > kept
