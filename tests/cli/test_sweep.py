"""`npu sweep`, on local processes and on a Dask cluster."""

import csv
import dataclasses
import io
import json
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import ctrl_c
import jax
import numpy as np
import pytest

from libnpu.cli import _progress as progress
from libnpu.cli._recipe import Recipe
from libnpu.cli._sweep import cluster, local, script
from libnpu.cli._sweep.gains import _upgrades
from libnpu.cli._sweep.study import Study, Workload
from npu_compiler import Options
from npu_visa.target import KEYS, load_target

GRID = "sweep softmax.visa --vary sram.bytes=512,1KiB,8KiB --vary cores=1,2"
AXES = "--vary cores=1,2,3,4,5,6 --vary vector.lanes=4,8,16,32,64 --vary hbm.bytes_per_cycle=16,64"
LIMITED = f"sweep softmax.visa {AXES} --limit area=2.5mm2"
SEARCH = f"{LIMITED} --budget 12"
JOURNAL = Path("softmax-sweep.csv.unfinished")
SVG = "{http://www.w3.org/2000/svg}"


def rows(path="softmax-sweep.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def check_grid(command):
    table = rows()
    points = [(row["sram.bytes"], row["cores"]) for row in table]
    assert points == [(size, cores) for size in ("512", "1024", "8192") for cores in "12"]
    assert [row["status"] for row in table] == ["infeasible"] * 4 + ["ok"] * 2
    assert "sram.bytes must be from 1 KiB" in table[0]["reason"]
    assert "SRAM" in table[2]["reason"]
    for row in table[4:]:
        chip = f"--set sram.bytes=8KiB --set cores={row['cores']}"
        command(f"run softmax.visa --timing-only {chip} --report r.json")
        assert int(row["cycles"]) == json.loads(Path("r.json").read_text())["cycles"]


def test_infeasible_points_give_their_reasons_and_the_rest_go_on(command):
    outcome = command.outcome(GRID)
    assert outcome.status == 0 and outcome.err.endswith("] 6/6 points\n")
    assert "infeasible: sram.bytes must be" in outcome.out
    assert not JOURNAL.exists()
    check_grid(command)
    plot = ElementTree.parse("softmax-sweep.svg")
    assert {"cores = 1", "cores = 2", "8 KiB"} <= {text.text for text in plot.iter(f"{SVG}text")}
    assert len(list(plot.iter(f"{SVG}circle"))) == 6  # Two points, in three panels.


def test_stablehlo_is_tiled_again_for_each_point(command):
    x = jax.ShapeDtypeStruct((128, 128), np.float32)
    Path("model.mlir").write_text(jax.jit(jax.numpy.matmul).lower(x, x).as_text())
    line = "sweep model.mlir --vary hbm.bytes=64KiB,1MiB --vary sram.bytes=4KiB,256KiB"
    assert command.outcome(f"{line} --jobs 1 -o out.csv").status == 0
    full, _, small, large = rows("out.csv")
    assert full["reason"] == "it needs 192 KiB of HBM, and the chip has 64.0 KiB"
    assert int(small["hbm_bytes"]) > int(large["hbm_bytes"]) >= 3 * 128 * 128 * 4
    assert Path("out.svg").exists()


@pytest.fixture
def begun(monkeypatch):
    """The points that are handed to local workers."""
    points, begin = [], local._Worker.begin

    def noting(worker, study, point):
        points.append(point)
        begin(worker, study, point)

    monkeypatch.setattr(local._Worker, "begin", noting)
    return points


def interrupt(command, monkeypatch, line):
    """Press Ctrl-C once the first point is done."""
    with ctrl_c.enabled(), monkeypatch.context() as patch:
        patch.setattr(progress.Progress, "advance", lambda _: signal.raise_signal(signal.SIGINT))
        outcome = command.outcome(f"{line} --jobs 1")
    assert outcome.status == 130 and outcome.err.endswith("the same command resumes the sweep\n")


def test_an_interrupted_sweep_resumes(command, monkeypatch, begun):
    interrupt(command, monkeypatch, GRID)
    with JOURNAL.open("a") as journal:
        journal.write('\n["a line that was cut sh')
    interrupt(command, monkeypatch, GRID)
    assert "resuming, with 2 of 6 points done" in command.outcome(GRID).err
    assert len(begun) == 6
    check_grid(command)


@pytest.mark.parametrize("change", ["program", "target"])
def test_another_sweep_takes_nothing_from_the_journal(command, monkeypatch, change):
    line = "sweep softmax.visa --vary cores=1,2"
    interrupt(command, monkeypatch, line)
    if change == "program":
        Path("softmax.visa").write_text(Path("softmax.visa").read_text().replace("vexp", "vneg"))
    outcome = command.outcome(f"{line} --jobs 1" + " --set launch_cycles=7" * (change == "target"))
    assert outcome.status == 0 and "resuming" not in outcome.err


def test_a_worker_that_dies_costs_only_its_point(command, monkeypatch):
    begin = local._Worker.begin

    def fatal_at_two(worker, study, point):
        if point["cores"] == 2:
            worker._process.kill()
        begin(worker, study, point)

    line = "sweep softmax.visa --vary cores=1,2,3 --jobs 1"
    with monkeypatch.context() as patch:
        patch.setattr(local._Worker, "begin", fatal_at_two)
        assert command.outcome(line).status == 1
    assert [row["status"] for row in rows()] == ["ok", "failed", "ok"]
    assert "with 2 of 3 points done" in command.outcome(line).err
    assert [row["status"] for row in rows()] == ["ok"] * 3


@pytest.mark.parametrize("name", ['=HYPERLINK("x","<b>")', "+1", "-1", " @SUM(A1);=1"])
def test_names_stay_text_in_the_csv_and_the_plot(command, name):
    Path("chip.toml").write_text(f"name = '{name}'\nextends = 'tiny'")
    Path("softmax.visa").rename("=1+1.visa")
    command.outcome("sweep =1+1.visa --target chip.toml --vary sram.bytes=1KiB --jobs 1 -o o.csv")
    (row,) = rows("o.csv")
    assert (row["program"], row["target"]) == ("'=1+1.visa", f"'{name}")
    assert next(ElementTree.parse("o.svg").iter(f"{SVG}text")).text == f"=1+1.visa on {name}"


def test_a_sweep_with_no_feasible_point_fails(command):
    outcome = command.outcome("sweep softmax.visa --vary cores=0")
    assert outcome.status == 1 and "no point is feasible" in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "required: --vary"),
        ("--vary cores", "KEY=A,B,C"),
        ("--vary cores:chips=1:2:3", "takes 1 value or 2"),
        ("--vary cores:chips=1 --vary cores=2", "cores is varied twice"),
        ("--vary cores=1 --limit area=5W", "a limit is like"),
        ("--vary cores=1 --limit weight=5", "a limit is like"),
        ("--vary cores=1 --limit power=0", "a limit is like"),
        ("--vary cores=1 --weights 1,2", "each of the 1 programs"),
        ("--vary cores=1 --weights nan", "a number above 0"),
        ("--vary cores=1 --budget 0", "at least 1 point"),
        ("--vary core=1", "did you mean 'cores'?"),
        ("--vary sram.bytes=1MiB,lots", "must be a size"),
        ("--vary cores=1 -o no/out.csv", "cannot write no/out.csv"),
        ("--vary cores=1 -o softmax.visa", "already an input"),
        ("--vary cores=1 --jobs 2 --scheduler x", "not allowed with"),
    ],
)
def test_mistakes_are_found_before_any_work(command, options, message):
    assert message in command.error(f"sweep softmax.visa {options}")


