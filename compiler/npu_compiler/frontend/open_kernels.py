"""Turn the custom calls that carry an author's kernel into ops, with their functions as regions.

    custom_call @npu.grid(%x) {called_computations = [@f, @g]}   →   "npu.grid"(%x) ({...}, {...})

The passes that follow then treat a kernel's body as they treat a loop's.
"""

from __future__ import annotations

from npu_compiler.frontend.attributes import attribute, call_target_of
from npu_compiler.frontend.blocks import block_of, leaf_types, replace, terminator_of
from npu_compiler.frontend.core import CUSTOM_KERNELS, GRID
from npu_compiler.mlir import ir, stablehlo


def is_kernel_call(op: ir.Operation) -> bool:
    return call_target_of(op) in CUSTOM_KERNELS


def is_in_kernel(op: ir.Operation) -> bool:
    """Whether it lies in the body of one that has been opened."""
    parent = op.parent
    return parent is not None and (parent.name == GRID or is_in_kernel(parent))


def open_kernel(call: ir.Operation, symbols: ir.SymbolTable) -> ir.Operation:
    functions = [symbols[name.value] for name in attribute(call, "called_computations", ())]
    op = ir.Operation.create(
        call_target_of(call),
        [leaf for result in call.results for leaf in leaf_types(result.type)],
        list(call.operands),
        {"config": attribute(call, "backend_config", ir.StringAttr.get(""))},
        regions=len(functions),
        loc=call.location,
        ip=ir.InsertionPoint(call),
    )
    for function, region in zip(functions, op.regions, strict=True):
        copy = function.clone(ip=False)
        block_of(copy).append_to(region)
        copy.erase()
        end = terminator_of(region.blocks[0])
        ir.Operation.create("stablehlo.return", [], list(end.operands), ip=ir.InsertionPoint(end))
        end.erase()
    results = list(op.results)
    if any(isinstance(result.type, ir.TupleType) for result in call.results):
        with ir.InsertionPoint(call), call.location:  # HLO has made one result of several.
            results = [stablehlo.tuple(results)]
    replace(call, results)
    return op
