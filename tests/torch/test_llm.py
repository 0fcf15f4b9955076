"""`npu llm` against transformers."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from language_models import LLAMA, save_as_gguf, save_random, vocabulary_of

from libnpu import cli
from libnpu._llm.gguf_file import GgufFile

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {key: value for key, value in LLAMA.items() if key not in ("model_type", "rope_theta")}
SMALL |= {
    "initializer_range": 0.2,
    "eos_token_id": None,
    "bos_token_id": None,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
SCALED = {"rope_theta": 1e3, "factor": 8.0, "original_max_position_embeddings": 64}
FAMILIES = {
    "llama": ("llama", {"rope_parameters": SCALED | LLAMA3, "tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 8}),
    "mistral": ("mistral", {"sliding_window": 12}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen3": ("qwen3", {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"num_hidden_layers": 3, "mlp_only_layers": [1]}),
}
PROMPT = list(range(5, 42))


def saved(folder, family, options):
    config = transformers.AutoConfig.for_model(family, **SMALL | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for each in model.parameters():
            each += (each.ndim == 1) * 0.2 * torch.randn_like(each)
    model.save_pretrained(folder)


def greedy(model, prompt, count=12):
    model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    found = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return found[0, len(prompt) :].tolist()


def ours(model, tmp_path, *options):
    path = tmp_path / "report.json"
    options = options or ["--prompt-ids", ",".join(map(str, PROMPT))]
    command = ["llm", str(model), "--precision=f32", "--tokens=12", f"--report={path}", *options]
    assert cli.main(command) == 0
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gives_the_tokens_of_transformers(tmp_path, name):
    saved(tmp_path, *FAMILIES[name])
    expected = greedy(tmp_path, PROMPT)
    assert ours(tmp_path, tmp_path)["tokens"] == expected and len(set(expected)) > 3


@pytest.mark.parametrize(
    "family, options, kind",
    [
        ("llama", {}, "Q4_0"),
        ("qwen3", {}, "F16"),
        ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, "Q8_0"),
    ],
)
def test_a_gguf_file_gives_the_tokens_of_its_weights(tmp_path, family, options, kind):
    saved(tmp_path, family, options)
    save_as_gguf(tmp_path, tmp_path / "model.gguf", kind)
    assert ours(tmp_path / "model.gguf", tmp_path)["tokens"] == greedy(tmp_path, PROMPT)


def from_the_hub(file):
    try:
        return Path(hf_hub_download(SMOL, file))
    except OSError as error:
        pytest.skip(f"the hub does not give {SMOL}: {error}")


def test_smollm_chats_as_it_does_in_transformers(tmp_path):
    from_the_hub("config.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    message = {"role": "user", "content": "What does a compiler do?"}
    prompt = tokenizer.apply_chat_template([message], add_generation_prompt=True)["input_ids"]
    report = ours(SMOL, tmp_path, "--prompt", message["content"])
    assert (report["prompt"], report["tokens"]) == (prompt, greedy(SMOL, prompt))
    assert report["text"] == tokenizer.decode(report["tokens"])


def test_a_vocabulary_in_a_gguf_file_cuts_text_as_its_source_does(tmp_path):
    vocabulary = vocabulary_of(from_the_hub("tokenizer.json"), "smollm")
    save_as_gguf(save_random(tmp_path), tmp_path / "m.gguf", "F16", vocabulary)
    sample = "<|im_start|>In 2024, naïve   cafés didn't\n\ncost €3.50 🙂"
    tokens = GgufFile(str(tmp_path / "m.gguf")).tokenizer().encode(sample, is_raw=True)
    assert tokens == transformers.AutoTokenizer.from_pretrained(SMOL).encode(sample)
