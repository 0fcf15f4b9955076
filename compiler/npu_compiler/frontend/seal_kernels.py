"""Hide authors' kernels from XLA, whose custom calls may call one function at most.

    custom_call @npu.grid(%x) {called_computations = [@f, @g]}   ↔   custom_call @npu.sealed(%x)

A sealed call holds its functions as text, so the partitioner passes it through untouched.
"""

from __future__ import annotations

import json

from npu_compiler.errors import unsupported
from npu_compiler.frontend.attributes import call_target_of, value_of
from npu_compiler.frontend.blocks import ops_within
from npu_compiler.frontend.check_limits import called_by
from npu_compiler.frontend.core import GRID
from npu_compiler.frontend.parse_text import parse_text
from npu_compiler.mlir import ir, run_pipeline

_SEALED = "npu.sealed"


def seal_kernels(module: ir.Module) -> None:
    symbols = ir.SymbolTable(module.operation)
    # A kernel within a kernel goes into the outer one's text as it is.
    sealed = [(call, _sealed_config(call, symbols)) for call in _calls_of(GRID, module)]
    for call, config in sealed:
        _retarget(call, _SEALED, config, [])
    if sealed:
        run_pipeline("symbol-dce", module)


def unseal_kernels(module: ir.Module) -> None:
    for number, call in enumerate(_calls_of(_SEALED, module)):
        match _json_or_none(value_of(call, "backend_config", "")):
            case [str(config), [*names], str(text)]:
                library = parse_text(text.encode(), _SEALED)
            case _:
                raise unsupported(call, "its kernel is damaged")
        prefix = f"{_SEALED}.{number}."
        for function in renamed_symbols(library.body, prefix):
            function.clone(ip=ir.InsertionPoint(module.body))
        _retarget(call, GRID, config, [f"{prefix}{name}" for name in names])


def _calls_of(target: str, module: ir.Module) -> list[ir.Operation]:
    return [op for op in ops_within(module.operation) if call_target_of(op) == target]


def _sealed_config(call: ir.Operation, symbols: ir.SymbolTable) -> str:
    texts: dict[str, str] = {}
    pending = called_by(call)
    while pending:
        if (name := pending.pop()) not in texts:
            function = symbols[name].operation
            texts[name] = function.get_asm(enable_debug_info=True, use_local_scope=True)
            pending += (callee for op in ops_within(function) for callee in called_by(op))
    config = value_of(call, "backend_config", "")
    return json.dumps([config, called_by(call), "\n".join(texts.values())])


def _json_or_none(text: str) -> object:
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def renamed_symbols(library: ir.Block, prefix: str) -> list[ir.OpView]:
    """A module's functions and meshes, under names that let them join another's."""
    symbols = [op for op in library if "sym_name" in op.attributes]
    for symbol in symbols:
        name = symbol.attributes["sym_name"].value
        ir.SymbolTable.set_symbol_name(symbol, prefix + name)
        for user in symbols:
            ir.SymbolTable.replace_all_symbol_uses(name, prefix + name, user)
    return symbols


def _retarget(call: ir.Operation, target: str, config: str, functions: list[str]) -> None:
    call.attributes["call_target_name"] = ir.StringAttr.get(target)
    call.attributes["backend_config"] = ir.StringAttr.get(config)
    symbols = [ir.FlatSymbolRefAttr.get(name) for name in functions]
    call.attributes["called_computations"] = ir.ArrayAttr.get(symbols)
