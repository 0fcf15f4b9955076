"""Fourier transforms of any length, as products with small DFT matrices on the matrix engine."""

from __future__ import annotations

import numpy as np

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of, integers_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, shape_of
from npu_compiler.mlir import dtype_of, ir

# The longest transform that is one product. Longer would round worse.
_MAX_RADIX = 64
# The host works out a table of roots as long as the transform.
_MAX_LENGTH = 2**28


@decomposes("fft")
def fft(op: ir.Operation, x: Tensor) -> Tensor:
    kind, lengths = enum_of(op, "fft_type"), integers_of(op, "fft_length")
    if not x.size:
        return b.full(shape_of(op), 0, dtype_of(op.result.type))
    if max(lengths) > _MAX_LENGTH:
        raise unsupported(op, f"a transform may have {_MAX_LENGTH:,} points along an axis")
    sign = 1 if kind in ("IFFT", "IRFFT") else -1
    x = x.astype(b.complex_type(x.dtype))
    # A real signal's axis comes first on the way in, and last on the way out.
    if sign < 0:
        x = _transform(x, sign)[..., : shape_of(op)[-1]]
    for axis in range(-len(lengths), -1):
        x = _transform(x.move_axis(axis, -1), sign).move_axis(-1, axis)
    if sign < 0:
        return x
    if kind == "IRFFT":
        mirrored = x[..., 1 : lengths[-1] - x.shape[-1] + 1].reverse(-1).conj()
        x = _transform(b.concatenate([x, mirrored], -1), sign).real
    else:
        x = _transform(x, sign)
    return b.scale(x, 1 / float(np.prod(lengths)))


def _roots(exponents: np.ndarray, order: int, sign: int) -> np.ndarray:
    """Powers of a root of unity. Those on the axes are exact."""
    roots = np.exp(sign * 2j * np.pi * (exponents % order) / order)
    return np.where(4 * exponents % order == 0, roots.round(), roots)


def _transform(x: Tensor, sign: int) -> Tensor:
    """The unscaled transform along the last axis, by Cooley and Tukey's splitting."""
    length = x.shape[-1]
    if length == 1:
        return x
    if length <= _MAX_RADIX:
        steps = np.arange(length)
        return b.matmul(x, b.constant(_roots(np.outer(steps, steps), length, sign), x.dtype))
    radix = max(factor for factor in range(1, _MAX_RADIX + 1) if length % factor == 0)
    if radix == 1:
        return _transform_by_convolution(x, sign)
    rest = length // radix
    twiddles = _roots(np.outer(np.arange(rest), np.arange(radix)), length, sign)
    columns = _transform(x.reshape(x.size // length, radix, rest).move_axis(1, 2), sign)
    rows = _transform((columns * b.constant(twiddles, x.dtype)).move_axis(1, 2), sign)
    return rows.move_axis(1, 2).reshape(*x.shape)


def _transform_by_convolution(x: Tensor, sign: int) -> Tensor:
    """Bluestein's: for a length with no small factor, convolve with a chirp at a power of two."""
    length = x.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.zeros(padded, complex)
    kernel[:length], kernel[:-length:-1] = chirp.conj(), chirp[1:].conj()
    weights = b.constant(chirp, x.dtype)
    spectrum = _transform(b.pad_axis(x * weights, 0, -1, 0, padded - length), -1)
    convolved = _transform(spectrum * b.constant(np.fft.fft(kernel) / padded, x.dtype), 1)
    return convolved[..., :length] * weights
