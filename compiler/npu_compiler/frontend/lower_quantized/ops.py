"""What each op does to quantized tensors, once their types are those of the stored integers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.constants import constant_array
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.frontend.blocks import replace, types_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import CONTROL, MOVEMENT, qualified
from npu_compiler.frontend.lower_quantized.contraction import CONTRACTIONS, contract
from npu_compiler.frontend.lower_quantized.quantization import (
    Quantization,
    Quantized,
    dequantize,
    quantize,
)
from npu_compiler.frontend.lower_quantized.views import integers_behind
from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import PRED

# These hand integers on, or take them as bits. Any arithmetic is in their regions or callees.
PASS_ON = CONTROL | qualified(
    """func.call composite custom_call tuple get_tuple_element bitcast_convert get_dimension_size
    set_dimension_size sort map send recv infeed outfeed async_start async_done"""
)
# These convert their operands to the type of their region, which is that of their results.
PROMOTING = qualified(
    """reduce reduce_window scatter select_and_scatter all_reduce reduce_scatter
    collective_reduce"""
)
_CASTS = qualified("uniform_quantize uniform_dequantize quant.qcast quant.dcast")
# The verifier has seen that these take the scales of an axis along with it.
_RESHAPING = qualified(
    "reshape transpose broadcast_in_dim broadcast dynamic_reshape dynamic_broadcast_in_dim"
)
# These give a chip that nothing is sent to zeros.
_FILLING = qualified("collective_permute collective_broadcast")
# These only choose among elements, or order them. With one scale, the integers do as well.
_CHOOSING = (
    MOVEMENT
    | _RESHAPING
    | _FILLING
    | qualified(
        """select maximum minimum clamp compare dynamic_pad dynamic_gather real_dynamic_slice
        torch_index_select all_gather all_to_all"""
    )
)


class OpQuantization(NamedTuple):
    """What the types of an op said. A value that is not a quantized tensor has None."""

    operands: Sequence[Quantization | None]
    results: Sequence[Quantization | None]


def passes_on(op: ir.Operation) -> bool:
    return op.name in PASS_ON or op.name.startswith("sdy.")


class Lowering:
    """Takes ops in program order."""

    def __init__(self) -> None:
        self._dequantized: dict[ir.Value, Quantized] = {}

    def lower(self, op: ir.Operation, declared: OpQuantization) -> None:
        with ir.InsertionPoint(op), op.location:
            results = self._rewrite(op, declared)
        if results is not None:
            replace(op, [result.value for result in results])

    def _rewrite(self, op: ir.Operation, declared: OpQuantization) -> list[Tensor] | None:
        """The values that replace the op's results, or None if the op stays."""
        quantizations = {q for q in (*declared.operands, *declared.results) if q}
        if not quantizations:  # A float product, whose operands may have been dequantized.
            return (
                self._in_integers(op, *map(Tensor.of, op.operands))
                if op.name in CONTRACTIONS
                else None
            )
        match op.name.removeprefix("stablehlo."):
            case "constant":
                return _constant(op)
            case "quant.scast":
                return [Tensor.of(op.operands[0]).bitcast(dtype_of(op.result.type))]
            case "is_finite":
                return [b.full(op.result.type.shape, True, PRED)]
            case "compare" if attribute(op, "compare_type") is not None:
                del op.attributes["compare_type"]
            case "composite" if (name := value_of(op, "name")).startswith("chlo."):
                # CHLO's op of this name would replace the body, and take the integers for values.
                op.attributes["name"] = ir.StringAttr.get(name.replace("chlo", "quantized", 1))
        if passes_on(op):
            return None
        if op.name in PROMOTING:
            self._promote(op, declared)
            return None
        q, *others = quantizations
        if q.axis is None and not others and op.name in _CHOOSING:
            return _filled_with(q.zero_points[0], op) if op.name in _FILLING else None
        if op.name in _RESHAPING and all(q.axis is not None for q in quantizations):
            return None
        return self._in_reals(op, declared)

    def _in_reals(self, op: ir.Operation, declared: OpQuantization) -> list[Tensor]:
        """The specification's `dequantize_op_quantize`."""
        operands = [
            self._dequantize(x, q) if q else x
            for x, q in zip(map(Tensor.of, op.operands), declared.operands, strict=True)
        ]
        types = [
            b.tensor_type(result.type.shape, q.expressed) if q else result.type
            for result, q in zip(op.results, declared.results, strict=True)
        ]
        if op.name in _CASTS:
            reals = operands
        else:
            real_op = b.create(op.name, operands, types, **b.attributes_of(op))
            reals = [Tensor.of(result) for result in real_op.results]
            if op.name in CONTRACTIONS and (faster := self._in_integers(real_op, *operands)):
                real_op.erase()
                reals = faster
        return [
            self._quantize(x, q) if q else x for x, q in zip(reals, declared.results, strict=True)
        ]

    def _in_integers(self, op: ir.Operation, lhs: Tensor, rhs: Tensor) -> list[Tensor] | None:
        # An algorithm says how the reals are to be rounded.
        if attribute(op, "algorithm") is not None or not dtype_of(op.result.type).is_float:
            return None
        x, w = (integers_behind(real, self._dequantized) for real in (lhs, rhs))
        if not (x and w and (sums := contract(op, x, w))):
            return None
        real = sums.real.astype(dtype_of(op.result.type))
        if sums.exact:
            self._dequantized[real.value] = sums.exact
        return [real]

    def _dequantize(self, stored: Tensor, q: Quantization) -> Tensor:
        real = dequantize(stored, q)
        self._dequantized[real.value] = Quantized(stored, q)
        return real

    def _quantize(self, real: Tensor, q: Quantization) -> Tensor:
        """What was dequantized by the same parameters is its own integers again."""
        source = integers_behind(real, self._dequantized)
        if source and dataclasses.replace(source.quantization, expressed=q.expressed) == q:
            return source.stored
        return quantize(real, q)

    def _promote(self, op: ir.Operation, declared: OpQuantization) -> None:
        """Operands come in groups, such as inputs and initial values, of one for each result."""
        operands = list(enumerate(declared.operands))
        if op.name == "stablehlo.scatter":
            del operands[len(op.results)]  # The indices.
        if op.name == "stablehlo.select_and_scatter":
            del operands[0]  # It is only compared, in a region of its own type.
            _widen_selection(op)
        for position, (index, own) in enumerate(operands):
            promoted = declared.results[position % len(op.results)]
            if own and promoted and own != promoted:
                real = dequantize(Tensor.of(op.operands[index]), own)
                op.operands[index] = quantize(real, promoted).value


