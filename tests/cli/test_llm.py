"""`npu llm`, on small models with random weights. tests/torch compares it with transformers."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import jax
import numpy as np
import pytest
from language_models import LLAMA, MIXTRAL, save_as_gguf, save_random

from libnpu._llm.engine import Engine
from libnpu._llm.gguf_file import GgufFile
from libnpu.cli._llm import serve

PROMPT = "--prompt-ids " + ",".join(map(str, range(3, 24)))
HEADING = "arrival_ns,input_tokens,output_tokens\n"
YARN = {"type": "yarn", "factor": 4}
FAST = "--target server --batch-tokens 16"


@pytest.fixture
def llm(command):
    """Gives the command's report. The model `m` is there already."""
    save_random(Path("m"))

    def run(line, apart=False):
        outcome = (command.process if apart else command.outcome)(f"llm {line} --report r.json")
        assert outcome.status == 0, outcome.err
        return json.loads(Path("r.json").read_text()) | {"out": outcome.out, "err": outcome.err}

    return run


def test_chunks_and_a_draft_change_no_token(llm):
    save_random(Path("draft"), LLAMA | {"num_hidden_layers": 1})
    plain = llm(f"m {PROMPT} --precision f32 --tokens 14")
    drafted = llm(f"m {PROMPT} --precision f32 --tokens 14 --draft draft --batch-tokens 8")
    assert drafted["tokens"] == plain["tokens"] and len(set(plain["tokens"])) > 3
    assert 0 < drafted["drafted"] < 10
    assert plain["out"].startswith(",".join(map(str, plain["tokens"])))


def test_chips_change_no_token(llm):
    save_random(Path("m"), MIXTRAL)
    line = f"m {PROMPT} --precision f32 --tokens 5"
    assert llm(f"{line} --target server --chips 4", apart=True)["tokens"] == llm(line)["tokens"]


def test_it_stops_at_the_end_of_the_text(llm):
    tokens = llm(f"m {PROMPT} --tokens 4")["tokens"]
    Path("m/generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[1]]}))
    assert llm(f"m {PROMPT} --tokens 4")["tokens"] == tokens[: tokens.index(tokens[1]) + 1]


@pytest.mark.parametrize("precision, most", [("int8", 0.06), ("int4", 0.5)])
def test_quantized_logits_follow_f32(llm, precision, most):
    out = llm(f"m --prompt-ids 3,1,4 --tokens 2 --precision {precision} --compare")["out"]
    assert 0 < float(out.partition("RMS error ")[2].split()[0]) < most


@pytest.mark.parametrize("keys, kind", [(LLAMA, "Q4_0"), (MIXTRAL, "Q8_0"), (LLAMA, "Q5_0")])
def test_a_gguf_file_gives_the_tokens_of_its_weights(llm, keys, kind):
    save_as_gguf(save_random(Path("m"), keys), "m.gguf", kind)
    line = f"{PROMPT} --precision f32 --tokens 5"
    found = llm(f"m.gguf {line}")
    assert found["tokens"] == llm(f"m {line}")["tokens"]
    assert ("Q5_0 are expanded" in found["out"]) == (kind == "Q5_0")


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0"])
def test_gguf_weights_are_as_narrow_in_hbm_as_in_the_file(llm, kind):
    keys = LLAMA | {"hidden_size": 512, "intermediate_size": 1024}
    save_as_gguf(save_random(Path("m"), keys), "m.gguf", kind)
    report = llm(f"m.gguf --rate 1 --count 1 --prompt-tokens 1 --tokens 1 {FAST}")
    assert report["hbm_peak_bytes"] == pytest.approx(Path("m.gguf").stat().st_size, rel=0.03)


def test_a_vocabulary_of_sentence_pieces(llm):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "a", "b", "ab", "▁a", "▁ab"]

    def vocabulary(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(pieces)
        writer.add_token_scores([-float(i) for i in range(len(pieces))])
        writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * 6])
        writer.add_bos_token_id(1)
        writer.add_chat_template("{{ bos_token }}b{{ messages[0].content }}")

    save_as_gguf(Path("m"), "m.gguf", "F16", vocabulary)
    text = GgufFile("m.gguf").tokenizer()
    tokens = text.encode("ab aé", is_raw=True)
    assert [pieces[i] for i in tokens] == ["<s>", "▁ab", "▁a", "<0xC3>", "<0xA9>"]
    assert text.decode(tokens) == " ab aé"
    assert [pieces[i] for i in text.encode("a", is_raw=False)] == ["<s>", "b", "a"]


@pytest.mark.parametrize("more", ["", "--draft m --acceptance 0.6 --speculate 2"])
def test_the_simulated_timeline_is_that_of_a_real_run(llm, npu, monkeypatch, more):
    def engine(model, limits, target):
        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), model.weights)
        return Engine(model._replace(weights=zeros), limits, [npu])

    Path("r.csv").write_text(f"{HEADING}0,40,6\n5,3,9\n900000,21,1\n3000000,17,5\n")
    line = f"m --requests r.csv --batch-tokens 16 {more}"
    simulated = llm(line)
    monkeypatch.setattr(serve, "Timer", engine)
    real = llm(line)
    assert simulated["steps"] == real["steps"] and simulated["timeline"] == real["timeline"]
    assert max(step["sequences"] for step in real["steps"]) > 1
    assert simulated["joules_per_token"] == pytest.approx(real["joules_per_token"])


