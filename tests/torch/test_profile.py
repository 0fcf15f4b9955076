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
from torch_xla.utils.checkpoint import checkpoint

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


class Stack(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(n, 2 * n), nn.Tanh()) for n in (8, 16))
        self.checkpoints = checkpoints

    def forward(self, x):
        for layer in self.layers:
            x = checkpoint(layer, x) if self.checkpoints else layer(x)
        return x


def macs_by_scope(report):
    return {row.scope: row.macs for row in report.scopes if row.macs}


def test_modules_are_scopes_in_both_passes(device):
    model, x = Stack().to(device), torch.ones(4, 8).to(device)
    with libnpu.profile() as p:
        model(x).sum().backward()
        torch_xla.sync()
    assert macs_by_scope(p.report) == {
        "layers/0/0": 4 * 8 * 16,
        "layers/1/0": 4 * 16 * 32,
        "layers/0/0/backward": 4 * 8 * 16,
        "layers/1/0/backward": 2 * 4 * 16 * 32,
    }


def test_a_checkpointed_module_keeps_its_name(device):
    model, x = Stack(checkpoints=True).to(device), torch.ones(6, 8).to(device).requires_grad_()
    with libnpu.profile() as p:
        model(x).sum().backward()
        torch_xla.sync()
    found = macs_by_scope(p.report)
    assert found["layers/1/0/backward"] == 2 * 6 * 16 * 32
    assert all(scope.startswith(("layers/0/0", "layers/1/0")) for scope in found)


def test_a_module_may_sync_or_fail(device):
    class Syncing(nn.Module):
        def forward(self, x):
            torch_xla.sync()
            return x + 1

    def fail(_):
        raise KeyError

    model = nn.Sequential(Syncing(), nn.Linear(2, 2)).to(device)
    y = model(torch.ones(2, requires_grad=True).to(device))
    y.grad_fn.register_prehook(lambda _: None)
    model[1].weight.register_hook(fail)
    with pytest.raises(KeyError):
        y.sum().backward()
    with pytest.raises(RuntimeError):
        model(torch.ones(2, 3).to(device)).cpu()
    torch_xla._XLAC._clear_pending_irs(str(device))
    torch_xla._XLAC._xla_step_marker(str(device), [], wait=True, reset_scope=True)


def test_ops_that_ran_on_the_host_are_listed(device):
    x = torch.ones(8).to(device)
    torch.fft.rfft(x)
    with libnpu.profile() as p:
        x.nonzero(), x.nonzero(), x.sum().item()
    assert p.report.ignored == (
        "torch_xla ran aten::nonzero on the host, 2 times. No cycles are counted for it.",
    )
    with libnpu.profile() as p:
        torch.fft.rfft(x)
    assert "aten::_fft_r2c" in str(p.report)
