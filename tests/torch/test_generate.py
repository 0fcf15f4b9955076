"""`generate()` of transformers."""

import itertools

import torch
import torch_xla
import transformers
from torch_xla.debug import metrics

import libnpu

OPTIONS = {"max_new_tokens": 10, "do_sample": False, "cache_implementation": "static"}
PROMPT = torch.arange(3, 11)[None]


def small_llama():
    config = transformers.LlamaConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=1, vocab_size=128,
        num_attention_heads=2, eos_token_id=None,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).eval()


def test_the_report_gives_the_line_that_makes_each_token_cost_the_same(device):
    model = small_llama()
    expected = model.generate(PROMPT, **OPTIONS)
    model.to(device)
    with libnpu.profile() as p:
        model.generate(PROMPT, **OPTIONS)
    line = str(p.report).partition("add this line: ")[2].splitlines()[0]
    exec(line, {"model": model, "torch_xla": torch_xla})
    torch_xla.sync()

    class Streamer(list):
        def put(self, _):
            self.append((p.report.macs, metrics.counter_value("UncachedCompile")))

        def end(self):
            pass

    steps = Streamer()
    with libnpu.profile() as p:
        assert model.generate(PROMPT, **OPTIONS, streamer=steps).equal(expected)
    macs, compiles = zip(*steps[2:])
    assert len({b - a for a, b in itertools.pairwise(macs)}) == 1
    assert len(set(compiles)) == 1
    assert not p.report.ignored
