"""The quantised examples, on small models with random weights."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 50,
}


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return tmp_path / "config.json"


def test_an_estimate_needs_only_the_configuration(config_path, monkeypatch, capsys):
    small = config_path.with_name("small.toml")
    small.write_text('extends = "tiny"\nhbm.bytes = "4 KiB"')
    monkeypatch.setenv("NPU_TARGET", str(small))
    options = ["--estimate", "--precision=int8", "--prompt-tokens=1", "--tokens=1"]
    monkeypatch.setattr("sys.argv", ["llm.py", *options, f"--model={config_path}"])
    example("llm.py").main()
    printed = capsys.readouterr().out
    assert "Tokens per second" in printed and "so it does not fit" in printed


def test_the_integer_resnet_has_the_bits_of_cpu_and_follows_f32(npu):
    resnet, rng = example("resnet_int8.py"), np.random.default_rng(0)
    shapes = {"conv1": (7, 7, 3, 8), "fc": (1, 1, 12, 10), "b.downsample.0": (1, 1, 8, 12)}
    shapes |= {"a.conv1": (3, 3, 8, 8), "a.conv2": (3, 3, 8, 8)}
    shapes |= {"b.conv1": (3, 3, 8, 12), "b.conv2": (3, 3, 12, 12)}
    layers = {
        name: (rng.standard_normal(shape, np.float32) / 8, np.full(shape[-1], 0.1, np.float32))
        for name, shape in shapes.items()
    }
    images = np.float32(resnet.clouds(1, 24) - 0.5)
    model, input_step, logit_step = resnet.quantise(layers, images)
    pixels = np.round(images / input_step).astype(np.int8)
    logits = np.asarray(resnet.run_integer(*jax.device_put((model, pixels), npu)))
    np.testing.assert_array_equal(logits, resnet.run_integer(model, pixels))
    exact = resnet.run_float(layers, images)[0]
    np.testing.assert_allclose(logits * logit_step, exact, atol=0.03 * np.abs(exact).max())
