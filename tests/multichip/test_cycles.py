"""What collectives cost on `server`, and what reports, traces and sweeps say of it."""

import csv
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import libnpu
from libnpu import cli
from npu_compiler.backend.links.topology import Topology

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "multichip.py")))


def estimate(build, overrides=None, **options):
    fn, args = build(8)
    return libnpu.estimate(fn, *args, target=libnpu.load_target("server", overrides), **options)


@pytest.mark.parametrize(("torus", "links", "most"), [(False, 2, 5.5e6), (True, 4, 3.1e6)])
def test_an_all_reduce_is_near_what_the_links_allow(cases, torus, links, most):
    report = estimate(cases.all_reduce, {"link.torus": torus})
    sent = 2 * 7 / 8 * 2**28
    assert sent / (links * 50) <= report.cycles <= most
    assert [link.bytes for link in report.links] == [sent / links] * 8 * links
    assert (report.chips, report.limited_by) == (8, "links")
    assert report.compute_cycles == report.target.launch_cycles


def test_collectives_overlap_compute(cases, tmp_path):
    alone = [estimate(build).cycles for build in (cases.all_reduce, cases.square)]
    report = estimate(cases.both, trace=tmp_path / "trace.json")
    assert max(alone) < report.cycles < 0.8 * sum(alone)
    assert report.exposed_communication_cycles < 0.65 * alone[0]

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert sum(name.startswith("link") for name in names.values()) == 8 * 4

    def spans(track):
        slices = (e for e in events if e["ph"] == "X" and names[e["tid"]] == track)
        return [(e["ts"], e["ts"] + e["dur"]) for e in slices]

    sent = spans("link 0")
    assert any(a < end and start < b for a, b in spans("matrix") for start, end in sent)


def test_the_report_says_when_a_chip_overflows(cases):
    report = estimate(cases.all_reduce, {"hbm.bytes": "256 MiB"})
    assert "does not fit: it needs 512 MiB of HBM on each chip" in str(report)
    assert "of exposed communication" in str(report)
    assert libnpu.Report.from_json(report.to_json()) == report


def test_an_estimate_is_the_cost_of_a_run(chips):
    mesh = Mesh(np.array(chips), ("x",))
    x = jax.device_put(np.ones((64, 96), np.float32), jax.NamedSharding(mesh, P("x")))
    gram = jax.jit(lambda x: x.T @ x)
    with libnpu.profile() as profile:
        gram(x)
    assert profile.report.exposed_communication_cycles > 0
    assert libnpu.estimate(gram, x).cycles == profile.report.cycles


@pytest.mark.parametrize(
    "shape", [(2, 2), (4, 2), (6, 2), (3, 3), (4, 3), (5, 4), (8, 4), (8, 8), (40, 25)]
)
def test_four_rings_use_every_link_of_a_torus_once(shape):
    torus = Topology(*shape)
    rings = torus.rings(range(torus.chips))
    assert len({hop for ring in rings for hop in ring}) == 4 * torus.chips
    for ring in rings:
        assert sorted(hop.chip for hop in ring) == list(range(torus.chips))
        assert [torus.neighbour(*hop) for hop in ring] == [hop.chip for hop in ring[1:] + ring[:1]]


SCRIPT = """
import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

def build(chips):
    mesh = AbstractMesh((chips,), ("x",), axis_types=(AxisType.Auto,))
    rows = NamedSharding(mesh, PartitionSpec("x"))
    x = jax.ShapeDtypeStruct((1024, 64), "float32", sharding=rows)
    return lambda x: x.T @ x, (x,)
"""


def test_a_sweep_varies_chips_and_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPU_CHIPS", "")
    monkeypatch.syspath_prepend(tmp_path)
    Path("model.py").write_text(SCRIPT)
    axes = ["--vary", "chips=1,3,4", "--vary", "link.bytes_per_cycle=1,8"]
    assert cli.main(["sweep", "model.py:build", *axes, "--jobs", "1"]) == 0
    rows = csv.DictReader(Path("model-sweep.csv").read_text().splitlines())
    cycles = {(row["chips"], row["link.bytes_per_cycle"]): row["cycles"] for row in rows}
    assert cycles["3", "1"] == ""
    assert int(cycles["4", "8"]) < int(cycles["4", "1"]) < int(cycles["1", "1"])
    assert cycles["1", "1"] == cycles["1", "8"]
