"""Name the ops between the marks of torch_xla's `StableHLOCompositeBuilder`, and drop the marks.

    %a = custom_call @xla_mark_tensor(%x) {input of "gate"}
    %b = tanh %a                                                →    %b = tanh %x loc("gate")
    %c = custom_call @xla_mark_tensor(%b) {output of "gate"}

An export turns the marks into a composite. A program that is run as it is traced still has them.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from npu_compiler.errors import unsupported
from npu_compiler.frontend.attributes import call_target_of, value_of
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.inline_calls import composite_location
from npu_compiler.job import Job
from npu_compiler.mlir import ir, main_of


class _Mark(NamedTuple):
    name: str
    instance: str
    is_input: bool


def label_marked(module: ir.Module, job: Job) -> None:
    ops = ops_within(main_of(module))
    marks = {op: _read_mark(op) for op in ops if call_target_of(op) == "xla_mark_tensor"}
    ends: dict[str, tuple[list[ir.Operation], list[ir.Operation]]] = {}
    for op, mark in marks.items():
        inputs, outputs = ends.setdefault(mark.instance, ([], []))
        (inputs if mark.is_input else outputs).append(op)
    # An inner composite ends first. The outer one's name is applied over it, as for a call.
    for inputs, outputs in sorted(ends.values(), key=lambda end: len(_between(*end))):
        if outputs:
            location = composite_location(outputs[0], marks[outputs[0]].name)
            for op in _between(inputs, outputs):
                op.location = ir.Location.callsite(op.location, [location])
    for op in marks:
        replace(op, op.operands)


def _read_mark(op: ir.Operation) -> _Mark:
    try:
        config = json.loads(value_of(op, "backend_config", ""))
        mark = _Mark(str(config["name"]), str(config["id"]), bool(config["is_input"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise unsupported(op, "its backend_config must give a name, an id and is_input") from None
    if len(op.operands) != 1 or [result.type for result in op.results] != [op.operands[0].type]:
        raise unsupported(op, "it must return its one operand")
    return mark


def _between(inputs: list[ir.Operation], outputs: list[ir.Operation]) -> set[ir.Operation]:
    """The ops that lie on a path from a marked input to a marked output."""
    feeding, pending = set(inputs), list(outputs)
    while pending:
        for operand in pending.pop().operands:
            if isinstance(operand, ir.OpResult) and (op := operand.owner.operation) not in feeding:
                feeding.add(op)
                pending.append(op)
    inside: set[ir.Operation] = set()
    pending = list(inputs)
    while pending:
        for use in (use for result in pending.pop().results for use in result.uses):
            if (op := use.owner.operation) in feeding and op not in inside:
                inside.add(op)
                pending.append(op)
    return inside