def test_a_script_sees_none_of_the_commands_arguments(command):
    Path("model.py").write_text("import sys\nsys.exit(repr(sys.argv))")
    outcome = command.process("sweep model.py:build --vary chips=1")
    assert (outcome.status, outcome.err) == (1, "npu: model.py: SystemExit: ['model.py']\n")


def test_a_binary_cannot_be_swept(command):
    command("asm softmax.visa")
    assert "tiled for one chip" in command.error("sweep softmax.npu --vary cores=1")


def test_the_bar_is_redrawn_in_place_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.Progress(1, 2) as bar:
        bar.advance()
    half, whole = "#" * 15 + "." * 15, "#" * 30
    assert sys.stderr.getvalue() == f"\r[{half}] 1/2 points\x1b[K\r[{whole}] 2/2 points\x1b[K\n"


def test_a_dask_cluster_does_the_work(command, begun, monkeypatch):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as workers:
        address = workers.scheduler_address
        assert command.outcome(f"{GRID} --scheduler {address}").status == 0
        assert workers.scheduler.n_tasks >= 6 and not begun
        assert command.outcome(f"{SEARCH} --scheduler {address} -o found.csv").status == 0
        assert len(rows("found.csv")) == 12 and not begun
    check_grid(command)

    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.1)
    assert "cannot reach a Dask scheduler" in command.outcome(f"{GRID} --scheduler {address}").err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "extra `dask`" in command.outcome(f"{GRID} --scheduler {address}").err


def test_keys_vary_together(command):
    line = "--vary matrix.rows:matrix.columns=4,16 --vary cores:sram.bytes=1:16KiB,2:8KiB"
    assert command.outcome(f"sweep softmax.visa {line}").status == 0
    assert [[*row.values()][:4] for row in rows()] == [
        [side, side, *rest] for side in ("4", "16") for rest in (["1", "16384"], ["2", "8192"])
    ]


