"""Refuse the text on which MLIR or its bindings would overflow the stack, never finish or abort."""

from __future__ import annotations

import re

import numpy as np

from npu_compiler.errors import CompileError, not_utf8
from npu_compiler.mlir import ir
from npu_visa.rules import MAX_BUFFER_RANK

# Its parser recurses at each bracket, and at each operator of an affine map.
MAX_BRACKETS = 512
MAX_AFFINE_OPERATORS = 512
# Types and attributes are walked as trees, and an alias that names another twice doubles the tree.
MAX_ALIASES = {"type": 10_000, "attribute": 1_000_000}

# Strings, comments and arrows may hold a bracket that is not one of a pair.
_NOT_CODE = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|//.*|->')
_OPENING, _CLOSING = b"([{<", b")]}>"
_OTHER_BYTES = bytes(set(range(256)) - {*_OPENING, *_CLOSING})
_AFFINE = re.compile(rb"affine_(?:map|set)\s*<((?:[^>]++|>\s*=)*+)")
_OPERATOR = re.compile(rb"[-+*]|mod|div")
# Its lexer takes quadratic time over a shape. Lesser ranks are refused once they are parsed.
_VAST_SHAPE = re.compile(rb"<(?:\s*+[\d?]++\s*+x){1000}")
_ALIAS = re.compile(rb"[#!][\w$-]++")
# It runs to the next, or to the first value of an op.
_DEFINITION = re.compile(rb"([#!][\w$-]++)\s*+=((?:[^#!%]++|[#!](?![\w$-]++\s*+=))*+)")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_LOCATION = re.compile(rb"(?<![\w@.$-])loc\(")
_STRING = re.compile(rb'(= *)?"((?:[^"\\\n]++|\\.)*+)"?')


def check_text(text: bytes) -> None:
    code = _NOT_CODE.sub(b"", text)
    if _bracket_depth(code) > MAX_BRACKETS:
        raise CompileError(f"the program's brackets nest more than {MAX_BRACKETS} deep")
    if any(len(_OPERATOR.findall(each)) > MAX_AFFINE_OPERATORS for each in _AFFINE.findall(code)):
        raise CompileError(f"an affine map has more than {MAX_AFFINE_OPERATORS} operators")
    if _VAST_SHAPE.search(code):
        raise CompileError(f"a tensor has more than {MAX_BUFFER_RANK} axes")
    _check_aliases(code)
    _check_names(text)


def check_locations(module: ir.Module) -> None:
    """The bindings abort on a location that is an attribute's value, so find it without them."""
    text = module.operation.get_asm(
        binary=True, large_elements_limit=0, large_resource_limit=0, assume_verified=True
    )
    if b"loc(" in text and _LOCATION.search(_NOT_CODE.sub(b"", text)):
        raise CompileError("the program has an attribute whose value is a location")


def _bracket_depth(code: bytes) -> int:
    brackets = np.frombuffer(code.translate(None, _OTHER_BYTES), np.uint8)
    depths = np.cumsum(np.where(np.isin(brackets, list(_OPENING)), 1, -1))
    # Measured from the lowest point so far, since a `>=` closes what was never opened.
    return int((depths - np.minimum.accumulate(np.minimum(depths, 0))).max(initial=0))


def _check_aliases(code: bytes) -> None:
    counts: dict[bytes, int] = {}
    for name, definition in _DEFINITION.findall(code):
        counts[name] = 1 + sum([counts.get(used, 0) for used in _ALIAS.findall(definition)])
        kind = "type" if name.startswith(b"!") else "attribute"
        if counts[name] > MAX_ALIASES[kind]:
            raise CompileError(
                f"the {kind} {name.decode()} expands to more than {MAX_ALIASES[kind]:,} aliases"
            )


def _check_names(text: bytes) -> None:
    """The bindings abort on a location that is not UTF-8. An attribute's value may be any bytes."""
    if not re.search(rb"\\[89A-Fa-f]", text):
        return
    try:
        for is_value, string in _STRING.findall(text):
            if not is_value:
                _ESCAPE.sub(_byte_of, string).decode()
    except UnicodeDecodeError:
        raise not_utf8() from None


def _byte_of(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if len(escape[1]) == 2 else escape[1]
