"""A GGUF file's vocabulary, as the JSON of the package `tokenizers`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from libnpu._llm.tokenizer import Tokenizer
from npu_visa.errors import shown

# Types of token.
_UNKNOWN, _CONTROL, _USER = 2, 3, 4
_SPACE = "\u2581"
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def _split_by(digits: str) -> list[dict[str, Any]]:
    pattern = {"Regex": _WORDS.replace("DIGITS", digits)}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    return [split, _BYTES | {"use_regex": False}]


# How text is cut into words, by the name that the file gives it.
_CUTS = {
    "default": [_BYTES],
    "gpt-2": [_BYTES],
    **dict.fromkeys(["llama3", "llama-v3", "llama-bpe"], _split_by("{1,3}")),
    "qwen2": _split_by(""),
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES],
}


def read(fields: Mapping[str, Any]) -> Tokenizer | None:
    def field(name: str, default: Any = None) -> Any:
        return fields.get(f"tokenizer.ggml.{name}", default)

    kind, cut, tokens = str(field("model")), str(field("pre", "default")), field("tokens")
    if not tokens:
        return None
    if kind != "llama" and (kind != "gpt2" or cut not in _CUTS):
        raise ValueError(
            f"its tokenizer is {shown(kind)} with {shown(cut)} words; give --prompt-ids"
        )
    try:
        vocabulary = {token: number for number, token in enumerate(tokens)}
        if kind == "llama":
            parts = _pieces(vocabulary, field("scores"), field("add_space_prefix", True))
        else:
            parts = _bytes(vocabulary, field("merges"), cut)
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        added = [
            {"id": number, "content": tokens[number], "special": role != _USER, **flags}
            for number, role in enumerate(field("token_type", ()))
            if role in (_UNKNOWN, _CONTROL, _USER)
        ]
        numbers = {name: field(f"{name}_id") for name in ("bos_token", "eos_token")}
        named = {name: tokens[number] for name, number in numbers.items() if number is not None}
    except (TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"its tokenizer is damaged: {error}") from None
    has_start = "bos_token" in named and field("add_bos_token", kind == "llama" or "llama" in cut)
    description = json.dumps({"version": "1.0", "added_tokens": added, **parts})
    start = [numbers["bos_token"]] if has_start else []
    return Tokenizer(description, fields.get("tokenizer.chat_template"), named, start)


def _bytes(vocabulary: dict[str, int], merges: Sequence[str], cut: str) -> dict[str, Any]:
    pairs = [merge.split(" ") for merge in merges]
    return {
        "normalizer": {"type": "NFC"} if cut == "qwen2" else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _CUTS[cut]},
        "model": {
            "type": "BPE",
            "vocab": vocabulary,
            "merges": pairs,
            "ignore_merges": "llama" in cut,
        },
        "decoder": _BYTES,
    }


def _pieces(
    vocabulary: dict[str, int], scores: Sequence[float], has_prefix: bool
) -> dict[str, Any]:
    """SentencePiece merges the neighbours whose union scores best."""
    best_first = sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
    halves = ([token[:i], token[i:]] for token in best_first for i in range(1, len(token)))
    pairs = [pair for pair in halves if all(half in vocabulary for half in pair)]
    scheme = "first" if has_prefix else "never"
    spaces = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    return {
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": _SPACE,
            "prepend_scheme": scheme,
            "split": False,
        },
        "model": {"type": "BPE", "vocab": vocabulary, "merges": pairs, "byte_fallback": True},
        "decoder": {
            "type": "Sequence",
            "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}],
        },
    }
