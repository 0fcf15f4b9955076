"""What StableHLO must meet once someone has edited it, beyond what MLIR verifies."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from npu_compiler.errors import OpError, require
from npu_compiler.frontend.attributes import attribute
from npu_compiler.frontend.blocks import arguments_of, leaf_types, ops_within, results_of, types_of
from npu_compiler.frontend.check_limits import check_limits
from npu_compiler.frontend.core import ACROSS_CHIPS, FOLDS
from npu_compiler.frontend.load import DUMP_AFTER, name_entry
from npu_compiler.job import Job
from npu_compiler.mlir import dtype_of, ir, main_of
from npu_visa.dtypes import DType, Kind
from npu_visa.program import Buffer


def check_dump(module: ir.Module, job: Job, done: Collection[str]) -> None:
    """`done` names the passes that it has been through."""
    for op in module.body.operations:
        if op.operation.name == "npu.program":
            raise OpError(op.operation, f"{DUMP_AFTER} must name `structure` or a later pass")
    name_entry(module)
    check_limits(module)
    main = main_of(module)
    for function in module.body.operations:
        _check_order(function.operation, set())
    for inner in ops_within(main):
        if inner.name in ACROSS_CHIPS:
            _check_across_chips(inner, job.target.chips)
    if "read_signature" in done:
        signature = job.signature
        _check_side(main.operation, "argument", arguments_of(main), signature.arguments)
        _check_side(main.operation, "result", results_of(main), signature.results)


def _check_order(owner: ir.Operation, defined: set[ir.Value]) -> None:
    """In the region of an op that it does not know, MLIR lets ops stand in any order."""
    for block in (block for region in owner.regions for block in region):
        defined.update(block.arguments)
        ops = [view.operation for view in block]
        for op in ops:
            if not defined.issuperset(op.operands):
                raise OpError(op, "it uses a value that is not defined ahead of it")
            _check_order(op, defined)
            defined.update(op.results)
        if owner.name.startswith("npu.") and not (ops and ops[-1].name == "stablehlo.return"):
            raise OpError(owner, "each of its regions must end with stablehlo.return")


def _check_across_chips(op: ir.Operation, chips: int) -> None:
    """These ops are our own, so MLIR does not verify them."""
    types = types_of([*op.operands, *op.results])
    are_tensors = all(isinstance(each, ir.RankedTensorType) for each in types)
    count = 0 if op.name == "npu.chip_id" else 1
    is_formed = are_tensors and len(op.operands) == count and len(op.results) == 1
    require(is_formed, op, f"it takes {count} tensors, and gives one")
    if op.name == "npu.chip_id":
        require(str(types[0]) == "tensor<ui32>", op, "its result must be a tensor<ui32>")
        return
    given, result = (each.shape for each in types)
    if op.name == "npu.permute":
        _check_pairs(op, chips)
        fits = given == result
    else:
        size = _group_size(op, chips)
        fits = {
            "npu.all_gather": result == [size, *given],
            "npu.reduce_scatter": given == [size, *result],
            "npu.all_to_all": given == result and given[:1] == [size],
        }.get(op.name, given == result)
    fits = fits and types[0].element_type == types[1].element_type
    require(fits, op, f"it cannot give a {types[1]} for a {types[0]}")
    if op.name in ("npu.all_gather", "npu.reduce_scatter"):
        axes = range(max(len(given), len(result)))
        require(_plain(op, "axis") in axes, op, f"its axis must be from 0 to {axes[-1]}")
    if op.name in ("npu.all_reduce", "npu.reduce_scatter"):
        folds = sorted(name.removeprefix("stablehlo.") for name in FOLDS)
        require(_plain(op, "fold") in folds, op, f"its fold must be one of {', '.join(folds)}")


def _check_pairs(op: ir.Operation, chips: int) -> None:
    sides = _chips(op, "origins"), _chips(op, "destinations")
    are_chips = all(
        len(set(side) & set(range(chips))) == len(sides[0]) == len(side) > 0 for side in sides
    )
    require(are_chips, op, f"its origins and destinations must pair up distinct chips of {chips}")


def _group_size(op: ir.Operation, chips: int) -> int:
    is_each_once = sorted(_chips(op, "groups")) == list(range(chips))
    require(is_each_once, op, f"its groups must hold each of {chips} chips once")
    size = _plain(op, "group_size")
    if not (isinstance(size, int) and size > 1 and chips % size == 0):
        raise OpError(op, f"its group_size must be above 1, and divide {chips}")
    return size


def _chips(op: ir.Operation, name: str) -> list[int]:
    numbers = attribute(op, name)
    return list(numbers) if isinstance(numbers, ir.DenseI64ArrayAttr) else []


def _plain(op: ir.Operation, name: str) -> object:
    found = attribute(op, name)
    return found.value if isinstance(found, ir.IntegerAttr | ir.StringAttr) else None


def _check_side(
    main: ir.Operation, side: str, values: list[ir.Value], buffers: Sequence[Buffer]
) -> None:
    leaves = [leaf for value in values for leaf in leaf_types(value.type)]
    if len(leaves) != len(buffers):
        raise OpError(main, f"it has {len(leaves)} {side}s, and the job's signature {len(buffers)}")
    for number, (leaf, buffer) in enumerate(zip(leaves, buffers)):
        shape = leaf.shape if isinstance(leaf, ir.ShapedType) else (0,)
        if _contents(dtype_of(leaf), shape) != _contents(buffer.dtype, buffer.shape):
            declared = f"{buffer.dtype}{list(buffer.shape)}"
            raise OpError(main, f"{side} {number} is {leaf}, and {declared} in the job's signature")


def _contents(dtype: DType, shape: Sequence[int]) -> tuple[str, int]:
    """What stays the same when axes are laid out anew, and complex numbers taken apart."""
    if dtype.kind is Kind.COMPLEX:
        return f"f{dtype.bits // 2}", 2 * math.prod(shape)
    return str(dtype), math.prod(shape)
