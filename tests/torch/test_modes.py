"""Each way that torch_xla has of running a model. `make test-torch` tries both program formats."""

import contextlib
import copy
import os

import pytest
import torch
import torch_xla
from torch import nn
from torch_xla.core import xla_model
from torch_xla.debug import metrics

import libnpu

SENDS_STABLEHLO = os.environ.get("XLA_STABLEHLO_COMPILE") == "1"


def make_model():
    return nn.Sequential(nn.Linear(24, 40), nn.LayerNorm(40), nn.GELU(), nn.Linear(40, 5))


def train(model, device, precision, compile_model=lambda f: f, compile_step=lambda f: f):
    """The types of three steps' outputs, and their losses."""
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    forward = compile_model(model)

    @compile_step
    def step(x):
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "bf16"):
            output = forward(x)
        loss = output.float().square().mean()
        loss.backward()
        optimizer.step()
        return output.dtype, loss

    x = torch.linspace(-2, 2, 6 * 24).sin().view(6, 24).to(device)
    steps = []
    for _ in range(3):
        steps.append(step(x))
        torch_xla.sync()
    return {dtype for dtype, _ in steps}, [loss.item() for _, loss in steps]


MODES = {
    "lazy": {},
    "eager": {},
    "torch_xla.compile": {"compile_step": torch_xla.compile},
    "torch.compile": {"compile_model": torch.compile(backend="openxla")},
}


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("mode", MODES)
def test_training_agrees_with_cpu(device, mode, precision):
    model = make_model()
    expected_types, expected = train(model, "cpu", precision)
    eagerly = torch_xla.experimental.eager_mode_context(True)
    with eagerly if mode == "eager" else contextlib.nullcontext(), libnpu.profile() as p:
        types, losses = train(model, device, precision, **MODES[mode])
    assert types == expected_types
    assert losses == pytest.approx(expected, rel=1e-4 if precision == "f32" else 5e-2)
    assert p.report.macs >= 3 * 6 * (24 * 40 + 40 * 5)
    assert (p.report.launches > 30) == (mode == "eager")


def test_the_format_is_the_one_asked_for(device):
    # No other test has this graph, so it must be compiled.
    assert torch.ones(101).to(device).sum().item() == 101
    assert bool(metrics.counter_value("StableHloCompile")) == SENDS_STABLEHLO


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int64", "float16", "float64", "complex64"]
)
def test_values_cross_to_the_device_and_back(device, dtype):
    x = torch.arange(24).view(2, 3, 4).remainder(5).to(getattr(torch, dtype)).transpose(0, 1)
    assert torch.equal(x.to(device).permute(2, 0, 1).cpu(), x.permute(2, 0, 1))


@pytest.mark.skipif(SENDS_STABLEHLO, reason="torch_xla leaves its donors out of this format")
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_parameters_are_updated_in_place(device, optimizer):
    layers = [nn.Linear(256, 256, bias=False) for _ in range(6)]
    model, weight_bytes = nn.Sequential(*layers).to(device), 4 * 256 * 256
    updater = optimizer(model.parameters(), lr=0.01)
    for weight in model.parameters():
        weight.grad = torch.randn(256, 256).to(device)
    for _ in range(3):
        with libnpu.profile() as p:
            updater.step()
            torch_xla.sync()
    # A weight and its gradient, and two moments for AdamW. That leaves no room for weights again.
    copies = 2 if optimizer is torch.optim.SGD else 4
    assert 0 <= p.report.hbm_peak_bytes - copies * len(layers) * weight_bytes < 5 * weight_bytes


def test_memory_is_given_back(device):
    def used():
        torch_xla.sync(wait=True)
        return xla_model.get_memory_info(device)["bytes_used"]

    before, x = used(), torch.ones(2**18).to(device)
    for _ in range(16):
        x += 1
        # torch_xla's threads may not have let go of the last few values yet.
        assert 2**20 <= used() < before + 8 * 2**20


def test_what_cannot_be_compiled_names_the_line(device):
    from torch_xla.experimental.stablehlo_custom_call import stablehlo_custom_call

    y = stablehlo_custom_call([torch.ones(3).to(device)], "no_such_op", [[3]], [torch.float32])
    with pytest.raises(RuntimeError, match=r"no_such_op.*test_modes\.py:\d+"):
        y.cpu()
    assert (torch.ones(3).to(device) + 1).sum().item() == 6


BACK_TO_BACK_THEN_EXIT = """
import torch, torch_xla
x = torch.eye(256).to(torch_xla.device())
double = torch.compile(lambda x: x @ x + x - x * x + x, backend="openxla")
for _ in range(50):
    y = double(x)
print(y.sum().item())
for _ in range(20):
    x = double(x)
x = x @ x
torch_xla.sync()
"""


def test_compiled_calls_back_to_back_and_exit_with_work_pending(run_script):
    done = run_script(BACK_TO_BACK_THEN_EXIT)
    assert (done.returncode, done.stdout) == (0, "512.0\n"), done.stderr


def test_jax_shares_the_process(device, npu):
    import jax

    with libnpu.profile() as p:
        x = jax.device_put(torch.ones(8, 8).numpy(), npu)
        y = torch.ones(8, 8).to(device)
        assert (x @ x).tolist() == (y @ y).tolist()
    assert p.report.macs == 2 * 8**3
