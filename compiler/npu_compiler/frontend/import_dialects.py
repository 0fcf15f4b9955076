"""Turn what StableHLO files hold of other dialects into StableHLO, and name those that are not."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from npu_compiler.errors import CompileError, diagnosing, unsupported
from npu_compiler.frontend.attributes import (
    FRONTEND_ATTRIBUTES,
    attribute,
    call_target_of,
)
from npu_compiler.frontend.blocks import ops_within, replace, update_type
from npu_compiler.frontend.import_constants import import_constants, needs_import
from npu_compiler.frontend.shardings import add_mesh
from npu_compiler.mlir import ir, run_pipeline

# With static shapes, what exporters compute in these dialects folds to constants.
_SHAPE_DIALECTS = ("arith.", "shape.", "tensor.")
# torch_xla cannot write this op, so there it is a custom call of the same name.
_RAGGED_DOT = "chlo.ragged_dot"
_FROM_TENSORFLOW = (
    "save the StableHLO of `tf.function(f, jit_compile=True).experimental_get_compiler_ir(...)`"
)
_EARLIER = "it is lower than StableHLO, so give the StableHLO that it was made from"
_STATEFUL = "globals can only be read, so pass state as arguments and results"
_WAYS_IN = {
    "torch": 'have torch-mlir write StableHLO, with output_type="stablehlo"',
    "onnx": "convert it with `onnx-mlir-opt --convert-onnx-to-stablehlo`",
    **dict.fromkeys(["tf", "tf_executor", "tf_saved_model", "tfl"], _FROM_TENSORFLOW),
    **dict.fromkeys(["tosa", "linalg", "affine", "llvm", "flow", "stream", "hal"], _EARLIER),
    **dict.fromkeys(["util", "ml_program"], _STATEFUL),
}
_MISSING_DIALECT = re.compile(r"[Dd]ialect [`'](\w+)' (?:not found|does not implement|is unknown)")


@contextlib.contextmanager
def naming_other_dialects() -> Iterator[None]:
    """A reader fails on a dialect that jaxlib lacks, though the file is sound."""
    try:
        yield
    except CompileError as error:
        if not (found := _MISSING_DIALECT.search(str(error))) or found[1] not in _WAYS_IN:
            raise
        op = re.search(r"custom op '([\w.]+)'", str(error))
        what = f"{op[1]}, which" if op else "ops that"
        raise CompileError(
            f"the program holds {what} {'is' if op else 'are'} {why_foreign(found[1])}"
        ) from None


def why_foreign(dialect: str) -> str | None:
    way_in = _WAYS_IN.get(dialect)
    return way_in and f"of MLIR's {dialect} dialect and not StableHLO; {way_in}"


def import_dialects(module: ir.Module) -> None:
    ops = ops_within(module.operation)
    names = {op.name for op in ops}
    passes = []
    if any(map(_has_twin_in_stablehlo, names)):
        passes.append("hlo-legalize-to-stablehlo{allow-xla-features=true}")
    if any(name.startswith(_SHAPE_DIALECTS) for name in names):
        passes.append("canonicalize")
    if passes:
        with diagnosing("cannot convert the program to StableHLO"):
            run_pipeline(",".join(passes), module)
        ops = ops_within(module.operation)
    constants = list(filter(needs_import, ops))
    calls = [op for op in ops if op.name == "stablehlo.custom_call"]
    ragged = [op for op in calls if call_target_of(op) == _RAGGED_DOT]
    if any(map(_makes_buffer, calls)):
        _buffers_to_tensors(ops)
    for op in ragged:
        _to_ragged_dot(op)
    import_constants(module, constants)
    _restore_meshes(module)


def _has_twin_in_stablehlo(name: str) -> bool:
    """A fusion, which has none, ends in an `mhlo.return`."""
    if not name.startswith("mhlo.") or name == "mhlo.return":
        return False
    return bool(ir.Context.current.is_registered_operation(f"stable{name[1:]}"))


def _makes_buffer(op: ir.Operation) -> bool:
    return any(isinstance(result.type, ir.MemRefType) for result in op.results)


def _buffers_to_tensors(ops: list[ir.Operation]) -> None:
    """A pinned buffer is only ever updated by making another, so it is a value like any other."""
    for op in ops:
        blocks = [block for region in op.regions for block in region]
        for value in (*op.results, *(each for block in blocks for each in block.arguments)):
            if isinstance(buffer := value.type, ir.MemRefType):
                value.set_type(ir.RankedTensorType.get(buffer.shape, buffer.element_type))
        if op.name == "func.func" and blocks:
            update_type(op)
    for op in ops:
        target = call_target_of(op)
        if target in ("Pin", "Unpin"):
            replace(op, op.operands)
        elif target == "CreateBuffer":  # MLIR insists that this one gives a buffer.
            op.attributes["call_target_name"] = ir.StringAttr.get("AllocateBuffer")


def _to_ragged_dot(call: ir.Operation) -> None:
    """[m, k] by [g, k, n] has its groups along m, and [m, k] by [k, n] along k."""
    ranks = [getattr(x.type, "rank", None) for x in (*call.operands, *call.results)]
    if ranks == [2, 3, 1, 2]:
        rest = "rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], "
        rest += "rhs_group_dimensions = [0]"
    elif ranks == [2, 2, 1, 3]:
        rest = "rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]"
    else:
        raise unsupported(call, "it takes [m, k], then [g, k, n] or [k, n], then the sizes [g]")
    numbers = ir.Attribute.parse(f"#chlo.ragged_dot<lhs_contracting_dimensions = [1], {rest}>")
    op = ir.Operation.create(
        _RAGGED_DOT,
        [call.result.type],
        list(call.operands),
        {"ragged_dot_dimension_numbers": numbers},
        loc=call.location,
        ip=ir.InsertionPoint(call),
    )
    replace(call, op.results)
    with diagnosing("the ragged product is invalid"):
        op.verify()


def _restore_meshes(module: ir.Module) -> None:
    """On the way through HLO, Shardy's meshes become a string. The partitioner looks for ops."""
    hidden = attribute(module.operation, FRONTEND_ATTRIBUTES, {})
    if "xla.sdy.meshes" not in hidden:
        return
    try:
        meshes = list(ir.DictAttr(ir.Attribute.parse(hidden["xla.sdy.meshes"].value)))
    except (ir.MLIRError, AttributeError, TypeError, ValueError):
        raise CompileError("the program's xla.sdy.meshes is not a dictionary of meshes") from None
    for entry in meshes:
        if entry.name not in ir.SymbolTable(module.operation):
            add_mesh(module, entry.name, entry.attr)
