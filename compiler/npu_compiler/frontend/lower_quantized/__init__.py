"""A quantized tensor becomes its stored integers, and ops on it become plain arithmetic.

    %y = abs %x : tensor<4x!quant.uniform<i8:f32, 0.5:3>>    →    %0 = (convert %x - 3) * 0.5
                                                                  %1 = abs %0 : tensor<4xf32>
                                                                  %y = convert round(%1 / 0.5 + 3)

This runs as a program is loaded, since XLA's shape refinement and partitioner take no such types.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from npu_compiler.errors import diagnosing, unsupported
from npu_compiler.frontend.blocks import is_dynamic, ops_within, types_of
from npu_compiler.frontend.lower_quantized.check import check
from npu_compiler.frontend.lower_quantized.contraction import CONTRACTIONS
from npu_compiler.frontend.lower_quantized.ops import Lowering, OpQuantization
from npu_compiler.frontend.lower_quantized.quantization import (
    holds_quantized,
    quantization_of,
    storage_type,
)
from npu_compiler.mlir import UnknownTypeError, ir, run_pipeline

_REFINE_SHAPES = "stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism)"


def lower_quantized(module: ir.Module, types: set[ir.Type]) -> None:
    """`types` are those of the program's values. The shapes of its arguments must be settled."""
    if not any(map(holds_quantized, types)):
        return
    if any(map(is_dynamic, types)):
        with diagnosing("cannot refine the shapes"):
            run_pipeline(_REFINE_SHAPES, module)
    lowering = Lowering()
    for op, op_quantization in _erase_quantized_types(ops_within(module)):
        lowering.lower(op, op_quantization)


def _defined_by(op: ir.Operation) -> Iterator[ir.Value]:
    yield from op.results
    for region in op.regions:
        for block in region:
            yield from block.arguments


def _erase_quantized_types(ops: list[ir.Operation]) -> list[tuple[ir.Operation, OpQuantization]]:
    """Give every value its storage type. Return the ops to lower, with what their types said."""
    # A type with a scale for each channel is long, and is met many times.
    stored, quantization = functools.cache(storage_type), functools.cache(quantization_of)
    pending, retyped = [], []
    for op in ops:
        operands, results = types_of(op.operands), types_of(op.results)
        try:
            retyped += [(x, stored(x.type)) for x in _defined_by(op) if stored(x.type) != x.type]
            is_quantized = any(stored(each) != each for each in (*operands, *results))
        except UnknownTypeError as error:
            raise unsupported(op, str(error)) from None
        if is_quantized:
            if any(map(is_dynamic, (*operands, *results))):
                raise unsupported(op, "dynamic shapes are not supported")
            check(op)
        if is_quantized or op.name in CONTRACTIONS:
            said = ([quantization(each) for each in types] for types in (operands, results))
            pending.append((op, OpQuantization(*said)))
    for value, mlir_type in retyped:
        value.set_type(mlir_type)
    for function in (op for op in ops if op.name == "func.func"):
        old = function.attributes["function_type"].value
        new = ir.FunctionType.get([*map(stored, old.inputs)], [*map(stored, old.results)])
        function.attributes["function_type"] = ir.TypeAttr.get(new)
    return pending
