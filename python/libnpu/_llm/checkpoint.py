"""A model as transformers saves it: a folder, or one that a hub has."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 that safetensors asks for)
import numpy as np

from libnpu import _extras
from libnpu._llm.config import Config, read_config
from libnpu._llm.tokenizer import Tokenizer
from libnpu._llm.weights import without_values
from libnpu._text import size

# Of each file but the weights.
_MAX_FILE_BYTES = 2**26
_OUTSIDE = {"embedding": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"}
_INSIDE = {
    "attention_norm": ["input_layernorm"],
    "mlp_norm": ["post_attention_layernorm"],
    "router": ["mlp.gate", "block_sparse_moe.gate"],
    **{name: [f"self_attn.{name}"] for name in ("q_norm", "k_norm")},
    **{name: [f"self_attn.{name}_proj"] for name in "qkvo"},
    **{name: [f"mlp.{name}_proj"] for name in ("gate", "up", "down")},
}
_MIXTRAL = {"gate": "w1", "down": "w2", "up": "w3"}


class Checkpoint:
    def __init__(self, name: str, needs_weights: bool) -> None:
        path = Path(name) if Path(name).exists() else _download(name, needs_weights)
        self._folder = path if path.is_dir() else path.parent
        self._keys = _read_json(path / "config.json" if path.is_dir() else path)
        self.config: Config = read_config(self._keys)
        self.notes: list[str] = []
        if (stops := self._settings("generation_config.json").get("eos_token_id")) is not None:
            stops = read_config(self._keys | {"eos_token_id": stops}).stop_tokens
            self.config = dataclasses.replace(self.config, stop_tokens=stops)
        if self._keys.get("quantization_config"):
            if needs_weights:
                raise ValueError("it has a quantization_config; give float weights, or GGUF")
            self.notes.append("The quantization_config is ignored: --precision decides.")

    def shape(self, name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
        return without_values(name, layer, shape)

    def tensor(self, name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
        base, end = (name[:-5], "bias") if name.endswith("_bias") else (name, "weight")
        if layer is None:
            return self._read([f"{_OUTSIDE[base]}.{end}"], shape)
        prefix = f"model.layers.{layer}"
        if len(shape) < 3:
            return self._read([f"{prefix}.{each}.{end}" for each in _INSIDE[base]], shape)
        if (fused := f"{prefix}.mlp.experts.gate_up_proj") not in self._files:
            kinds = (
                f"mlp.experts.{{}}.{name}_proj",
                f"block_sparse_moe.experts.{{}}.{_MIXTRAL[name]}",
            )
            names = [
                [f"{prefix}.{kind.format(i)}.weight" for kind in kinds] for i in range(shape[0])
            ]
            return np.stack([self._read(each, shape[1:]) for each in names])
        if name == "down":
            return self._read([f"{prefix}.mlp.experts.down_proj"], shape)
        gate, up = np.split(self._read([fused], (shape[0], 2 * shape[1], shape[2])), 2, 1)
        return up if name == "up" else gate

    def tokenizer(self) -> Tokenizer | None:
        if not (path := self._folder / "tokenizer.json").exists():
            return None
        settings = self._settings("tokenizer_config.json")
        own = self._folder / "chat_template.jinja"
        template = (
            _read_file(own).decode("utf-8-sig") if own.exists() else _default_template(settings)
        )
        tokens = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token")
        }
        return Tokenizer(_read_file(path).decode("utf-8-sig"), template, tokens)

    def _settings(self, name: str) -> dict[str, Any]:
        return _read_json(self._folder / name) if (self._folder / name).exists() else {}

    @functools.cached_property
    def _files(self) -> dict[str, Any]:
        """The open file that holds each tensor."""
        safetensors = _extras.load("safetensors", "llm", "reading weights")
        paths = sorted(self._folder.glob("model*.safetensors"))
        if not paths:
            raise ValueError("it has no model*.safetensors; --requests and --rate need no weights")
        try:
            files = [safetensors.safe_open(path, "numpy") for path in paths]
        except safetensors.SafetensorError as error:
            raise ValueError(f"its weights are damaged: {error}") from None
        return {name: file for file in files for name in file.keys()}  # noqa: SIM118 (no mapping)

    def _read(self, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
        name = next((name for name in names if name in self._files), None)
        if name is None:
            raise ValueError(f"its weights lack {names[0]}")
        array: np.ndarray = self._files[name].get_tensor(name)
        if array.shape != shape:
            raise ValueError(f"its {name} is {array.shape}, and its config.json says {shape}")
        return array


def _default_template(settings: dict[str, Any]) -> Any:
    """The settings may hold several, each with a name."""
    if not isinstance(templates := settings.get("chat_template"), list):
        return templates
    for each in templates:
        match each:
            case {"name": "default", "template": template}:
                return template
    return None


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is over {size(_MAX_FILE_BYTES)}, the most that it may be")
    return data


def _read_json(path: Path) -> dict[str, Any]:
    data = _read_file(path)
    try:
        keys = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(keys, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    return keys


def _download(name: str, needs_weights: bool) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith((".json", ".gguf")):
        raise ValueError("it is no file or folder, and no hub's name such as owner/model")
    hub = _extras.load("huggingface_hub", "llm", "a model from the hub")
    files = [
        "model*.safetensors",
        "tokenizer*.json",
        "chat_template.jinja",
        "generation_config.json",
    ]
    try:
        # A model of another family is refused before its weights are fetched.
        path = Path(hub.hf_hub_download(name, "config.json"))
        if needs_weights:
            read_config(_read_json(path))
            hub.snapshot_download(name, allow_patterns=files)
    except OSError as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"it is no file or folder, and the hub does not give it: {reason}"
        ) from None
    return path.parent
