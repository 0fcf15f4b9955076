"""Hide placements from XLA's CPU compiler, which drops them before it partitions.

    custom_call @MoveToHost(%x)    ↔    optimization_barrier %x {npu_placement = "pinned_host"}

A barrier passes shardings on both ways, as a placement should, and keeps its frontend attributes.
"""

from __future__ import annotations

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import FRONTEND_ATTRIBUTES, attribute
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.memory_kinds import (
    PLACEMENT,
    PLACEMENT_CALL,
    MemoryKinds,
    placement_of,
    text_in,
)
from npu_compiler.mlir import ir

_SEAL, _HOST = "npu_placement", "pinned_host"


def seal_placements(module: ir.Module, kinds: MemoryKinds) -> bool:
    """Whether it had to. With nothing on the host, a move to the device does nothing."""
    calls = (op for op in ops_within(module.operation) if op.name == "stablehlo.custom_call")
    moves = [(call, placement_of(call)) for call in calls if len(call.operands) == 1]
    if _HOST not in [*kinds[0].values(), *(kind for _, kind in moves)]:
        return False
    for call, kind in moves:
        if kind in (_HOST, "device"):
            _respell(call, "optimization_barrier", _SEAL, kind)
    return True


def unseal_placements(module: ir.Module) -> None:
    target = ir.StringAttr.get(PLACEMENT_CALL)
    for op in ops_within(module.operation):
        is_barrier = op.name == "stablehlo.optimization_barrier" and len(op.operands) == 1
        if is_barrier and (kind := text_in(attribute(op, FRONTEND_ATTRIBUTES), _SEAL)):
            _respell(op, "custom_call", PLACEMENT, kind, call_target_name=target)


def _respell(op: ir.Operation, name: str, key: str, kind: str, **attributes: object) -> None:
    attributes[FRONTEND_ATTRIBUTES] = ir.DictAttr.get({key: ir.StringAttr.get(kind)})
    x = op.operands[0]
    with ir.InsertionPoint(op), op.location:
        replace(op, b.create(name, [b.Tensor.of(x)], [x.type], **attributes).results)
