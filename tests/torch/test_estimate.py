"""Estimates of torch programs that have no weights."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
import torch_xla
import transformers
from torch import nn

import libnpu

SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 256}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 8))


def conv_net():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Upsample(scale_factor=2), nn.Flatten()
    )


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, use_cache=False))


def really(fn, *args, **kwargs):
    torch_xla.sync()
    with libnpu.profile() as p:
        result = fn(*args, **kwargs)
        torch_xla.sync()
    del result
    return p.report


def costs(report):
    return report.launches, report.cycles, report.macs, report.hbm_bytes


@pytest.mark.parametrize(
    "build, x",
    [
        (mlp, torch.ones(32, 64)),
        (conv_net, torch.ones(2, 3, 16, 16)),
        (lambda: nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), torch.ones(2, 16, 32)),
        (llama, torch.arange(48)[None]),
    ],
)
def test_inference_takes_the_cycles_of_a_real_run(device, build, x):
    with torch.device("meta"):
        weightless = build().eval()
    with torch.no_grad():
        estimated = libnpu.estimate(weightless, x.to("meta"))
        assert costs(estimated) == costs(really(build().eval().to(device), x.to(device)))
    assert estimated.timing_only and estimated.macs


def trainer(device, sync):
    with torch.device("meta" if device == "meta" else "cpu"):
        model = mlp().to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        if sync:
            torch_xla.sync()
        return loss.detach()

    return step, model, optimizer


@pytest.mark.parametrize("sync", [False, True])
def test_training_takes_the_cycles_of_a_real_run(device, sync):
    step, model, optimizer = trainer("meta", sync)
    real, x = trainer(device, sync)[0], torch.ones(32, 64).to(device)
    first = libnpu.estimate(step, meta(32, 64))
    assert costs(first) == costs(really(real, x))
    assert "first step of AdamW" in first.assumptions[0]
    assert not optimizer.state and all(p.is_meta and p.grad is None for p in model.parameters())

    step(meta(32, 64))
    later = libnpu.estimate(step, meta(32, 64))
    assert costs(later) == costs(really(real, x))
    assert not later.assumptions
    assert {(s["step"].item(), s["exp_avg"].is_meta) for s in optimizer.state.values()} == {
        (1, True)
    }


def test_a_sync_between_the_passes_makes_two_launches():
    with torch.device("meta"):
        model = mlp()

    def step(x):
        loss = model(x).square().sum()
        torch_xla.sync()
        loss.backward()

    forward, backward = sorted(libnpu.estimate(step, meta(32, 64)).programs, key=lambda p: p.name)
    assert (forward.macs, backward.macs) == (32 * 128 * 72, 32 * 128 * 80)


@pytest.mark.parametrize("how", ["index", "slice"])
def test_a_cache_is_updated_in_place(device, how):
    def decode(cache, x, position):
        if how == "index":
            cache.index_copy_(0, position, x)
        else:
            cache[5:6] = x
        return cache[:16] @ x.T

    real = torch.ones(4096, 256), torch.ones(1, 256), torch.tensor([5])
    estimated = libnpu.estimate(decode, *(x.to("meta") for x in real))
    assert costs(estimated) == costs(really(decode, *(x.to(device) for x in real)))
    if how == "index":
        assert estimated.hbm_written_bytes < 4096 and estimated.hbm_peak_bytes < 5 << 20


def test_a_static_cache_of_transformers(device):
    def decoder(model, where):
        cache = transformers.StaticCache(model.config, max_cache_len=128)
        cache.early_initialization(1, 2, 16, torch.float32, where)
        return cache, lambda ids: model(ids, cache=cache, use_cache=True).logits

    with torch.device("meta"):
        cache, decode = decoder(llama(), "meta")
    ids = torch.tensor([[7]])
    with torch.no_grad():
        estimated = libnpu.estimate(decode, ids.to("meta"))
        real = decoder(llama().to(device), device)[1]
        assert costs(estimated) == costs(really(real, ids.to(device)))
    assert cache.layers[0].keys.is_meta


def test_the_module_is_left_as_it_was():
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.calls = conv_net(), 0

        def forward(self, x):
            self.calls += 1
            self.last = self.net(x)
            self.last.sum().backward()

    model = Remembering()
    before, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    assert libnpu.estimate(model, torch.ones(2, 3, 16, 16)).macs
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(a is b and a.grad is None for a, b in zip(parameters, model.parameters()))
    assert model.calls == 0 and not hasattr(model, "last")


def test_the_device_works_afterwards(device):
    pending = torch.ones(4).to(device) * 3
    torch_xla.manual_seed(5)
    libnpu.estimate(lambda x: F.dropout(x), meta(8))
    after = torch.rand(4, device=device).cpu()
    torch_xla.manual_seed(5)
    assert after.tolist() == torch.rand(4, device=device).tolist()
    assert pending.tolist() == [3] * 4


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0, 0] > 0),
        lambda x: x.tolist(),
        lambda x: x.to("cpu"),
        lambda x: str(x),
        lambda x: x.nonzero(),
        lambda x: torch.fft.rfft(x),
        lambda x: (torch_xla.sync(), x.unique()),
    ],
)
def test_an_unknown_value_is_an_error_with_the_users_line(device, read):
    with torch.device("meta"):
        layer = nn.Linear(4, 4)
    with pytest.raises(ValueError, match=f"{__file__}:{read.__code__.co_firstlineno} "):
        libnpu.estimate(lambda x: read(layer(x)), meta(2, 4))
    assert layer.weight.is_meta
    assert (torch.ones(2).to(device) + 1).tolist() == [2, 2]


def test_integers_on_the_cpu_may_steer_the_function():
    def ragged(x, lengths):
        return x[: lengths.max().item()] @ x.T

    assert libnpu.estimate(ragged, meta(64, 32), torch.tensor([3, 9])).macs == 9 * 32 * 64


def test_another_target_and_a_trace(tmp_path):
    with torch.device("meta"):
        model = mlp()
    with torch.inference_mode():
        edge = libnpu.estimate(model, meta(256, 64), target="edge", trace=tmp_path / "t.json")
    assert edge.target.name == "edge"
    assert edge.cycles > libnpu.estimate(model, meta(256, 64)).cycles
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


def test_no_device_need_be_named(run_script):
    source = """import os