def test_serving_needs_only_the_configuration_and_reports_three_ways(llm):
    Path("m/model.safetensors").unlink()
    Path("r.csv").write_text(f"{HEADING}1000,8,3\n2000,600,2\n9000000,8,3\n")
    report = llm(f"m --requests r.csv {FAST} --plot p.svg --host-us 100")
    first, _ = report["timeline"]
    assert (report["served"], report["output_tokens"]) == (2, 6)
    assert report["mean_ttft_ms"] == pytest.approx(first["first_token_ns"] / 1e6)
    assert report["mean_ttft_ms"] == pytest.approx(0.1 + report["steps"][0]["cycles"] / 1e6)
    assert report["mean_tpot_ms"] == pytest.approx(0.1 + report["steps"][1]["cycles"] / 1e6)
    assert report["output_tokens_per_s"] == pytest.approx(6 / report["seconds"])
    assert "Request 2 can never fit: it has 601 tokens, and the model takes 512" in report["out"]
    assert "3/3 requests" in report["err"]
    assert len(ET.parse("p.svg").findall("{*}polyline")) == 3


def test_the_cache_is_bounded_by_hbm(llm):
    Path("r.csv").write_text(HEADING + "0,30,200\n" * 4 + "0,400,100\n")
    report = llm(f"m --requests r.csv {FAST} --set hbm.bytes=256KiB")
    assert report["peak_cache_tokens"] == report["cache_tokens"] < 499
    assert report["preemptions"] and report["served"] == 4
    assert report["hbm_peak_bytes"] <= 256 * 1024
    assert "the cache in HBM holds" in report["refused"][0]["reason"]


def test_chips_precision_and_speculation_each_help(llm):
    keys = LLAMA | {"hidden_size": 4096, "intermediate_size": 16384}
    Path("big.json").write_text(json.dumps(keys))
    line = f"big.json --rate 1 --count 1 --prompt-tokens 1 --tokens 200 {FAST}"
    plain = llm(line)["mean_tpot_ms"]
    for option in "--chips 2", "--precision int8", "--acceptance 0.8":
        assert llm(f"{line} {option}")["mean_tpot_ms"] < 0.65 * plain


def test_the_highest_rate_meets_the_latency_and_a_higher_one_does_not(llm):
    line = f"m --count 40 --prompt-tokens 16 --tokens 1 {FAST}"
    most = 3 * llm(f"{line} --rate 1")["p99_ttft_ms"]
    found = llm(f"{line} --max-ttft-ms {most}")
    assert found["p99_ttft_ms"] <= most
    assert llm(f"{line} --rate {found['highest_rate'] * 1.05}")["p99_ttft_ms"] > most
    assert llm(f"{line} --max-ttft-ms 0.00001")["highest_rate"] == 0


@pytest.mark.parametrize(
    "keys, line, complaint",
    [
        ({"model_type": "gpt2"}, "--rate 1", "its model_type is 'gpt2'"),
        ({"hidden_size": "64"}, "--rate 1", "its hidden_size is '64'"),
        ({"rope_scaling": {"type": "dynamic"}}, "--rate 1", "'dynamic' rotary"),
        ({"head_dim": None, "hidden_size": 2}, "--rate 1", "its head_dim is 0"),
        ({"mlp_bias": "no"}, "--rate 1", "its mlp_bias is 'no', and must be true or false"),
        ({"rope_scaling": {"type": "linear", "factor": 1e-320}}, "--rate 1", "its factor is"),
        ({"rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 1}}, "--rate 1", "has mscale"),
        ({"intermediate_size": 63}, "--rate 1 --chips 2", "share its intermediate size, 63"),
        ({"vocab_size": 2**30}, "--rate 1", "does not fit: its weights take"),
        ({"vocab_size": 97}, "--prompt-ids 1", "its config.json says (97, 64)"),
        ({"num_hidden_layers": 3}, "--prompt-ids 1", "lack model.layers.2"),
        ({}, "--rate 1 --chips 3", "3 chips cannot share its heads"),
        ({}, "--prompt hello", "no tokenizer"),
        ({}, "--prompt-ids 96", "tokens end at 95"),
        ({}, "--prompt-ids 1 --tokens 600", "takes 512 tokens"),
        ({}, "--prompt-ids 1 --rate 2", "--rate is for serving"),
        ({}, "--rate 1 --draft m", "--draft needs --acceptance"),
        ({}, "--rate nan", "--rate"),
        ({}, "--requests m/config.json", "needs a heading"),
        ({}, "", "give --prompt"),
    ],
)
def test_what_is_wrong_is_named(llm, command, keys, line, complaint):
    Path("m/config.json").write_text(json.dumps(LLAMA | keys))
    assert complaint in command.error(f"llm m {line}")


def test_a_damaged_gguf_file_is_refused(llm, command):
    save_as_gguf(Path("m"), "m.gguf", "Q8_0")
    whole = Path("m.gguf").read_bytes()
    vast = whole[:16] + (2**62).to_bytes(8, "little") + whole[24:]
    for data in whole[:3], whole[:200], whole[:-999], vast:
        Path("m.gguf").write_bytes(data)
        assert "damaged GGUF" in command.error("llm m.gguf --prompt-ids 1")
    Path("m.gguf").write_bytes(whole.replace(b"llama", b"mamba"))
    assert "its architecture is 'mamba'" in command.error("llm m.gguf --prompt-ids 1")
