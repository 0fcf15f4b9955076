"""Models from the Hugging Face hub agree with PyTorch on CPU, on small inputs."""

import pytest
import torch
import transformers
from torch_xla.debug import metrics

import libnpu

GPT2 = "distilbert/distilgpt2"


def load(loader, name):
    try:
        return getattr(transformers, loader).from_pretrained(name)
    except OSError as error:
        pytest.skip(f"the hub did not give {name}: {error}")


def text(name, sentence):
    return dict(load("AutoTokenizer", name)(sentence, return_tensors="pt"))


def image(side):
    return {"pixel_values": torch.nn.functional.interpolate(torch.randn(1, 3, 8, 8), side)}


MODELS = {
    GPT2: ("CausalLM", lambda name: text(name, "A compiler is a program that")),
    "google-bert/bert-base-uncased": ("MaskedLM", lambda name: text(name, "Paris is in [MASK].")),
    "microsoft/resnet-50": ("ImageClassification", lambda name: image(64)),
    "google/vit-base-patch16-224": ("ImageClassification", lambda name: image(224)),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_logits(device, name):
    task, make_inputs = MODELS[name]
    model = load(f"AutoModelFor{task}", name)
    inputs = make_inputs(name)
    expected = model(**inputs).logits
    with libnpu.profile() as p:
        logits = model.to(device)(**{key: x.to(device) for key, x in inputs.items()}).logits.cpu()
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-3)
    assert torch.equal(logits.argmax(-1), expected.argmax(-1))
    assert p.report.macs > model.num_parameters()


def test_generated_tokens(device, example):
    model = load("AutoModelForCausalLM", GPT2)
    inputs = text(GPT2, "A compiler is a program that")
    (expected,) = model.generate(**inputs, max_new_tokens=6, do_sample=False).tolist()
    generate = example("torch_generate.py").generate
    assert generate(model.to(device), expected[:-6], 6) == expected
    assert metrics.metric_data("CompileTime")[0] <= 2
