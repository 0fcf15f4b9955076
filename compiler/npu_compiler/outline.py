"""The program that a device shows to its framework.

A framework turns it into HLO, several times over, to read its shardings and layouts or to print it.
So layouts are spelled as HLO's, authors' kernels are sealed, and large constants are left out.

    %w = constant dense<...> : 4096x4096xf32    →    %w = custom_call @npu.constant()
"""

from __future__ import annotations

import math

from npu_compiler import mlir
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.core import GRID
from npu_compiler.frontend.layouts import MODE, state_entry_layouts
from npu_compiler.frontend.seal_kernels import seal_kernels
from npu_compiler.mlir import ir

_MAX_ELEMENTS = 2**16
# Reading a smaller program again would cost more than its constants do.
_MAX_BYTES = 2**22


def needs_outline(program: bytes | memoryview) -> bool:
    """Otherwise the program can be shown as it is."""
    return len(program) > _MAX_BYTES or any(
        name.encode() in bytes(program) for name in (GRID, MODE, "uniform_quantize")
    )


def outline_of(module: ir.Module) -> bytes:
    copy = module.operation.clone(ip=False)
    for op in ops_within(copy):
        if op.name == "stablehlo.constant" and math.prod(op.result.type.shape) > _MAX_ELEMENTS:
            with ir.InsertionPoint(op), op.location:
                name = ir.StringAttr.get("npu.constant")
                call = b.create("custom_call", [], [op.result.type], call_target_name=name)
            replace(op, call.results)
    seal_kernels(copy)
    state_entry_layouts(copy)
    return mlir.bytecode_of(copy)
