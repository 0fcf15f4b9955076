"""The shape of a model, from the keys of transformers' config.json."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_visa.errors import shown
from npu_visa.text import parse_flag

FAMILIES = "llama", "mistral", "mixtral", "qwen3", "qwen3_moe"
_MAX_LAYERS, _MAX_HEAD_DIM, _MAX_NUMBER = 4096, 4096, 2**31 - 1
# What transformers assumes where the file is silent.
_THETA = {"mixtral": 1e6}


@dataclasses.dataclass(frozen=True)
class Config:
    layers: int
    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab_size: int
    max_positions: int
    epsilon: float
    # Of the rotary embedding, in radians a position, and the gain on its sines and cosines.
    frequencies: tuple[float, ...]
    rotary_gain: float
    # How many tokens back a token sees, itself included. With 0, it sees all.
    window: int
    is_tied: bool
    norms_heads: bool
    has_attention_bias: bool
    has_mlp_bias: bool
    experts: int
    active_experts: int
    expert_size: int
    normalizes_gates: bool
    # The layers that have experts.
    sparse_layers: frozenset[int]
    stop_tokens: tuple[int, ...]


def read_config(keys: Mapping[str, Any]) -> Config:
    if (family := keys.get("model_type")) not in FAMILIES:
        raise ValueError(
            f"its model_type is {shown(family)}, and npu llm knows {', '.join(FAMILIES)}; "
            "libnpu.estimate takes any PyTorch model"
        )
    if keys.get("hidden_act", "silu") not in ("silu", "swish"):
        raise ValueError(
            f"its hidden_act is {shown(keys['hidden_act'])}, and npu llm has only silu"
        )
    if _flag(keys, "use_sliding_window"):
        raise ValueError("it has use_sliding_window, which npu llm lacks for Qwen3")
    width, heads = _count(keys, "hidden_size"), _count(keys, "num_attention_heads")
    layers = _count(keys, "num_hidden_layers", most=_MAX_LAYERS)
    kv_heads = _count(keys, "num_key_value_heads", heads)
    depth = _count(keys, "head_dim", 128 if family == "qwen3" else width // heads, _MAX_HEAD_DIM)
    hidden, experts, active = _count(keys, "intermediate_size"), 0, 0
    if family in ("mixtral", "qwen3_moe"):
        experts = _count(keys, "num_experts" if "num_experts" in keys else "num_local_experts")
        active = _count(keys, "num_experts_per_tok", most=experts)
    if heads % kv_heads or depth % 2:
        raise ValueError("its heads must be a multiple of its key heads, and its head_dim even")
    step, dense = _count(keys, "decoder_sparse_step", 1), set(_integers(keys, "mlp_only_layers"))
    sparse = (i for i in range(layers) if experts and i not in dense and (i + 1) % step == 0)
    max_positions = _count(keys, "max_position_embeddings", _MAX_NUMBER)
    frequencies, gain, max_positions = _rotation(keys, depth, max_positions)
    return Config(
        layers=layers,
        hidden_size=width,
        intermediate_size=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=depth,
        vocab_size=_count(keys, "vocab_size"),
        max_positions=max_positions,
        epsilon=_number(keys, "rms_norm_eps", 1e-5 if family == "mixtral" else 1e-6),
        frequencies=tuple(frequencies.tolist()),
        rotary_gain=gain,
        window=0 if family.startswith("qwen3") else _count(keys, "sliding_window", 0, least=0),
        is_tied=_flag(keys, "tie_word_embeddings"),
        norms_heads=family.startswith("qwen3"),
        has_attention_bias=_flag(keys, "attention_bias"),
        has_mlp_bias=_flag(keys, "mlp_bias"),
        experts=experts,
        active_experts=active,
        expert_size=_count(keys, "moe_intermediate_size", hidden),
        normalizes_gates=family == "mixtral" or _flag(keys, "norm_topk_prob"),
        sparse_layers=frozenset(sparse),
        stop_tokens=_integers(keys, "eos_token_id"),
    )


def _rotation(keys: Mapping[str, Any], depth: int, longest: int) -> tuple[np.ndarray, float, int]:
    """The frequencies, their gain, and the longest sequence that they are meant for."""
    rope = keys.get("rope_scaling") or keys.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise ValueError(f"its rope_scaling is {shown(rope)}")
    if (rope.get("partial_rotary_factor") or keys.get("partial_rotary_factor") or 1) != 1:
        raise ValueError("it has a partial_rotary_factor, which npu llm lacks")
    usual = _number(keys, "rope_theta", _THETA.get(keys["model_type"], 1e4), least=2)
    theta = _number(rope, "rope_theta", usual, least=2)
    frequencies = theta ** -(np.arange(0, depth, 2) / depth)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return frequencies, 1.0, longest
    if kind not in ("linear", "llama3", "yarn"):
        raise ValueError(f"it has {shown(kind)} rotary embeddings, which npu llm lacks")
    factor = _number(rope, "factor", least=1)
    if kind == "linear":
        return frequencies / factor, 1.0, min(round(longest * factor), _MAX_NUMBER)
    # Long waves are stretched, and short ones are left alone.
    trained = _count(rope, "original_max_position_embeddings", longest)
    if kind == "llama3":
        ends = _number(rope, "low_freq_factor"), _number(rope, "high_freq_factor")
        turns = trained * frequencies / (2 * np.pi)
        return frequencies * np.interp(turns, ends, (1 / factor, 1)), 1.0, longest
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        raise ValueError("it has mscale and mscale_all_dim, which npu llm lacks")
    fast, slow = (
        depth * math.log(trained / (2 * math.pi * _number(rope, key, turns))) / math.log(theta) / 2
        for key, turns in (("beta_fast", 32), ("beta_slow", 1))
    )
    if _flag(rope, "truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    ends = max(fast, 0), min(slow, depth - 1) + 1e-9
    stretch = np.interp(np.arange(depth // 2), ends, (1, 1 / factor))
    gain = _number(rope, "attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    return frequencies * stretch, gain, min(max(longest, round(trained * factor)), _MAX_NUMBER)


def _given(keys: Mapping[str, Any], name: str, default: Any) -> Any:
    if keys.get(name) is None and default is None:
        raise ValueError(f"it has no {name}")
    return default if keys.get(name) is None else keys[name]


def _count(
    keys: Mapping[str, Any],
    name: str,
    default: int | None = None,
    most: int = _MAX_NUMBER,
    least: int = 1,
) -> int:
    value = _given(keys, name, default)
    if type(value) is not int or not least <= value <= most:
        raise ValueError(
            f"its {name} is {shown(value)}, and must be a whole number from {least} to {most:,}"
        )
    return value


def _number(
    keys: Mapping[str, Any], name: str, default: float | None = None, least: float = 1e-30
) -> float:
    value = _given(keys, name, default)
    if type(value) not in (int, float) or not least <= value <= 1e30:
        raise ValueError(
            f"its {name} is {shown(value)}, and must be a number from {least:g} to 1e30"
        )
    return float(value)


def _flag(keys: Mapping[str, Any], name: str, default: bool = False) -> bool:
    if (flag := parse_flag(value := _given(keys, name, default))) is None:
        raise ValueError(f"its {name} is {shown(value)}, and must be true or false")
    return flag


def _integers(keys: Mapping[str, Any], name: str) -> tuple[int, ...]:
    value = _given(keys, name, [])
    values = tuple(value) if isinstance(value, list) else (value,)
    if any(type(each) is not int for each in values):
        raise ValueError(f"its {name} is {shown(value)}, and must be whole numbers")
    return values
