"""Any file of requests, model or report is put to use, or is refused with a ValueError."""

import functools
import json
import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuzzing import edited_json, fuzz, mutants, saved
from hypothesis import strategies as st
from language_models import LLAMA, MIXTRAL, save_as_gguf, save_random

import libnpu
from libnpu._llm import gguf_reader
from libnpu._llm.checkpoint import Checkpoint
from libnpu._llm.gguf_file import GgufFile
from libnpu._llm.requests import at_rate, rate_of, read_requests
from libnpu._llm.weights import assemble, size_of
from libnpu._report import diff, page

# A warning would reach the user's terminal as a second message.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EDGES = [0, 1, 2, 3, -1, 4097, 2**31 - 1, 2**31, 2**63 - 1, 2**63, 2**79, 10**400]
NUMBERS = st.integers(-2, 70) | st.sampled_from([*EDGES, "1e99", "1e-99", "9" * 5000])
BOTH = {"accepted", "refused"}

REQUESTS = [
    "arrival_ns,input_tokens,output_tokens\n0,85,416\n301000000,9,333\n",
    'sep=;\nnote;Output_Tokens;arrival_ns;input_tokens\n"a;\nb";7,00;1,5E+09;1.200\n;;;\n',
    'arrival_ns\tinput_tokens\toutput_tokens\n1 500 000\t"1,200"\t7\n',
]


def check_requests(data):
    try:
        requests = read_requests(data)
    except ValueError as error:
        assert re.match(r"line \d+: |it (is not text|needs a heading|must have)", str(error))
        return "refused"
    assert all(0 <= at <= 2**63 and 0 < min(sizes) <= max(sizes) < 2**31 for at, *sizes in requests)
    rows = "".join(f"\n{at},{inputs},{outputs}" for at, inputs, outputs in requests)
    assert read_requests(f"arrival_ns,input_tokens,output_tokens{rows}".encode()) == requests
    if rate_of(requests):
        assert rate_of(at_rate(requests, 2)) == pytest.approx(2)
    return "accepted"


def test_requests():
    texts = mutants(REQUESTS, [*"\"'\0\r_+-e\u00a0\ufeff", "nan", "inf"], NUMBERS)
    assert fuzz(check_requests, saved(texts) | st.binary(), quick=200).keys() == BOTH


