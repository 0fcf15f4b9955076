"""Launches that torch_xla asks for in earnest, and that the device only notes.

An estimate adds a mark to the graph, as its last result. The plugin gives such a program results
that have no memory, and that fail when they are read. So torch_xla builds the very programs that it
would with weights. Each mark is new, so its cache never takes a dry program for a real one.
"""

from __future__ import annotations

import threading

from npu_compiler import bytecode, mlir
from npu_compiler.frontend.blocks import block_of, terminator_of, update_type
from npu_compiler.mlir import ir

MARK = "npu.dry_run"
FAILURE = "this tensor comes from libnpu.estimate, which computes no values"


class _Thread(threading.local):
    # While it is a list, it is given the marked programs. They are compiled on the asking thread.
    programs: list[bytes] | None = None


current = _Thread()


def take(program: bytes | memoryview) -> bool:
    """Whether it is a dry run's. If so, it has been noted."""
    if current.programs is None or MARK.encode() not in bytes(program):
        return False
    current.programs.append(bytes(program))
    return True


def as_launched(program: bytes, name: str, is_marked: bool) -> bytes | None:
    """What a real run would launch, under this name, or None if that is nothing."""
    with mlir.context(len(program)):
        module = bytecode.read(program)
        module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        main = mlir.main_of(module)
        if is_marked:
            _drop_last_result(main)
        return mlir.bytecode_of(module) if len(terminator_of(block_of(main)).operands) else None


def _drop_last_result(main: ir.OpView) -> None:
    end = terminator_of(block_of(main)).operation
    *results, mark = end.operands
    ir.Operation.create(end.name, [], results, loc=end.location, ip=ir.InsertionPoint(end))
    end.erase()
    while isinstance(mark, ir.OpResult) and not list(mark.uses):
        op = mark.owner.operation
        mark = next(iter(op.operands), None)
        op.erase()
    if "res_attrs" in main.attributes:
        main.attributes["res_attrs"] = ir.ArrayAttr.get(list(main.attributes["res_attrs"])[:-1])
    update_type(main)
