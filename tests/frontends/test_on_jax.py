"""Frameworks that reach the NPU by way of JAX."""

import json

import pytest

KERAS = """import json, keras, libnpu, numpy as np
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.Flatten(),
                          keras.layers.Dense(3)])
model.compile("adam", "mse")
x = np.random.default_rng(0).normal(size=(32, 8, 8, 3)).astype("f4")
with libnpu.profile() as p:
    losses = model.fit(x, x[:, 0, 0], batch_size=16, epochs=3, verbose=0).history["loss"]
print(json.dumps([p.report.macs, losses]))
"""


def test_keras_trains_as_on_cpu(run_script):
    (macs, losses), (none, expected) = (
        json.loads(run_script(KERAS, KERAS_BACKEND="jax", JAX_PLATFORMS=platforms))
        for platforms in ("npu,cpu", "cpu")
    )
    assert macs > 0 == none
    assert losses == pytest.approx(expected, rel=1e-4) and losses[-1] < losses[0]


def test_a_current_pytorch_runs_and_is_estimated_through_torchax(run_script):
    source = """import jax, libnpu, torch, torchax
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 4))
x = torch.randn(8, 16)
weights, forward = torchax.extract_jax(model)
with libnpu.profile() as p:
    y = jax.jit(forward)(weights, (x.numpy(),))
torch.testing.assert_close(torch.tensor(y.tolist()), model(x).detach())
estimated = libnpu.estimate(forward, weights, (x.numpy(),))
print(y.device.platform, p.report.macs, estimated.cycles == p.report.cycles)
"""
    assert run_script(source, JAX_PLATFORMS="npu,cpu").split() == ["npu", "5120", "True"]
