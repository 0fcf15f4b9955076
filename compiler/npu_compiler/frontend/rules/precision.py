"""What an op asks of its arithmetic: a dot's `algorithm`, and a function's `result_accuracy`."""

from __future__ import annotations

import ml_dtypes

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import qualified
from npu_compiler.frontend.rules.complex_arithmetic import contraction
from npu_compiler.frontend.rules.table import honours, shape_of
from npu_compiler.mlir import dtype_of, ir, stablehlo
from npu_visa.dtypes import F32, F64, DType

# What came through HLO may have an algorithm on either.
_DOTS = "dot_general dot"
# For each number of primitive products: the terms that an operand is split into, and the greatest
# sum of two terms' positions at which their product is still taken.
_SPLITS = {1: (1, 0), 3: (2, 1), 4: (2, 2), 6: (3, 2), 9: (3, 4)}

# The error of each function in f32, in units in the last place, as numerics.md states it.
ULPS = {
    "stablehlo.sqrt": 0.5,
    "stablehlo.cbrt": 0.51,
    "stablehlo.exponential": 1.1,
    "stablehlo.exp2": 1.1,
    "stablehlo.log": 1.1,
    "stablehlo.rsqrt": 1.5,
    "stablehlo.log_plus_one": 1.5,
    "stablehlo.exponential_minus_one": 2,
    "stablehlo.log2": 2,
    "stablehlo.sine": 2,
    "stablehlo.cosine": 2,
    "stablehlo.logistic": 2.5,
    "stablehlo.tanh": 3,
    "stablehlo.tan": 4,
}
# The error of a result that was computed in a wider type, and rounded.
_ROUNDED_ULPS = 0.51
# What is taken for the host's C library, which computes the functions of f64.
_F64_ULPS = 4
# These stay within 1, so an absolute tolerance can be met everywhere.
_BOUNDED = ("stablehlo.sine", "stablehlo.cosine", "stablehlo.logistic", "stablehlo.tanh")


def _without(op: ir.Operation, name: str) -> dict[str, ir.Attribute]:
    return {key: value for key, value in b.attributes_of(op).items() if key != name}


def _dtype(element: ir.Type) -> DType:
    return dtype_of(ir.RankedTensorType.get([], element))


def _rounded(x: Tensor, precision: ir.Type) -> Tensor:
    """The chip has no tf32, so those values stay in f32."""
    if not isinstance(precision, ir.FloatTF32Type):
        return x.astype(_dtype(precision))
    i32 = ir.IntegerType.get_signless(32)
    exponent, mantissa = ir.IntegerAttr.get(i32, 8), ir.IntegerAttr.get(i32, 10)
    operands = [x.astype(F32)]
    return b.emit(
        "reduce_precision", operands, x.shape, exponent_bits=exponent, mantissa_bits=mantissa
    )


def _terms(x: Tensor, precision: ir.Type, count: int) -> list[Tensor]:
    """Numbers of this precision that add up to about x, the largest first."""
    if count == 1:
        return [_rounded(x, precision)]
    x, greatest = b.widen(x), float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
    # The greatest numbers of f32 would round to infinity.
    held = b.where(b.is_inf(x), x, b.minimum(b.maximum(x, -greatest), greatest))
    terms = [_rounded(held, precision)]
    for _ in range(1, count):
        x -= terms[-1].astype(x.dtype)
        terms.append(_rounded(x, precision))
    return terms


@honours("algorithm", _DOTS)
def dot_algorithm(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Products of rounded operands. A sum that may be narrower than f32 is rounded at its end."""
    if lhs.is_complex or rhs.is_complex:
        return contraction(op, lhs, rhs)  # Each product of real parts keeps the algorithm.
    algorithm = stablehlo.DotAlgorithm(op.attributes["algorithm"])
    if algorithm.num_primitive_operations not in _SPLITS:
        raise unsupported(op, f"the NPU has no algorithm {algorithm}")
    count, reach = _SPLITS[algorithm.num_primitive_operations]
    accumulator = _dtype(algorithm.accumulation_type)
    attributes = _without(op, "algorithm")
    rights = _terms(rhs, algorithm.rhs_precision_type, count)
    total, *corrections = (
        b.emit(op.name, [left, right], shape_of(op), accumulator, **attributes)
        for i, left in enumerate(_terms(lhs, algorithm.lhs_precision_type, count))
        for right in rights[: reach - i + 1]
    )
    if corrections:
        # An infinity leaves NaN in its later terms.
        correction = sum(reversed(corrections[:-1]), corrections[-1])
        total = b.where(b.is_finite(total), total + correction, total)
    return total.astype(dtype_of(op.result.type))


def expand_dot_algorithms(module: ir.Module) -> None:
    """For a module that goes by way of HLO. XLA crashes in reading some algorithms back."""
    while dots := [op for op in ops_within(module) if _has_algorithm(op)]:
        for op in dots:
            with ir.InsertionPoint(op), op.location:
                replace(op, [dot_algorithm(op, *map(Tensor.of, op.operands)).value])


def _has_algorithm(op: ir.Operation) -> bool:
    """A dot with more operands is left for `decompose` to refuse."""
    return "algorithm" in op.attributes and op.name in qualified(_DOTS) and len(op.operands) == 2


def _tolerated_ulps(op: ir.Operation, dtype: DType) -> float:
    accuracy = stablehlo.ResultAccuracyAttr(op.attributes["result_accuracy"])
    if accuracy.mode != "TOLERANCE":
        return _min_ulps(op, dtype) if accuracy.mode == "HIGHEST" else float("inf")
    absolute = accuracy.atol if op.name in _BOUNDED else 0
    epsilon = float(ml_dtypes.finfo(dtype.numpy).eps)
    return float(max(accuracy.ulps, accuracy.rtol / epsilon, absolute / epsilon))


def _min_ulps(op: ir.Operation, dtype: DType) -> float:
    if ULPS[op.name] <= _ROUNDED_ULPS and (dtype is F32 or op.name == "stablehlo.sqrt"):
        return ULPS[op.name]
    return _F64_ULPS if dtype is F64 else _ROUNDED_ULPS


def meets_its_accuracy(op: ir.Operation) -> bool:
    """No bound is known for a function of complex or quantized numbers."""
    if op.name in ULPS and isinstance(op.result.type.element_type, ir.FloatType):
        dtype = dtype_of(op.result.type)
        return _tolerated_ulps(op, dtype) >= _min_ulps(op, dtype)
    return stablehlo.ResultAccuracyAttr(op.attributes["result_accuracy"]).mode != "TOLERANCE"


@honours("result_accuracy", " ".join(ULPS))
def result_accuracy(op: ir.Operation, x: Tensor) -> Tensor:
    """Where the instruction for f32 is not accurate enough, that for f64 is used."""
    needs_f64 = x.dtype is F32 and ULPS[op.name] > max(_tolerated_ulps(op, F32), _ROUNDED_ULPS)
    wide = x.astype(F64) if needs_f64 else x
    return b.emit(op.name, [wide], x.shape, **_without(op, "result_accuracy")).astype(x.dtype)