def test_programs_count_by_their_weights(command):
    Path("other.visa").write_text(Path("softmax.visa").read_text().replace("vexp", "vneg"))
    assert command.outcome("sweep softmax.visa other.visa --weights 3,0.5 --vary cores=2")[0] == 0
    (row,) = rows()
    first, second = (int(row[f"cycles of {name}.visa"]) for name in ("softmax", "other"))
    assert first > second and int(row["cycles"]) == round(3 * first + second / 2)
    watts = float(row["estimated_joules"]) / float(row["seconds"])
    assert float(row["estimated_watts"]) == pytest.approx(watts)


def test_the_front_has_the_chips_that_no_other_beats(command, begun):
    out = command.outcome(LIMITED).out
    table = rows()
    within = [row for row in table if row["status"] == "ok"]
    assert len(begun) == len(within) < len(table)
    assert all(("the limit is 2.5 mm2" in row["reason"]) == (row not in within) for row in table)
    costs = [(float(row["seconds"]), float(row["estimated_area_mm2"])) for row in within]
    for row, own in zip(within, costs, strict=True):
        is_beaten = any(a <= own[0] and b <= own[1] and (a, b) != own for a, b in costs)
        assert row["pareto"] == ("0" if is_beaten else "1")
    front = [row for row in table if row["pareto"] == "1"]
    dots = ElementTree.parse("softmax-sweep.svg").iter(f"{SVG}circle")
    assert len([dot for dot in dots if dot.get("r") == "4.5"]) == len(front) > 1
    assert f"The fastest has cores = {min(front, key=lambda r: int(r['cycles']))['cores']}," in out


def test_a_limit_on_power_keeps_the_figures_of_those_over_it(command):
    command.outcome("sweep softmax.visa --vary cores=1,4")
    low, high = (float(row["estimated_watts"]) for row in rows())
    command.outcome(f"sweep softmax.visa --vary cores=1,4 --limit power={(low + high) * 500}mW")
    assert [(row["status"], bool(row["cycles"])) for row in rows()] == [
        ("ok", True),
        ("infeasible", True),
    ]


def test_a_search_keeps_to_its_budget_and_resumes(command, monkeypatch, begun):
    interrupt(command, monkeypatch, SEARCH)
    assert "resuming, with 1 of 12 points done" in command.outcome(SEARCH).err
    assert len({str(point) for point in begun}) == len(begun) == 12
    assert [row["status"] for row in rows()] == ["ok"] * 12 and not JOURNAL.exists()


def test_a_search_ends_when_no_point_is_left(command, monkeypatch):
    command.outcome("sweep softmax.visa --vary cores=1,2,900 --limit area=5 --budget 50")
    assert [row["cores"] for row in rows()] == ["1", "2"]
    outcome = command.outcome("sweep softmax.visa --vary cores=800,900 --limit area=5 --budget 5")
    assert outcome.status == 1 and "no point is feasible" in outcome.err
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "extra `search`" in command.outcome(SEARCH).err


def test_gains_are_ranked_and_are_those_of_a_run(command):
    outcome = command.outcome("gains softmax.visa")
    _, base, *lines = (line.split() for line in outcome.out.splitlines())
    cycles = {
        line[0]: int(next(w for w in line[::-1][6:] if w[0].isdigit()).replace(",", ""))
        for line in lines
    }
    assert outcome.status == 0 and [*cycles.values()] == sorted(cycles.values())
    assert not [key for key in cycles if key.startswith(("l2.", "noc.", "link.", "energy."))]
    for key, value in (("vector.lanes", 16), ("hbm.latency_cycles", 10)):
        command(f"run softmax.visa --timing-only --set {key}={value} --report r.json")
        assert cycles[key] == json.loads(Path("r.json").read_text())["cycles"]
    assert cycles["matrix.rows"] == int(base[1].replace(",", ""))


def test_gains_halve_every_slowdown():
    slowdowns = [name for name, key in KEYS.items() if key.doc.startswith("Slowdown")]
    points = list(_upgrades(load_target("tiny", dict.fromkeys(slowdowns, 4))))
    assert len(slowdowns) > 3 and all({name: 2} in points for name in slowdowns)


def test_a_scripts_compiler_options_reach_the_workers():
    options = {"npu_fuse": False, "npu_search": 2, "npu_l2_bytes": "1 MiB", "npu_pin": "a: cores=1"}
    fn = jax.jit(abs, compiler_options=options)
    subject = script._subject(Recipe("model.py:build", b""), lambda _: (fn, [1.0]), 1)
    study = Study([Workload("model", 1, {1: subject})], load_target("tiny"), {})
    found = Study.decode(study.encoded).workloads[0].subjects[1].recipe.options()
    assert dataclasses.replace(found, file_name=None) == Options.from_overrides(options)
