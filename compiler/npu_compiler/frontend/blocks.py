"""Functions and blocks: their arguments, their results, and moving their bodies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir


def block_of(function: ir.OpView) -> ir.Block:
    return function.regions[0].blocks[0]


def terminator_of(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def arguments_of(function: ir.OpView) -> list[ir.BlockArgument]:
    return list(block_of(function).arguments)


def results_of(function: ir.OpView) -> list[ir.Value]:
    return list(terminator_of(block_of(function)).operands)


def types_of(values: Iterable[ir.Value]) -> list[ir.Type]:
    return [value.type for value in values]


def update_type(function: ir.OpView) -> None:
    """Make the function's type agree with its body."""
    inputs, outputs = types_of(arguments_of(function)), types_of(results_of(function))
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, outputs))


def element_types(tuple_type: ir.TupleType) -> list[ir.Type]:
    return [tuple_type.get_type(index) for index in range(tuple_type.num_types)]


def leaf_types(mlir_type: ir.Type) -> Iterator[ir.Type]:
    """The type itself, or the types within a tuple at any depth."""
    if isinstance(mlir_type, ir.TupleType):
        for element in element_types(mlir_type):
            yield from leaf_types(element)
    else:
        yield mlir_type


def is_dynamic(mlir_type: ir.Type) -> bool:
    leaves = leaf_types(mlir_type)
    return any(isinstance(leaf, ir.ShapedType) and not leaf.has_static_shape for leaf in leaves)


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def ops_within(function: ir.OpView) -> list[ir.Operation]:
    """At any depth. An op comes after those in its regions."""
    ops = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        ops.append(op)
        return ir.WalkResult.ADVANCE

    function.operation.walk(collect)
    return ops


def replace(op: ir.Operation, values: Iterable[ir.Value]) -> None:
    """Erase the op, and use these values in place of its results."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def splice(body: ir.Block, op: ir.Operation) -> list[ir.Operation]:
    """Replace the op with the body's ops, and return those. Operands become arguments."""
    # MLIR checks this for StableHLO's ops, but not for those that XLA's importer makes.
    if len(body.arguments) > len(op.operands):
        raise unsupported(op, "its body takes more arguments than it has operands")
    for parameter, argument in zip(body.arguments, op.operands, strict=False):
        if parameter.type != argument.type:
            raise unsupported(op, "it spans several devices")
        parameter.replace_all_uses_with(argument)
    *ops, terminator = (inner.operation for inner in body)
    for inner in ops:
        inner.move_before(op)
    replace(op, terminator.operands)
    return ops
