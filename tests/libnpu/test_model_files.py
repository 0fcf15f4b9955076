"""A model's files are read as they mean, within limits."""

import json
import struct

import gguf
import numpy as np
import pytest
from language_models import LLAMA, save_as_gguf, save_random

from libnpu._llm.checkpoint import Checkpoint
from libnpu._llm.config import read_config
from libnpu._llm.gguf_file import GgufFile

WORDS = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}}


def folder_of(path, **files):
    for name, keys in ({"config": LLAMA} | files).items():
        (path / f"{name}.json").write_text(json.dumps(keys))
    return Checkpoint(str(path), needs_weights=False)


def test_a_flag_in_quotes_keeps_its_meaning():
    assert not read_config(LLAMA | {"tie_word_embeddings": "false"}).is_tied
    assert read_config(LLAMA | {"tie_word_embeddings": "true"}).is_tied


def test_the_token_that_ends_the_text_may_be_the_first(tmp_path):
    assert folder_of(tmp_path, generation_config={"eos_token_id": 0}).config.stop_tokens == (0,)


def test_the_default_among_several_templates(tmp_path):
    templates = [
        {"name": "tools"},
        3,
        {"name": "default", "template": "b{{ messages[0].content }}"},
    ]
    model = folder_of(tmp_path, tokenizer=WORDS, tokenizer_config={"chat_template": templates})
    assert model.tokenizer().encode("a", is_raw=False) == [1, 0]


def test_a_template_that_fails_is_named(tmp_path):
    model = folder_of(tmp_path, tokenizer=WORDS, tokenizer_config={"chat_template": "{{ 1 / 0 }}"})
    with pytest.raises(ValueError, match="its template for chat fails"):
        model.tokenizer().encode("a", is_raw=False)


def sparse_file(path, start):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(2**32)
    return str(path)


def test_vast_settings_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"config\.json is over 64\.0 MiB"):
        Checkpoint(sparse_file(tmp_path / "config.json", b"{"), needs_weights=False)


@pytest.mark.parametrize(
    "tensors, keys, first_key, complaint",
    [
        (2**17, 0, b"", "131,072 tensors, and may have 65,536"),
        (0, 2**17, b"", "131,072 keys, and may have 65,536"),
        (0, 1, struct.pack("<Q", 2**31), r"its header is over 64\.0 MiB"),
        (0, 1, struct.pack("<QcIIQ", 1, b"k", 9, 0, 2**31), "2,147,483,648 items in its arrays"),
    ],
)
def test_a_vast_count_in_a_vast_gguf_file_is_refused(tmp_path, tensors, keys, first_key, complaint):
    header = struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys) + first_key
    with pytest.raises(ValueError, match=complaint):
        GgufFile(sparse_file(tmp_path / "m.gguf", header))


def gguf_with(folder, name, x, kind=None):
    path = folder / "m.gguf"
    save_as_gguf(save_random(folder), path, "F16", lambda w: w.add_tensor(name, x, raw_dtype=kind))
    return GgufFile(str(path))


def test_divisors_of_the_rotary_frequencies(tmp_path):
    halved = gguf_with(tmp_path, "rope_freqs.weight", np.full(8, 2, np.float32))
    assert halved.config.frequencies[0] == 0.5
    with pytest.raises(ValueError, match="must be positive"):
        gguf_with(tmp_path, "rope_freqs.weight", np.zeros(8, np.float32))


def test_a_quantized_vector_is_expanded(tmp_path):
    kind, bias = gguf.GGMLQuantizationType.Q8_0, np.full(64, 127, np.float32)
    model = gguf_with(tmp_path, "blk.0.ffn_down.bias", gguf.quantize(bias, kind), kind)
    np.testing.assert_array_equal(model.tensor("down_bias", 0, (64,)), bias)
