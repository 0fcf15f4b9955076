"""Reports of torch programs, and torch_xla's exports under the `npu` command."""

import json

import numpy as np
import pytest
import torch
import torch_xla
from torch import nn
from torch_xla.debug.profiler import Trace
from torch_xla.experimental.mark_pattern_utils import StableHLOCompositeBuilder
from torch_xla.stablehlo import save_as_stablehlo

import libnpu
from libnpu import cli


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 32), nn.Linear(32, 4)

    def forward(self, x):
        with Trace("up"):
            x = self.up(x)
        with Trace("down"):
            return self.down(x)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.out = nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x):
        composite = StableHLOCompositeBuilder("user.gate", {"kind": "gelu"})
        x = composite.mark_inputs(x)
        return self.out(composite.mark_outputs(x * nn.functional.gelu(self.gate(x))))


def test_cycles_go_to_scopes_and_to_the_users_lines(device):
    model, x = Block(16).to(device), torch.randn(8, 16).to(device)
    for _ in range(2):  # The profiled run is compiled beforehand.
        with libnpu.profile() as p:
            y = model(x)
            torch_xla.sync()
    assert y.shape == (8, 4)
    assert {row.scope: row.macs for row in p.report.scopes if row.macs} == {
        "up": 8 * 16 * 32,
        "down": 8 * 32 * 4,
    }
    first = Block.forward.__code__.co_firstlineno
    assert {(row.file, row.line - first, row.op) for row in p.report.lines if row.macs} == {
        (__file__, 2, "aten::addmm"),
        (__file__, 4, "aten::addmm"),
    }


def test_a_profile_holds_just_the_launches_asked_for_inside_it(device):
    x = torch.eye(512).to(device)

    def launch():
        x.copy_(x @ x)
        torch_xla.sync()  # Returns before the launch has run.

    launch()
    with libnpu.profile() as p:
        launch()
        assert p.report.launches == 1
        launch()
    assert (p.report.launches, p.report.macs) == (2, 2 * 512**3)


def test_a_marked_composite_labels_its_cycles(device):
    model, x = Gated(), torch.randn(8, 16)
    expected = model(x)
    with libnpu.profile() as p:
        torch.testing.assert_close(model.to(device)(x.to(device)).cpu(), expected)
    assert sum(row.macs for row in p.report.lines if row.op == "user.gate") == 8 * 16 * 16


@pytest.mark.parametrize("file", ["forward.mlir", "forward.bytecode"])
def test_a_saved_program_compiles_and_runs(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    model, x = Gated(), torch.randn(8, 16)
    save_as_stablehlo(torch.export.export(model, (x,)), "saved")
    assert "stablehlo.composite" in (tmp_path / "saved/functions/forward.mlir").read_text()
    places = json.loads((tmp_path / "saved/functions/forward.meta").read_text())["input_locations"]
    np.savez("in.npz", *(np.load(f"saved/data/{at['name']}") if at["name"] else x for at in places))

    assert cli.main(["compile", f"saved/functions/{file}", "-o", "model.npu"]) == 0
    files = ["--inputs", "in.npz", "--outputs", "out.npy", "--report", "report.json"]
    assert cli.main(["run", "model.npu", *files]) == 0
    torch.testing.assert_close(torch.from_numpy(np.load("out.npy")), model(x))
    report = libnpu.Report.from_json((tmp_path / "report.json").read_text())
    assert sum(row.macs for row in report.lines if row.op == "user.gate") == 8 * 16 * 16


def test_npu_profile_runs_a_script(run_script, tmp_path):
    source = """import torch, torch_xla
x = torch.ones(64, 64).to("xla")
y = x @ x
torch_xla.sync()
"""
    saved = tmp_path / "report.json"
    command = "-m", "libnpu.cli", "profile", "--target", "edge", "--report", saved
    done = run_script(source, *command, PJRT_DEVICE="CPU")
    assert done.returncode == 0, done.stderr
    assert "script.py:3 aten::mm" in done.stdout
    report = libnpu.Report.from_json(saved.read_text())
    assert (report.target.name, report.macs) == ("edge", 64**3)
