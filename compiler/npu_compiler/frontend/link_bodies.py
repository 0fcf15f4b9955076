"""Turn the custom calls and composites that have been given a body into calls of it.

    %y = custom_call @scale(%x) {by = 2.0}    →    %y = call @npu.body.0.main(%x)

This is part of loading, so the partitioner and every dump see the body as ordinary ops. A Pallas
kernel that is called from torch_xla carries its own body, in a `tpu_custom_call`.
"""

from __future__ import annotations

import base64
import binascii
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npu_compiler.annotations import drop_annotations
from npu_compiler.bodies import ArrayType, Body, BodyError
from npu_compiler.constants import constant_array
from npu_compiler.errors import CompileError, unsupported
from npu_compiler.frontend.attributes import (
    FRONTEND_ATTRIBUTES,
    attribute,
    config_of,
    entries_of,
    value_of,
)
from npu_compiler.frontend.blocks import (
    arguments_of,
    replace,
    results_of,
    types_of,
)
from npu_compiler.frontend.check_limits import called_by, check_limits
from npu_compiler.frontend.inline_calls import composite_location
from npu_compiler.frontend.rules.table import results_like
from npu_compiler.frontend.seal_kernels import renamed_symbols
from npu_compiler.mlir import dtype_of, ir, main_of, run_pipeline, stablehlo

CARRIER = "tpu_custom_call"
_CARRIED = b"npu.body:"
# The attribute that names what is called.
_NAME = {"stablehlo.custom_call": "call_target_name", "stablehlo.composite": "name"}
_KEPT = ("mhlo.sharding", "sdy.sharding", FRONTEND_ATTRIBUTES)

# Loads a body's bytecode, with these bodies for the calls that it makes in its turn. The flag says
# that the program carried it, so that it is as likely to be damaged.
Loader = Callable[[bytes, Mapping[str, Body], bool], ir.Module]


def payload_of(program: bytes) -> str:
    """The `backend_config` with which a `tpu_custom_call` runs this StableHLO."""
    return (_CARRIED + base64.b64encode(program)).decode()


def link_bodies(module: ir.Module, bodies: Mapping[str, Body], load: Loader) -> None:
    symbols, numbers = ir.SymbolTable(module.operation), itertools.count()
    libraries: dict[object, ir.Module] = {}
    calls = _calls_with_bodies(symbols, bodies)
    for call in calls:
        key = (*types_of(call.operands), None, *call.results.types, *_settings_of(call))
        if key not in libraries:
            libraries[key] = _library_of(call, bodies, load)
        prefixes = (f"npu.body.{number}." for number in numbers)
        prefix = next(each for each in prefixes if f"{each}main" not in symbols)
        # Each call has a copy, as one may be within `shard_map` and another not.
        copy = libraries[key].operation.clone(ip=False)
        for symbol in renamed_symbols(copy.regions[0].blocks[0], prefix):
            if symbol.operation.name == "func.func":
                symbol.attributes["sym_visibility"] = ir.StringAttr.get("private")
            symbol.clone(ip=ir.InsertionPoint(module.body))
        copy.erase()
        _call_instead(call, f"{prefix}main")
    if calls:
        main_of(module).attributes["sym_visibility"] = ir.StringAttr.get("public")
        run_pipeline("symbol-dce", module)
        check_limits(module)


def _name_of(call: ir.Operation) -> str:
    return str(value_of(call, _NAME[call.name]))


def _settings_of(call: ir.Operation) -> list[ir.Attribute | None]:
    names = (_NAME[call.name], "backend_config", "mhlo.backend_config", "composite_attributes")
    return [attribute(call, name) for name in names]


def _opaque_config(call: ir.Operation) -> bytes:
    config = attribute(call, "backend_config")
    return config.value_bytes if isinstance(config, ir.StringAttr) else b""


def _carries_its_body(call: ir.Operation) -> bool:
    return _name_of(call) == CARRIER and _opaque_config(call).startswith(_CARRIED)


def _calls_with_bodies(symbols: ir.SymbolTable, bodies: Mapping[str, Body]) -> list[ir.Operation]:
    """Those in a decomposition that is itself replaced are left out."""
    calls: list[ir.Operation] = []
    functions = ["main"]

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in _NAME and (_name_of(op) in bodies or _carries_its_body(op)):
            calls.append(op)
        else:
            functions.extend(name for name in called_by(op) if name not in functions)
        return ir.WalkResult.ADVANCE

    for name in functions:
        symbols[name].operation.walk(visit)
    return calls


