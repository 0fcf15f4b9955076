"""HLO from a file, as text or as a protocol buffer, at any stage of XLA's compilation."""

from __future__ import annotations

import re

from npu_compiler import bytecode, hlo
from npu_compiler.errors import CompileError, diagnosing, first_words
from npu_compiler.frontend.blocks import block_of, is_used, ops_within, replace, splice
from npu_compiler.frontend.hlo_devices import MESH_GROUPS, count_devices, listed_groups
from npu_compiler.frontend.layouts import ENTRY_PREFIX
from npu_compiler.isolation import Reader, read_isolated
from npu_compiler.mlir import ir, xla_hlo
from npu_visa.text import decode_text, is_text

# After any comments: the header, which is optional, or else the first computation.
_STARTS_AS_HLO = re.compile(
    rb"(?:\s|//.*|/\*(?s:.*?)\*/)*+(?:HloModule\b|ENTRY\b|(?!(builtin\.)?module\b)%?[\w.-]+\s*[({])"
)
_ELIDED = re.compile(r'constant\([^\n"]*?\{\s*\.\.\.\s*\}')
_COMPLAINT = re.compile(r"was parsing (\d+):\d+: error: (.*)")


def is_hlo_proto(program: bytes) -> bool:
    """Whichever message it is, its first field is number 1, and has a length."""
    return program.startswith(b"\n") and not is_text(decode_text(program[:4096]))


def is_hlo_text(text: bytes) -> bool:
    return bool(_STARTS_AS_HLO.match(text))


def read_hlo(program: bytes) -> ir.Module:
    """From a protocol buffer or from UTF-8, either of which may be damaged."""
    return bytecode.read(read_isolated(Reader("XLA's reader", _convert, _damaged, 2**16), program))


def _damaged(program: bytes, reason: str) -> CompileError:
    return CompileError(f"the HLO is damaged or cut short ({reason})")


def _convert(program: bytes) -> ir.Module:
    source = _unpack(program) if is_hlo_proto(program) else _parse(program.decode())
    brief = _text_of(source, in_full=False)
    if MESH_GROUPS.search(brief):
        source = _parse(MESH_GROUPS.sub(listed_groups, _text_of(source, in_full=True)))
    proto = hlo.with_tiles_noted(source.as_serialized_hlo_module_proto())
    with diagnosing("the HLO is not valid"):
        module = ir.Module.parse(hlo.to_stablehlo(proto, with_aliases=False))
        count_devices(module, brief)
        _make_synchronous(module)
    # The arrays that come from files and go to them are the same in any layout.
    for name in list(module.operation.attributes):
        if name.startswith(ENTRY_PREFIX):
            del module.operation.attributes[name]
    return module


def _unpack(dump: bytes) -> xla_hlo.HloModule:
    proto = hlo.module_in(dump)
    for name in hlo.constants_without_values(proto):
        raise _elided(f"the constant {name}")
    return xla_hlo.HloModule.from_serialized_hlo_module_proto(proto)


def _parse(text: str) -> xla_hlo.HloModule:
    # XLA's parser would make up the values.
    if elided := _ELIDED.search(text):
        line = text.count("\n", 0, elided.start()) + 1
        raise _elided(f"the constant on line {line}")
    try:
        return xla_hlo.hlo_module_from_text(text)
    except RuntimeError as error:
        found = _COMPLAINT.search(str(error))
        reason = f"line {found[1]}: {found[2]}" if found else error
        raise CompileError(f"cannot parse the HLO: {first_words(reason)}") from None


def _text_of(module: xla_hlo.HloModule, in_full: bool) -> str:
    options = xla_hlo.HloPrintOptions()
    options.print_metadata = options.print_backend_config = options.print_large_constants = in_full
    return str(module.to_string(options))


def _elided(what: str) -> CompileError:
    return CompileError(
        f"the values of {what} were left out when the HLO was written; give the .hlo.pb file of "
        "--xla_dump_hlo_as_proto, or dump the text with --xla_dump_large_constants"
    )


def _make_synchronous(module: ir.Module) -> None:
    """A start and its done become the op itself. The backend overlaps work by its own schedule."""
    for done in ops_within(module.operation):
        if not done.name.endswith(".async_done"):
            continue
        chain = [done]
        while _step_of(chain[-1]) in ("async_done", "async_update"):
            chain.append(chain[-1].operands[0].owner)
        if _step_of(start := chain[-1]) != "async_start":  # A loop carries it.
            continue
        types, operands = list(done.results.types), list(start.operands)
        with ir.InsertionPoint(start), start.location:
            callee = {} if start.regions else {"callee": start.attributes["called_computation"]}
            call = ir.Operation.create("func.call", types, operands, callee)
        replace(done, call.results)
        if start.regions:
            splice(block_of(start), call)
        for op in chain[1:]:
            if not is_used(op.result):
                op.erase()


def _step_of(owner: ir.OpView | ir.Block) -> str:
    return "" if isinstance(owner, ir.Block) else str(owner.operation.name).partition(".")[2]
