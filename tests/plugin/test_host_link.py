"""Arrays that cross between the host and the chips, outside launches."""

import json

import jax
import numpy as np
from processes import output_of

import libnpu

PROGRAM = """
import jax, libnpu, numpy as np, os

first, second = jax.devices("npu")
host = jax.sharding.make_single_device_sharding(first, memory_kind="pinned_host")
with libnpu.profile(trace=os.environ["TRACE"]) as p:
    pinned = jax.device_put(np.ones(1000, "f"), host)
    x = jax.device_put(pinned, host.with_memory_kind("device"))
    assert np.asarray(jax.device_put(jax.jit(jax.numpy.negative)(x), second)).sum() == -1000
print(p.report.to_json())
"""


def test_with_no_link_the_report_counts_the_free_bytes(npu):
    with libnpu.profile() as p:
        np.asarray(jax.jit(lambda a: a[:24] + 1)(jax.device_put(np.ones(1000, "f"), npu)))
    assert (p.report.free_host_bytes, p.report.transfer_cycles) == (4096, 0)
    assert "4.0 KiB crossed free" in str(p.report)


def test_pinned_memory_takes_no_hbm_and_crosses_nothing(npu):
    before = npu.memory_stats()["bytes_in_use"]
    host = jax.sharding.make_single_device_sharding(npu, memory_kind="pinned_host")
    with libnpu.profile() as p:
        x = jax.device_put(np.arange(1000.0, dtype="f"), host)
        assert np.asarray(x).tolist() == list(range(1000))
    assert x.sharding.memory_kind == "pinned_host"
    assert npu.memory_stats()["bytes_in_use"] <= before
    assert p.report.transfers == ()


def test_a_link_times_and_traces_transfers_apart_from_launches(tmp_path):
    target, trace = tmp_path / "linked.toml", tmp_path / "trace.json"
    target.write_text('extends = "tiny"\n[host]\nbytes_per_cycle = 8\nlatency_cycles = 70\n')
    report = libnpu.Report.from_json(
        output_of(PROGRAM, NPU_TARGET=target, NPU_CHIPS=2, TRACE=trace)
    )
    cycles = {row.route: row.cycles for row in report.transfers}
    assert cycles["from_host"] == cycles["to_host"] == 70 + 4000 // 8
    assert cycles["between_chips"] > 4000 / report.target.link.bytes_per_cycle
    assert (report.launches, report.free_host_bytes) == (1, 0)
    assert f"{sum(cycles.values()):,} cycles more" in str(report)

    events = json.loads(trace.read_text())["traceEvents"]
    starts = [(each["name"], each["args"]["cycle"]) for each in events if each["name"] in cycles]
    launched = 570 + report.cycles
    assert starts == [
        ("from_host", 0),
        ("between_chips", launched),
        ("to_host", launched + cycles["between_chips"]),
    ]