def _library_of(call: ir.Operation, bodies: Mapping[str, Body], load: Loader) -> ir.Module:
    name = _name_of(call)
    if _carries_its_body(call):
        what = "its Pallas function"
        try:
            program = base64.b64decode(_opaque_config(call).removeprefix(_CARRIED), validate=True)
        except binascii.Error:
            raise unsupported(call, "its kernel is damaged") from None
    else:
        what = f"the body of {name}"
        program = _run(call, bodies[name], what)
    # Within its own body, a composite keeps its decomposition.
    others = {other: body for other, body in bodies.items() if other != name}
    library = load(program, others, _carries_its_body(call))
    main = main_of(library)
    for verb, found, wanted in (
        ("takes", types_of(arguments_of(main)), types_of(call.operands)),
        ("returns", types_of(results_of(main)), results_like(call)),
    ):
        if found != wanted:
            raise unsupported(call, f"{what} {verb} ({', '.join(map(str, found))})")
    drop_annotations(main)
    return library


def _run(call: ir.Operation, body: Body, what: str) -> bytes:
    operands = _array_types(call, types_of(call.operands))
    results = _array_types(call, results_like(call))
    attributes = _attributes_of(call)
    try:
        return body(operands, results, attributes)
    except BodyError as error:
        raise CompileError(str(unsupported(call, f"{what} raised {error}"))) from error.__cause__


def _array_types(call: ir.Operation, types: Sequence[ir.Type]) -> list[ArrayType]:
    if not all(isinstance(each, ir.RankedTensorType) and each.has_static_shape for each in types):
        raise unsupported(call, f"the body of {_name_of(call)} takes and gives only static arrays")
    return [ArrayType(tuple(each.shape), dtype_of(each).numpy) for each in types]


def _attributes_of(call: ir.Operation) -> dict[str, Any]:
    if call.name == "stablehlo.composite":
        named = entries_of(attribute(call, "composite_attributes", ()))
    else:
        named = config_of(call)
        if not named and _opaque_config(call):
            named = {"backend_config": call.attributes["backend_config"]}
    return {name: _python_value(call, value) for name, value in named.items()}


def _python_value(call: ir.Operation, value: ir.Attribute) -> Any:
    if isinstance(value, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        return value.value
    if isinstance(value, ir.StringAttr):
        try:
            return value.value_bytes.decode()
        except UnicodeDecodeError:
            return value.value_bytes
    if isinstance(value, ir.UnitAttr):
        return True
    if isinstance(value, ir.TypeAttr):
        return dtype_of(value.value).numpy
    if isinstance(value, ir.ArrayAttr):
        return tuple(_python_value(call, each) for each in value)
    if isinstance(value, ir.DictAttr):
        return {entry.name: _python_value(call, entry.attr) for entry in value}
    if isinstance(value, ir.DenseElementsAttr):
        holder = ir.Operation.create(
            "stablehlo.constant", [value.type], [], {"value": value}, ip=False
        )
        return np.array(constant_array(holder))
    if type(value) in _DENSE_ARRAYS:
        return np.array(list(value), _DENSE_ARRAYS[type(value)])
    raise unsupported(call, f"its attribute {value} has no counterpart in Python")


_DENSE_ARRAYS = {
    ir.DenseBoolArrayAttr: np.bool_,
    ir.DenseI8ArrayAttr: np.int8,
    ir.DenseI16ArrayAttr: np.int16,
    ir.DenseI32ArrayAttr: np.int32,
    ir.DenseI64ArrayAttr: np.int64,
    ir.DenseF32ArrayAttr: np.float32,
    ir.DenseF64ArrayAttr: np.float64,
}


def _call_instead(call: ir.Operation, function: str) -> None:
    attributes = {name: call.attributes[name] for name in _KEPT if name in call.attributes}
    attributes["callee"] = ir.FlatSymbolRefAttr.get(function)
    location = (
        call.location if _carries_its_body(call) else composite_location(call, _name_of(call))
    )
    with ir.InsertionPoint(call), location:
        types = results_like(call)
        results = ir.Operation.create("func.call", types, list(call.operands), attributes).results
        replace(call, results if types == types_of(call.results) else [stablehlo.tuple(results)])
