"""Arithmetic on complex numbers, in terms of their parts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npu_compiler.constants import constant_array
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of, value_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, decomposes_complex, shape_of
from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import PRED, Kind


@decomposes_complex("constant")
def constant(op: ir.Operation) -> Tensor:
    array, dtype = constant_array(op), dtype_of(op.result.type)
    if array.size and not any(array.strides):
        return b.full(array.shape, array.flat[0], dtype)
    return b.constant(array, dtype)


@decomposes_complex("iota")
def iota(op: ir.Operation) -> Tensor:
    part = b.part_type(dtype_of(op.result.type))
    return b.make_complex(b.iota(shape_of(op), value_of(op, "iota_dimension"), part), 0)


@decomposes("real imag")
def part_of_real(op: ir.Operation, x: Tensor) -> Tensor | None:
    if x.is_complex:
        return None
    return x if op.name == "stablehlo.real" else x.imag


@decomposes_complex("convert")
def convert(op: ir.Operation, x: Tensor) -> Tensor:
    dtype = dtype_of(op.result.type)
    if dtype.kind is not Kind.COMPLEX:
        return x.ne(0) if dtype is PRED else x.real.astype(dtype)
    part = b.part_type(dtype)
    return b.make_complex(x.real.astype(part), x.imag.astype(part) if x.is_complex else 0)


@decomposes_complex("bitcast_convert")
def bitcast_convert(op: ir.Operation, z: Tensor) -> Tensor:
    """StableHLO allows this only from one complex type to another."""
    part, shape = b.part_type(dtype_of(op.result.type)), shape_of(op)
    words = b.stack_last([z.real, z.imag])
    if part.bits > words.dtype.bits:
        words = words.reshape(*shape, 2, 2)
    pairs = words.bitcast(part).reshape(*shape, 2)
    return b.make_complex(pairs[..., 0], pairs[..., 1])


@decomposes_complex("add subtract negate")
def linear(op: ir.Operation, *operands: Tensor) -> Tensor:
    real = b.apply(op.name, *(z.real for z in operands))
    return b.make_complex(real, b.apply(op.name, *(z.imag for z in operands)))


def _product(times: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor) -> Tensor:
    p, q, r, s = lhs.real, lhs.imag, rhs.real, rhs.imag
    return b.make_complex(times(p, r) - times(q, s), times(p, s) + times(q, r))


@decomposes_complex("multiply")
def multiply(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    return _product(lambda x, y: x * y, lhs, rhs)


@decomposes_complex("fma")
def fma(op: ir.Operation, lhs: Tensor, rhs: Tensor, addend: Tensor) -> Tensor:
    return lhs * rhs + addend


@decomposes_complex("dot_general convolution")
def contraction(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    dtype = dtype_of(op.result.type)
    part = b.part_type(dtype)

    def contract(x: Tensor, y: Tensor) -> Tensor:
        operands = [x.astype(part), y.astype(part)]
        return b.emit(op.name, operands, shape_of(op), **b.attributes_of(op))

    if dtype.kind is not Kind.COMPLEX:  # Operands take the result's type first, as in XLA.
        return contract(lhs, rhs)
    return _product(contract, lhs, rhs)


@decomposes_complex("divide")
def divide(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Smith's method, which squares nothing, with C99's results for zeros and infinities."""
    p, q, r, s = lhs.real, lhs.imag, rhs.real, rhs.imag
    is_steep = abs(r) < abs(s)
    large, small = b.where(is_steep, s, r), b.where(is_steep, r, s)
    ratio = small / large
    denominator = large + small * ratio
    real = b.where(is_steep, p * ratio + q, p + q * ratio) / denominator
    imag = b.where(is_steep, q * ratio - p, q - p * ratio) / denominator

    def direction(x: Tensor) -> Tensor:
        return b.copy_sign(b.is_inf(x).astype(x.dtype), x)

    def times_conjugate(p: Tensor, q: Tensor, r: Tensor, s: Tensor) -> Tensor:
        return b.make_complex(p * r + q * s, q * r - p * s)

    quotient = special = b.make_complex(real, imag)
    corners = [
        (
            (b.is_inf(r) | b.is_inf(s)) & b.is_finite(p) & b.is_finite(q),
            b.scale(times_conjugate(p, q, direction(r), direction(s)), 0),
        ),
        (
            (b.is_inf(p) | b.is_inf(q)) & b.is_finite(r) & b.is_finite(s),
            b.scale(times_conjugate(direction(p), direction(q), r, s), np.inf),
        ),
        (r.eq(0) & s.eq(0), b.scale(lhs, 1 / r)),
    ]
    for applies, value in corners:
        special = b.where(applies, value, special)
    return b.where(b.is_nan(real) & b.is_nan(imag), special, quotient)


@decomposes_complex("abs")
def magnitude(op: ir.Operation, z: Tensor) -> Tensor:
    x, y = abs(z.real), abs(z.imag)
    large = b.maximum(x, y)
    ratio = b.minimum(x, y) / large
    hypotenuse = b.where(large.eq(0), 0, large * b.sqrt(1 + ratio * ratio))
    return b.where(x.eq(np.inf) | y.eq(np.inf), np.inf, hypotenuse)


@decomposes_complex("sign")
def sign(op: ir.Operation, z: Tensor) -> Tensor:
    size = abs(z)
    return b.where(size.eq(0), 0, b.divide_by_real(z, size))


@decomposes_complex("compare")
def compare(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    direction = enum_of(op, "comparison_direction")
    by_real = b.compare(direction, lhs.real, rhs.real)
    return b.where(lhs.real.eq(rhs.real), b.compare(direction, lhs.imag, rhs.imag), by_real)


@decomposes_complex("maximum minimum")
def extreme(op: ir.Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    return b.where(lhs >= rhs if op.name == "stablehlo.maximum" else lhs <= rhs, lhs, rhs)


@decomposes_complex("clamp")
def clamp(op: ir.Operation, low: Tensor, z: Tensor, high: Tensor) -> Tensor:
    return b.minimum(b.maximum(z, low), high)