def _constant(op: ir.Operation) -> list[Tensor] | None:
    """The literal of an unsigned storage type may hold its bits as signless integers."""
    literal, result_type = op.attributes["value"], op.result.type
    if literal.type == result_type:
        return None
    op.result.set_type(literal.type)
    dtype = dtype_of(result_type)
    array = constant_array(op).view(dtype.numpy)
    if literal.is_splat:
        return [b.full(result_type.shape, array.flat[0], dtype)]
    return [b.constant(array, dtype)]


def _filled_with(zero_point: int, op: ir.Operation) -> list[Tensor] | None:
    """Integers wrap, so the zero point can be taken off before the op and put back after it."""
    if not zero_point:
        return None
    operands = [Tensor.of(operand) - zero_point for operand in op.operands]
    moved = b.create(op.name, operands, types_of(op.results), **b.attributes_of(op))
    return [Tensor.of(result) + zero_point for result in moved.results]


def _widen_selection(op: ir.Operation) -> None:
    """The operand of a `select_and_scatter` must keep the type of its source, which is promoted."""
    x, wide = Tensor.of(op.operands[0]), dtype_of(op.result.type)
    if x.dtype is wide:
        return
    op.operands[0] = x.astype(wide).value
    block = op.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(block):
        for narrow in list(block.arguments):
            widened = Tensor.of(block.add_argument(b.tensor_type([], wide), op.location))
            narrow.replace_all_uses_with(widened.astype(x.dtype).value)
            block.erase_argument(0)
