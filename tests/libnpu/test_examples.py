"""The examples, at sizes that need no download."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from safetensors.numpy import save_file

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


def test_training_follows_cpu(npu):
    train = example("train_transformer.py").train
    losses = list(train(3, npu))
    np.testing.assert_allclose(losses, list(train(3, jax.devices("cpu")[0])), rtol=1e-3)
    assert losses[-1] < losses[0]


def save_random_gpt2(folder, width=24, layers=2):
    shapes = {"wte.weight": (101, width), "wpe.weight": (32, width)}
    parts = {"ln_f": (width,)}
    for layer in range(layers):
        parts |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.mlp.c_fc": (width, 4 * width),
            f"h.{layer}.mlp.c_proj": (4 * width, width),
        }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(f'{{"n_head": 3, "n_embd": {width}, "n_layer": {layers}}}')


def test_gpt2_generates_what_cpu_does(npu, tmp_path):
    gpt2 = example("gpt2.py")
    save_random_gpt2(tmp_path)
    config, params = gpt2.load(tmp_path)
    tokens, expected = (
        gpt2.generate(config, params, [5, 17, 3], 8, device)
        for device in (npu, jax.devices("cpu")[0])
    )
    assert tokens == expected
    assert len(set(tokens)) > 1