del os.environ["PJRT_DEVICE"]
import libnpu, torch
print(libnpu.estimate(torch.nn.Linear(8, 8, device="meta"), torch.empty(8, 8, device="meta")).macs)
"""
    done = run_script(source)
    assert done.stdout.split() == ["512"], done.stderr
    done = run_script(source.replace("del os", "os").replace('"]', '"] = "CPU"', 1))
    assert "set PJRT_DEVICE=NPU" in done.stderr


def test_sharding_over_chips(run_script):
    source = """import libnpu, torch, torch_xla
import torch_xla.distributed.spmd as xs
from torch import nn
torch_xla.runtime.use_spmd()
mesh = xs.Mesh(range(4), (4,), ("x",))

def build():
    return nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256))

def step(model, x):
    xs.mark_sharding(model[0].weight, mesh, ("x", None))
    xs.mark_sharding(model[2].weight, mesh, (None, "x"))
    model(x).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()

with torch.device("meta"):
    estimated = libnpu.estimate(step, build(), torch.empty(64, 256))
model, x = build().to("xla"), torch.ones(64, 256).to("xla")
with libnpu.profile() as p:
    step(model, x)
    torch_xla.sync()
for report in estimated, p.report:
    print(report.chips, report.cycles, report.macs)
"""
    done = run_script(source, NPU_CHIPS="4")
    assert done.returncode == 0, done.stderr
    estimated, real = done.stdout.splitlines()
    assert estimated == real and real.startswith("4 ")
