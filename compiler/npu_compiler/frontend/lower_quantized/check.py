"""Refuse quantized ops that have no meaning, though StableHLO's verifier lets them through."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from npu_compiler.errors import unsupported
from npu_compiler.frontend.attributes import call_target_of, value_of
from npu_compiler.frontend.blocks import element_types, leaf_types, terminator_of, types_of
from npu_compiler.frontend.lower_quantized.ops import PROMOTING, passes_on
from npu_compiler.frontend.lower_quantized.quantization import quantization_of
from npu_compiler.mlir import ir

# The custom calls that do not read what they are given.
_ANNOTATIONS = """Sharding SPMDFullToShardShape SPMDShardToFullShape LayoutConstraint MoveToDevice
    MoveToHost annotate_device_placement dce_sink xla.sdy.FuncResultSharding""".split()  # noqa: SIM905


def check(op: ir.Operation) -> None:
    """The op has a quantized operand or result."""
    if call_target_of(op) not in (None, *_ANNOTATIONS):
        raise unsupported(op, "it is not defined on quantized types")
    if len(op.regions) and not (passes_on(op) or op.name in PROMOTING):
        raise unsupported(op, "it is not defined on quantized types")
    for types in _handed_on(op):
        if len({tuple(map(quantization_of, leaf_types(each))) for each in types}) > 1:
            raise unsupported(op, "it hands on a tensor whose scale or zero point then changes")


def _handed_on(op: ir.Operation) -> Iterator[Sequence[ir.Type]]:
    """Groups of types that the same integers have in turn. The verifier ignores their scales."""
    operands, results = types_of(op.operands), types_of(op.results)
    blocks = [region.blocks[0] for region in op.regions]
    taken = [types_of(block.arguments) for block in blocks]
    given = [types_of(terminator_of(block).operands) for block in blocks]
    lists = []
    match op.name.removeprefix("stablehlo."):
        case "while":
            lists = [operands, results, *taken, given[1]]
        case "if" | "case":
            lists = [results, *given]
        case "optimization_barrier" | "custom_call":
            lists = [operands, results]
        case "sort":
            lists = [operands, results, taken[0][::2], taken[0][1::2]]
        case "map":
            yield from zip(operands, taken[0])
            lists = [results, *given]
        case "tuple":
            lists = [operands, element_types(results[0])]
        case "get_tuple_element":
            lists = [results, [operands[0].get_type(value_of(op, "index"))]]
        case name if op.name in PROMOTING:
            if name == "select_and_scatter":
                yield [operands[0], *taken[0]]
            count = len(given[-1])
            lists = [results, given[-1], taken[-1][:count], taken[-1][count:]]
    yield from zip(*lists)