ROPE = {"factor": 8.0, "original_max_position_embeddings": 64}
CONFIGS = [
    LLAMA | {"rope_scaling": ROPE | {"type": "linear"}, "attention_bias": True, "mlp_bias": True},
    LLAMA
    | {"rope_scaling": ROPE | {"type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}},
    MIXTRAL | {"sliding_window": 8, "eos_token_id": [1, 2], "tie_word_embeddings": True},
    MIXTRAL
    | {"model_type": "qwen3_moe", "mlp_only_layers": [0], "decoder_sparse_step": 1}
    | {"rope_parameters": ROPE | {"rope_type": "yarn", "beta_fast": 32, "rope_theta": 1e6}},
]


def check_model(model, read):
    c = model.config
    assert min(c.layers, c.hidden_size, c.heads, c.kv_heads, c.head_dim, c.max_positions) > 0
    assert len(c.frequencies) == c.head_dim // 2
    assert all(0 < each < math.inf for each in (*c.frequencies, c.rotary_gain, c.epsilon))
    assert size_of(assemble(c, read, "int8"), 1) > 0


def test_configs(tmp_path):
    def check(data):
        (tmp_path / "config.json").write_bytes(data)
        try:
            model = Checkpoint(str(tmp_path), needs_weights=False)
        except ValueError as error:
            assert (
                str(error).startswith(("it ", "its ", "config.json is")) and len(str(error)) < 400
            )
            return "refused"
        check_model(model, model.shape)
        return "accepted"

    texts = mutants([json.dumps(each, indent=1) for each in CONFIGS], ["NaN", "null"], NUMBERS)
    examples = edited_json(CONFIGS, EDGES).map(str.encode) | saved(texts)
    assert fuzz(check, examples, quick=200).keys() == BOTH


def write_vocabulary(kind, writer):
    writer.add_tokenizer_model(kind)
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(["<s>", "a", "b", "ab", "▁"])
    writer.add_token_types([3, 1, 1, 1, 1])
    writer.add_token_scores([0.0, -1.0, -2.0, -3.0, -4.0])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_chat_template("{{ bos_token }}{{ messages[0].content }}")


def gguf_sample(folder, keys, kind, vocabulary):
    """Its bytes, and the places in its header that hold a count, a type or a value."""
    path, keys = folder / "m.gguf", keys | {"num_hidden_layers": 1}
    tokenizer = functools.partial(write_vocabulary, vocabulary)
    save_as_gguf(save_random(folder, keys), path, kind, tokenizer)
    reader, places = gguf_reader._BoundedReader(path), []
    for field in (*reader.fields.values(), *(tensor.field for tensor in reader.tensors)):
        at = field.offset
        for part in field.parts:
            places += range(at, at + part.nbytes, 8)
            at += part.nbytes
    return path.read_bytes(), places


@st.composite
def damage(draw, samples):
    """Which sample, what to write where, and where to cut it short."""
    which = draw(st.integers(0, len(samples) - 1))
    places = st.sampled_from(samples[which][1])
    words = st.sampled_from([n % 2**64 for n in EDGES]).map(lambda n: n.to_bytes(8, "little"))
    patches = st.integers(0, 40).map(lambda n: bytes([n])) | st.binary(max_size=4) | words
    end = draw(places) if draw(st.integers(0, 9)) == 9 else None
    return which, draw(st.lists(st.tuples(places, patches), min_size=1, max_size=2)), end


def test_gguf_files(tmp_path):
    def check(example):
        which, patches, end = example
        data, path = bytearray(samples[which][0]), tmp_path / "damaged.gguf"
        for at, patch in patches:
            data[at : at + len(patch)] = patch
        path.unlink(missing_ok=True)  # The last example may still have it mapped.
        path.write_bytes(data[:end])
        try:
            model = GgufFile(str(path))
            check_model(model, model.shape)
            with np.errstate(all="ignore"):  # A wrong offset makes weights of any bits.
                check_model(model, model.tensor)
            if tokenizer := model.tokenizer():
                tokenizer.decode(tokenizer.encode("ab a", False) + tokenizer.encode("ab é", True))
        except ValueError as error:
            assert str(error).startswith(("it ", "its "))
            return "refused"
        return "accepted"

    kinds = (LLAMA, "Q4_0", "llama"), (MIXTRAL, "Q8_0", "gpt2"), (LLAMA, "F16", "gpt2")
    samples = [gguf_sample(tmp_path, *each) for each in kinds]
    assert fuzz(check, damage(samples), quick=60).keys() == BOTH


def test_reports():
    def check(text):
        try:
            report = libnpu.Report.from_json(text)
        except ValueError as error:
            assert str(error).startswith(("not a report", "the report "))
            return "refused"
        assert libnpu.Report.from_json(report.to_json()) == report
        for shown in str(report), diff.render(fresh, report), diff.render(report, fresh):
            assert shown.replace("\n", "").isprintable()
        assert page.render(report).encode().count(b"<script") == 1
        return "accepted"

    target = libnpu.load_target("laptop", {"cores": 2, "noc.columns": 2})
    fresh = libnpu.estimate(
        lambda x: jnp.tanh(x @ x), jax.ShapeDtypeStruct((8, 8), "f"), target=target
    )
    texts = [fresh.to_json(), (Path(__file__).parents[1] / "formats/v1/report.json").read_text()]
    edited = edited_json([*map(json.loads, texts)], EDGES)
    examples = st.one_of(edited, edited, edited, saved(mutants(texts, ["NaN"], NUMBERS)))
    assert fuzz(check, examples, quick=100).keys() == BOTH
