"""A model in a GGUF file, as llama.cpp's converter writes it."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import ml_dtypes
import numpy as np

from libnpu import _extras
from libnpu._llm import gguf_tokenizer
from libnpu._llm.config import Config, read_config
from libnpu._llm.tokenizer import Tokenizer
from libnpu._llm.weights import Quantized, Stored, without_values
from npu_visa.errors import shown

MAGIC = b"GGUF"
_BLOCK = 32
_FAMILIES = {"llama": "llama", "qwen3": "qwen3", "qwen3moe": "qwen3_moe"}
_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
}
_NAMES = {
    **{"embedding": "token_embd", "norm": "output_norm", "head": "output"},
    **{"attention_norm": "attn_norm", "mlp_norm": "ffn_norm", "o": "attn_output"},
    **{name: f"attn_{name}" for name in ("q", "k", "v", "q_norm", "k_norm")},
    **{name: f"ffn_{name}" for name in ("gate", "up", "down")},
    "router": "ffn_gate_inp",
}


class GgufFile:
    def __init__(self, path: str) -> None:
        self._gguf = _extras.load("gguf", "llm", "reading a GGUF file")
        from libnpu._llm import gguf_reader

        self._fields, self._tensors = gguf_reader.read(path)
        self._architecture = str(self._fields.get("general.architecture"))
        self.config = self._read_config()
        self.notes: list[str] = []

    def _read_config(self) -> Config:
        if self._architecture not in _FAMILIES:
            known = ", ".join(_FAMILIES)
            raise ValueError(
                f"its architecture is {shown(self._architecture)}, and npu llm knows {known}"
            )

        def field(name: str) -> Any:
            return self._fields.get(f"{self._architecture}.{name}")

        keys = {key: field(name) for key, name in _KEYS.items()}
        is_mixtral = self._architecture == "llama" and keys["num_experts"]
        stops = (self._fields.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot"))
        keys |= {
            "model_type": "mixtral" if is_mixtral else _FAMILIES[self._architecture],
            "vocab_size": int(self._find("token_embd.weight").shape[-1]),
            "tie_word_embeddings": "output.weight" not in self._tensors,
            "attention_bias": "blk.0.attn_q.bias" in self._tensors,
            "mlp_bias": "blk.0.ffn_up.bias" in self._tensors,
            "norm_topk_prob": field("expert_weights_norm") is not False,
            "eos_token_id": [each for each in stops if each is not None],
        }
        if field("rope.scaling.type") not in (None, "none"):
            keys["rope_scaling"] = {
                "type": field("rope.scaling.type"),
                "factor": field("rope.scaling.factor"),
                "original_max_position_embeddings": field("rope.scaling.original_context_length"),
            }
        config = read_config(keys)
        if "rope_freqs.weight" not in self._tensors:
            return config
        divisors = self._floats(self._find("rope_freqs.weight", (config.head_dim // 2,)))
        if not (np.isfinite(divisors) & (divisors > 0)).all():
            raise ValueError("its rope_freqs.weight must be positive numbers")
        return dataclasses.replace(
            config, frequencies=tuple((config.frequencies / divisors).tolist())
        )

    def shape(self, name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
        kind = self._find(_name_of(name, layer, shape), shape).tensor_type.name
        if kind in ("Q8_0", "Q4_0") and len(shape) > 1:
            groups = *shape[:-1], shape[-1] // _BLOCK
            dtype = np.int8 if kind == "Q8_0" else ml_dtypes.int4
            parts = ((*groups, _BLOCK), dtype), ((*groups, 1), np.float16)
            return Stored(Quantized(*(jax.ShapeDtypeStruct(*part) for part in parts)))
        if kind in ("F16", "BF16"):
            dtype = np.float16 if kind == "F16" else ml_dtypes.bfloat16
            return Stored(jax.ShapeDtypeStruct(shape, dtype))
        note = f"Tensors of the type {kind} are expanded, and held as --precision says."
        if kind != "F32" and note not in self.notes:
            self.notes.append(note)
        return without_values(name, layer, shape)

    def tensor(self, name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
        found, like = self._find(_name_of(name, layer, shape)), self.shape(name, layer, shape)
        if not isinstance(like, Stored):
            x: Any = self._floats(found).reshape(shape)
        elif isinstance(like.tensor, Quantized):
            x = _blocks(found.data.reshape(*shape[:-1], shape[-1] // _BLOCK, -1))
        else:
            x = np.asarray(found.data).view(like.tensor.dtype).reshape(shape)
        if self._architecture == "llama" and name in ("q", "k", "q_bias", "k_bias"):
            # The converter interleaves the halves that the rotary embedding pairs.
            rows = (
                np.arange(shape[0]).reshape(-1, self.config.head_dim // 2, 2).swapaxes(1, 2).ravel()
            )
            x = jax.tree.map(lambda part: part[rows], x)
        return Stored(x) if isinstance(like, Stored) else x

    def tokenizer(self) -> Tokenizer | None:
        return gguf_tokenizer.read(self._fields)

    def _floats(self, tensor: Any) -> np.ndarray:
        try:
            return np.asarray(self._gguf.dequantize(tensor.data, tensor.tensor_type))
        except NotImplementedError:
            raise ValueError(
                f"its {tensor.name} is {tensor.tensor_type.name}, not weights"
            ) from None

    def _find(self, name: str, shape: tuple[int, ...] | None = None) -> Any:
        if name not in self._tensors:
            raise ValueError(f"its weights lack {name}")
        found = tuple(self._tensors[name].shape.tolist()[::-1])
        if not found or found != (shape or found):
            raise ValueError(f"its {name} is {found}, and its other keys say {shape}")
        return self._tensors[name]


def _name_of(name: str, layer: int | None, shape: tuple[int, ...]) -> str:
    base, end = (name[:-5], "bias") if name.endswith("_bias") else (name, "weight")
    prefix = "" if layer is None else f"blk.{layer}."
    experts = "_exps" if len(shape) == 3 else ""
    return f"{prefix}{_NAMES[base]}{experts}.{end}"


def _blocks(data: np.ndarray) -> Quantized:
    """A block is an f16 scale and 32 integers. In Q4_0 the low halves of its bytes come first."""
    scales, integers = np.array(data[..., :2]).view(np.float16), np.array(data[..., 2:])
    if integers.shape[-1] == _BLOCK:
        return Quantized(integers.view(np.int8), scales)
    halves = np.concatenate([integers & 15, integers >> 4], -1).view(np.int8)
    return Quantized((halves - 8).astype(ml_dtypes.int4), scales)
