"""Constants as other tools write them beside StableHLO, which all become `stablehlo.constant`.

util.global @w = dense_resource<blob> : T
%w = util.global.load @w : T                →    %w = stablehlo.constant dense<...> : T
%c = arith.constant dense<2.0> : T               %c = stablehlo.constant dense<2.0> : T
"""

from __future__ import annotations

import json
import math
import re

import numpy as np

from npu_compiler.constants import MAX_IMPLIED_BYTES, constant_array
from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.frontend.blocks import is_used, replace
from npu_compiler.frontend.generic_globals import ANGLED
from npu_compiler.mlir import dtype_of, ir, stablehlo
from npu_visa.dtypes import I64

_Globals = dict[str, ir.Operation]

_LITERALS = ("stablehlo.constant", "arith.constant", "tf.Const", "tosa.const", "shape.const_shape")
_GLOBALS = ("util.global", "ml_program.global")
_LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
_ADDRESS, _LOAD_INDIRECT = "util.global.address", "util.global.load.indirect"
_CONSTANTS = frozenset([*_LITERALS, *_LOADS, _LOAD_INDIRECT])
_VALUE_NAMES = ("value", "values", "initial_value", "shape")

_ELEMENTS = re.compile(
    rf"(dense|dense_resource|sparse|#util\.byte_pattern)<([^>]*)> : (tensor{ANGLED})"
)
# A blob's first four bytes give its alignment.
_BLOB = re.compile(r'dialect_resources: \{\s*builtin: \{\s*.*: "0x[0-9A-F]{8}([0-9A-F]*)"')


def needs_import(op: ir.Operation) -> bool:
    """A scalar that no tensor was folded from stays, to be refused if it is reached."""
    if (name := op.name) not in _CONSTANTS:
        return False
    if len(op.results) != 1 or not isinstance(op.result.type, ir.RankedTensorType):
        return False
    if name != "stablehlo.constant":
        return True
    try:
        return not isinstance(op.attributes["value"], ir.DenseElementsAttr)
    except TypeError:  # The bindings refuse to hand over a dense attribute of complex numbers.
        return False


def import_constants(module: ir.Module, ops: list[ir.Operation]) -> None:
    # Newer MLIR leaves the ops of dialects that it lacks out of its symbol tables.
    held = [view.operation for view in module.body if view.operation.name in _GLOBALS]
    by_name = {value_of(each, "sym_name"): each for each in held}
    for op in ops:
        _import(op, by_name)
    for each in held:
        each.erase()


def _import(op: ir.Operation, by_name: _Globals) -> None:
    pointer = op.operands[0].owner if op.name == _LOAD_INDIRECT and op.operands else None
    holder = op if op.name in _LITERALS else _global_of(op, pointer or op, by_name)
    with ir.InsertionPoint(op), op.location:
        constant = _constant(op, holder)
    replace(op, [constant])
    if pointer and not is_used(pointer.result):
        pointer.erase()


def _global_of(op: ir.Operation, reference: ir.Operation, by_name: _Globals) -> ir.Operation:
    is_named = getattr(reference, "name", None) in (*_LOADS, _ADDRESS)
    name = value_of(reference, "global", "") if is_named else ""
    if name not in by_name:
        raise unsupported(op, "it names no global of the module")
    return by_name[name]


def _constant(op: ir.Operation, holder: ir.Operation) -> ir.Value:
    wanted = op.result.type
    try:
        value = next((attribute(holder, n) for n in _VALUE_NAMES if n in holder.attributes), None)
    except TypeError:
        value = None
    if not isinstance(value, ir.DenseElementsAttr):
        constant = _from_text(op, holder)
    elif isinstance(wanted.element_type, ir.IndexType):  # A shape, which may be of any integers.
        return b.constant(np.array(list(value)).reshape(value.type.shape), I64).value
    else:
        constant = stablehlo.constant(value)
    if str(wanted.element_type).startswith("!quant.") and constant.type.shape == wanted.shape:
        constant.set_type(wanted)
    if constant.type != wanted:
        raise unsupported(op, f"its value has the type {constant.type}")
    return constant


def _from_text(op: ir.Operation, holder: ir.Operation) -> ir.Value:
    """The bindings can only print these kinds of value. A detached op prints with its blob."""
    text = holder.clone(ip=False).get_asm(print_generic_op_form=True)
    found = _ELEMENTS.search(text)
    if not found:
        raise unsupported(
            op,
            f"@{value_of(holder, 'sym_name')} has no value in the file; make it an argument"
            if holder != op
            else "its value is in a form that is not known",
        )
    kind, literal, tensor = found[1], found[2], ir.Type.parse(found[3])
    dtype, size = dtype_of(tensor), math.prod(tensor.shape)
    if kind == "dense":
        return b.constant(_dense(literal, tensor), dtype).value
    if kind == "sparse":
        if size * dtype.bytes > MAX_IMPLIED_BYTES:
            raise unsupported(op, f"a sparse constant may have at most {MAX_IMPLIED_BYTES:,} bytes")
        return b.constant(_sparse(literal, tensor), dtype).value
    if kind == "#util.byte_pattern":
        element = np.frombuffer(bytes([int(literal)]) * dtype.bytes, dtype.numpy)
        return b.constant(element, dtype, tensor.shape).value
    if not (blob := _BLOB.search(text)):
        raise unsupported(
            op,
            "its dense_resource was elided when the file was written; save the program with its "
            "constants, or make them arguments",
        )
    data = bytes.fromhex(blob[1])
    if len(data) != size * dtype.bytes:
        raise unsupported(op, f"its dense_resource has {len(data)} bytes, not {size * dtype.bytes}")
    return b.constant(np.frombuffer(data, dtype.numpy).reshape(tensor.shape), dtype).value


def _dense(literal: str, tensor: ir.Type) -> np.ndarray:
    return np.array(
        constant_array(ir.Operation.parse(f"stablehlo.constant dense<{literal}> : {tensor}"))
    )


def _sparse(literal: str, tensor: ir.Type) -> np.ndarray:
    """The literal is indices and then values. One number stands for a whole index."""
    array = np.zeros(tensor.shape, dtype_of(tensor).numpy)
    if literal:
        listed, end = json.JSONDecoder().raw_decode(literal)
        indices = np.array(listed, np.int64) if isinstance(listed, list) else [listed] * array.ndim
        indices = np.reshape(indices, (-1, array.ndim))
        values = ir.RankedTensorType.get([len(indices)], tensor.element_type)
        array[tuple(indices.T)] = _dense(literal[end + 1 :], values)
    return array
