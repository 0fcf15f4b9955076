"""StableHLO as text."""

from __future__ import annotations

import re

from npu_compiler.check_text import check_locations, check_text
from npu_compiler.errors import CompileError, from_diagnostic, line_of
from npu_compiler.frontend.blocks import ops_within, types_of
from npu_compiler.mlir import ir
from npu_visa.binary import is_binary
from npu_visa.errors import one_line
from npu_visa.text import decode_text, is_text

# In locations, for a program that comes from no file.
NO_FILE = "<input>"

_FORMS = "StableHLO text, bytecode, a portable artifact, a jax.export blob or HLO"
_STARTS_WITH_MODULE = re.compile(rb'(\s|//.*|[#!].*)*+("builtin\.)?module\b')
_OWN_LOCATION = re.compile(rb"(?<![=] )\bloc\(#loc\d*\)")
_OP_NAME = re.compile(rb'^[^"]*?(?<![#!\w.])"?((?:npu|stablehlo|chlo|func)\.[\w.]+)(?![\w.]* =)')


def parse_text(text: bytes, file_name: str) -> ir.Module:
    check_text(text)
    module = _parse(text, file_name)
    check_locations(module)
    return module


def _parse(text: bytes, file_name: str) -> ir.Module:
    try:
        # This form of parsing names the file in locations, but wants a single top-level op.
        if not _STARTS_WITH_MODULE.match(text):
            return ir.Module.parse(text)
        parsed = ir.Operation.parse(text.decode(), source_name=one_line(file_name))
    except ir.MLIRError as error:
        raise _unparsed(text, error) from None
    module = ir.Module.create()
    for name in parsed.attributes:
        module.operation.attributes[name] = parsed.attributes[name]
    for op in list(parsed.regions[0].blocks[0].operations):
        module.body.append(op)
    return module


def _unparsed(text: bytes, error: ir.MLIRError) -> CompileError:
    """Name the line of the text and its op, even where that op has a location of its own."""
    if _OWN_LOCATION.search(text):
        try:
            ir.Module.parse(_OWN_LOCATION.sub(b"", text))
        except ir.MLIRError as unlocated:
            error = unlocated
    lines, number = text.split(b"\n"), line_of(error)
    op = _OP_NAME.search(lines[number - 1]) if 0 < number <= len(lines) else None
    return from_diagnostic(error, "cannot parse the program", op[1].decode() if op else "")


def line_in(text: bytes, file_name: str, op: ir.Operation) -> int:
    """The line of the op in `text` that this one is, or that a pass made it from; or else 0.

    An op that has a location of its own does not know its line, so the text is read without them.
    """

    def traits(op: ir.Operation) -> tuple[object, ...]:
        return op.location, types_of(op.operands), types_of(op.results)

    modules = parse_text(text, file_name), parse_text(_OWN_LOCATION.sub(b"", text), file_name)
    alike = [
        (located.name != op.name, plain.location.start_line)
        for located, plain in zip(*map(ops_within, modules))
        if traits(located) == traits(op) and isinstance(plain.location, ir.FileLineColLoc)
    ]
    return min(alike)[1] if alike else 0


def utf8_text_of(program: bytes) -> bytes:
    if is_binary(program):
        raise CompileError("the program is already an NPU binary")
    if not is_text(text := decode_text(program)):
        raise CompileError(f"the program is not {_FORMS}")
    if not text or text.isspace():
        raise CompileError("the program is empty")
    return text.encode()
