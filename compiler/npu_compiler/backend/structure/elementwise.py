"""Elementwise ops: each is one or two vector instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from npu_compiler.backend.dialect.bits import bits_of_element, unsigned_like, wrap
from npu_compiler.backend.dialect.kernel import BITCAST, Node
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.constants import bytes_of, constant_array
from npu_compiler.elementwise import ELEMENTWISE, INSTRUCTION_OF
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import PRED, DType

_ON_PRED = {"vadd": "vor", "vmax": "vor", "vmul": "vand", "vmin": "vand", "vsub": "vxor"}
_COMPARISONS = {"EQ": "veq", "NE": "vne", "LT": "vlt", "LE": "vle", "GT": "vlt", "GE": "vle"}


class _Typed(Protocol):
    @property
    def dtype(self) -> DType: ...


T = TypeVar("T", bound=_Typed)


def instruction_for(instruction: str, dtype: DType) -> str:
    return _ON_PRED.get(instruction, instruction) if dtype is PRED else instruction


def _expand(
    op: ir.Operation,
    dtype: DType,
    args: Sequence[T],
    apply: Callable[..., T],
    splat: Callable[[int, DType], T],
) -> T:
    """Spell an op as instructions, over views or over the nodes of a kernel."""
    match name := op.name:
        case "stablehlo.convert" if args[0].dtype is dtype:
            return args[0]
        case "stablehlo.not":
            return apply("vxor", dtype, args[0], splat(wrap(-1, dtype), dtype))
        case "stablehlo.clamp":
            low, value, high = args
            raised = apply(instruction_for("vmax", dtype), dtype, value, low)
            return apply(instruction_for("vmin", dtype), dtype, raised, high)
        case "stablehlo.compare":
            test = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
            return apply(_COMPARISONS[test], dtype, *(args[::-1] if test[0] == "G" else args))
    return apply(instruction_for(INSTRUCTION_OF[name], dtype), dtype, *args)


@lowers(*ELEMENTWISE)
def elementwise(lowering: Lowering, op: ir.Operation, *operands: View) -> View:
    return _expand(op, lowering.type_of(op.result)[0], operands, lowering.map, View.splat)


def lift_region(lowering: Lowering, block: ir.Block, arguments: Sequence[Node]) -> list[Node]:
    """Apply a function of scalars to whole tiles."""
    nodes = dict(zip(block.arguments, arguments))

    def node_of(value: ir.Value) -> Node:
        return nodes[value] if value in nodes else lowering.read(lowering.views[value])

    *ops, terminator = [view.operation for view in block.operations]
    for op in ops:
        dtype, shape = lowering.type_of(op.results[0])
        args = [node_of(value) for value in op.operands]
        if op.name in ELEMENTWISE:
            nodes[op.result] = _expand(op, dtype, args, lowering.node, lowering.splat)
        elif op.name == "stablehlo.constant" and not shape:
            nodes[op.result] = lowering.read(constant(lowering, op))
        elif op.name == "stablehlo.bitcast_convert" and dtype.bits == args[0].dtype.bits:
            nodes[op.result] = lowering.node(BITCAST, dtype, *args)
        elif op.name in ("stablehlo.reshape", "stablehlo.broadcast_in_dim") and not shape:
            nodes[op.result] = args[0]
        else:
            raise unsupported(op, "only elementwise ops can combine a scatter's updates")
    return [node_of(value) for value in terminator.operands]


@lowers("constant")
def constant(lowering: Lowering, op: ir.Operation) -> View:
    dtype, shape = lowering.type_of(op.result)
    array = constant_array(op)
    if array.size == 1 or not any(array.strides) or op.attributes["value"].is_splat:
        return View.splat(bits_of_element(array[(0,) * array.ndim], dtype), dtype, shape)
    return lowering.constant(dtype, shape, bytes_of(array))


@lowers("iota")
def iota(lowering: Lowering, op: ir.Operation) -> View:
    dtype, shape = lowering.type_of(op.result)
    dim = op.attributes["iota_dimension"].value
    return View.counting(dtype, (shape[dim],)).broadcast(shape, [dim])


@lowers("bitcast_convert")
def bitcast_convert(lowering: Lowering, op: ir.Operation, x: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    if dtype is x.dtype:
        return x
    if dtype.bits == x.dtype.bits:
        if isinstance(x.base, int):
            return View.splat(wrap(x.base, dtype), dtype, shape)
        return lowering.map(BITCAST, dtype, x)
    if min(dtype.bits, x.dtype.bits) >= 8:
        return View.of(lowering.materialize(x), shape, dtype)
    return _repack(lowering, x, dtype, shape)


def _repack(lowering: Lowering, x: View, dtype: DType, shape: tuple[int, ...]) -> View:
    """Elements narrower than a byte have a byte each in SRAM, so their bits have to be moved."""
    narrow, wide = sorted((x.dtype, dtype), key=lambda t: t.bits)
    extents = max(shape, x.shape, key=len)
    word, last = unsigned_like(wide), len(extents) - 1
    shift = lowering.read(View.counting(word, extents[-1:], (narrow.bits,)), [last])
    value = lowering.read(x)
    if x.dtype is not PRED:
        value = lowering.node(BITCAST, unsigned_like(x.dtype), value)
    if dtype is wide:
        value = lowering.node("vshl", word, lowering.convert(value, word), shift)
        value = lowering.fold("ror", word, [last], value)
    else:
        mask = lowering.splat((1 << narrow.bits) - 1, word)
        value = lowering.node("vand", word, lowering.node("vshr", word, value, shift), mask)
        value = lowering.convert(value, PRED if dtype is PRED else unsigned_like(dtype))
    return lowering.compute(lowering.node(BITCAST, dtype, value), extents, len(shape))
