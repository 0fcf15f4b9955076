"""Transcendental functions of complex numbers. `upstream.py` has exp, log, log1p and sqrt."""

from __future__ import annotations

import math

import numpy as np

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes_complex
from npu_compiler.mlir import ir


def _times_i(z: Tensor) -> Tensor:
    return b.make_complex(-z.imag, z.real)


def _over_i(z: Tensor) -> Tensor:
    return b.make_complex(z.imag, -z.real)


def _polar(radius: Tensor, angle: Tensor) -> Tensor:
    # On the real axis, an infinite radius must not make the other part NaN.
    imag = b.where(angle.eq(0), angle, radius * b.sin(angle))
    return b.make_complex(radius * b.cos(angle), imag)


def _angle(z: Tensor) -> Tensor:
    return b.apply("atan2", z.imag, z.real)


def _sinh_and_cosh(x: Tensor) -> tuple[Tensor, Tensor]:
    # exp(|x|) overflows a little before half of it does, and expm1 keeps small x accurate.
    root, small = b.exp(abs(x) * 0.5), b.expm1(abs(x))
    half = root * 0.5 * root
    sinh = b.where(abs(x) < 1, (small + small / (small + 1)) * 0.5, half - 0.25 / half)
    return b.copy_sign(sinh, x), half + 0.25 / half


def _times(bounded: Tensor, huge: Tensor) -> Tensor:
    """A product in which an exact zero beats an overflow."""
    return b.where(bounded.eq(0) & b.is_inf(huge), bounded, bounded * huge)


@decomposes_complex("sine")
def sine(op: ir.Operation, z: Tensor) -> Tensor:
    sinh, cosh = _sinh_and_cosh(z.imag)
    return b.make_complex(_times(b.sin(z.real), cosh), b.cos(z.real) * sinh)


@decomposes_complex("cosine")
def cosine(op: ir.Operation, z: Tensor) -> Tensor:
    sinh, cosh = _sinh_and_cosh(z.imag)
    return b.make_complex(b.cos(z.real) * cosh, -_times(b.sin(z.real), sinh))


@decomposes_complex("tanh")
def tanh(op: ir.Operation, z: Tensor) -> Tensor:
    """(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), in which nothing cancels."""
    x, y = z.real, z.imag
    (sinh, cosh), cos = _sinh_and_cosh(x), b.cos(y)
    denominator = sinh * sinh + cos * cos
    # Far from the imaginary axis the squares overflow, and the real part has long been ±1.
    # As in C, only an infinite x outweighs a y that has no sine.
    is_far = b.where(b.is_finite(y), abs(x) > 20, b.is_inf(x))
    real = b.where(is_far, b.apply("sign", x), sinh * cosh / denominator)
    imag = b.where(b.is_inf(x), 0, b.sin(y) * cos / denominator)
    return b.make_complex(real, b.where(y.eq(0), y, imag))


@decomposes_complex("tan")
def tan(op: ir.Operation, z: Tensor) -> Tensor:
    return _over_i(b.apply("tanh", _times_i(z)))


@decomposes_complex("exponential_minus_one")
def expm1(op: ir.Operation, z: Tensor) -> Tensor:
    """Near zero, the real part is expm1(x) cos y + (cos y - 1), and cos y - 1 is -2 sin²(y/2)."""
    x, y = z.real, z.imag
    power, half_sine = b.exp(z), b.sin(y * 0.5)
    near = b.expm1(x) * b.cos(y) - 2 * half_sine * half_sine
    return b.make_complex(b.where(abs(x) < 1, near, power.real - 1), power.imag)


@decomposes_complex("exp2")
def exp2(op: ir.Operation, z: Tensor) -> Tensor:
    return _polar(b.apply("exp2", z.real), z.imag * math.log(2))


@decomposes_complex("log2")
def log2(op: ir.Operation, z: Tensor) -> Tensor:
    return b.scale(b.log(z), 1 / math.log(2))


@decomposes_complex("logistic")
def logistic(op: ir.Operation, z: Tensor) -> Tensor:
    return 1 / (1 + b.exp(-z))


@decomposes_complex("rsqrt")
def rsqrt(op: ir.Operation, z: Tensor) -> Tensor:
    size = abs(z)
    inverse = b.where(b.is_inf(size), 0, b.divide_by_real(b.sqrt(z).conj(), size))
    return b.where(size.eq(0), b.make_complex(b.scalar(np.inf, size.dtype), np.nan), inverse)


@decomposes_complex("cbrt")
def cbrt(op: ir.Operation, z: Tensor) -> Tensor:
    return _polar(b.apply("cbrt", abs(z)), _angle(z) / 3)


@decomposes_complex("power")
def power(op: ir.Operation, base: Tensor, exponent: Tensor) -> Tensor:
    size, angle, c, d = abs(base), _angle(base), exponent.real, exponent.imag
    radius = b.apply("power", size, c) * b.exp(-d * angle)
    result = _polar(radius, c * angle + b.where(d.eq(0), d, d * b.log(size)))
    result = b.where(size.eq(0) & (c > 0), 0, result)
    return b.where(exponent.eq(0) | base.eq(1), 1, result)


@decomposes_complex("atan2")
def atan2(op: ir.Operation, y: Tensor, x: Tensor) -> Tensor:
    return _over_i(b.log((x + _times_i(y)) / b.sqrt(x * x + y * y)))
