"""Random bits, equal to XLA's for the same state. Both generators are from Salmon et al., 2011."""

from __future__ import annotations

import math
import zlib

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, shape_of
from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import F32, F64, PRED, U32, U64, DType

_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.astype(U32), (x >> 32).astype(U32)


def _join(low: Tensor, high: Tensor) -> Tensor:
    return low.astype(U64) | (high.astype(U64) << 32)


def _threefry_2x32(key: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
    k0, k1 = _halves(key)
    keys = k0, k1, k0 ^ k1 ^ _THREEFRY_PARITY
    x, y = _halves(counter)
    x, y = x + k0, y + k1
    for group in range(1, 6):
        for distance in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            x += y
            y = ((y << distance) | (y >> 32 - distance)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _threefry(key: Tensor, counter: Tensor, shape: b.Shape, bits: int) -> tuple[Tensor, Tensor]:
    """Words of at least this many bits, and the next counter."""
    if bits == 64:
        words = _join(*_threefry_2x32(key, counter + b.positions(shape, U64)))
        return words, counter + words.size
    # A counter gives two words. They are neighbours on the first even axis, or else the longest.
    extents = shape or (1,)
    evens = [axis for axis, extent in enumerate(extents) if extent % 2 == 0]
    axis = evens[0] if evens else extents.index(max(extents))
    pairs = (extents[axis] + 1) // 2
    counters = counter + b.positions(b.with_extent(extents, axis, pairs, 1), U64)
    words = b.concatenate(_threefry_2x32(key, counters), axis + 1)
    words = words.reshape(*b.with_extent(extents, axis, 2 * pairs)).slice(axis, 0, extents[axis])
    return words.reshape(*shape), counter + counters.size


def _philox_4x32(key: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    keys, words = list(_halves(key)), [*_halves(low), *_halves(high)]
    for _ in range(10):
        low0, high0 = _halves(words[0].astype(U64) * _PHILOX_MULTIPLIERS[0])
        low1, high1 = _halves(words[2].astype(U64) * _PHILOX_MULTIPLIERS[1])
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [part + step for part, step in zip(keys, _PHILOX_KEY_STEPS, strict=True)]
    return words


def _philox(
    key: Tensor, low: Tensor, high: Tensor, shape: b.Shape, dtype: DType
) -> tuple[Tensor, list[Tensor]]:
    """Words of this unsigned type, and the halves of the next 128-bit counter."""

    def advanced(by: Tensor | int) -> list[Tensor]:
        total = low + by
        return [total, high + (total < low).astype(U64)]

    size = math.prod(shape)
    count = -(-size // (2 if dtype is U64 else 4))
    words = _philox_4x32(key, *advanced(b.iota([count], 0, U64)))
    if dtype is U64:
        words = [_join(*words[:2]), _join(*words[2:])]
    # Choosing keeps this one expression. Each part of a concatenation would do the rounds again.
    grid = count, len(words)
    stream, *others = (word.astype(dtype).broadcast(grid, [0]) for word in words)
    for place, word in enumerate(others, 1):
        stream = b.where(b.iota(grid, 1).eq(place), word, stream)
    return stream.reshape(stream.size)[:size].reshape(*shape), advanced(count)


@decomposes("rng_bit_generator")
def rng_bit_generator(op: ir.Operation, state: Tensor) -> list[Tensor]:
    shape, dtype = shape_of(op, 1), dtype_of(op.results[1].type)
    length, spare_bits = divmod(state.size * state.dtype.bits, 64)
    if state.rank != 1 or spare_bits or length not in (2, 3) or dtype is PRED:
        raise unsupported(op, "it needs a state of 128 or 192 bits, and gives numbers")
    packed = (length,) if state.dtype.bits == 64 else (length, state.size // length)
    packed_state = state.reshape(*packed).bitcast(U64)
    key, *counter = (packed_state[i] for i in range(length))
    if enum_of(op, "rng_algorithm") == "THREE_FRY":
        words, counter[0] = _threefry(key, counter[0], shape, dtype.bits)
    else:
        # With a short state, the key is also the counter's high half.
        low, high = (*counter, key)[:2]
        words, counter = _philox(key, low, high, shape, b.unsigned_type(dtype))
    next_state = b.stack_last([key, *counter][:length]).bitcast(state.dtype).reshape(state.size)
    return [next_state, words.astype(b.unsigned_type(dtype)).bitcast(dtype)]


@decomposes("rng")
def rng(op: ir.Operation, first: Tensor, second: Tensor, shape: Tensor) -> Tensor:
    """The chip keeps no hidden state. Each op has a fixed seed, and repeats itself on each run."""
    dtype, extents = first.dtype, shape_of(op)
    seed = b.scalar(zlib.crc32(op.result.get_name().encode()), U64)

    def words(stream: int) -> Tensor:
        return _threefry(seed, b.scalar(stream << 62, U64), extents, 64)[0]

    def fraction(stream: int) -> Tensor:
        wide, digits = (F64, 53) if dtype is F64 else (F32, 24)
        return (words(stream) >> 64 - digits).astype(wide) * 2.0**-digits

    if enum_of(op, "rng_distribution") == "NORMAL":  # By Box and Muller's transform.
        normal = b.sqrt(-2 * b.log(1 - fraction(0))) * b.cos(2 * math.pi * fraction(1))
        return (b.widen(first) + b.widen(second) * normal).astype(dtype)
    if not dtype.is_float:
        low = first.astype(U64)
        return (low + words(0) % b.maximum(second.astype(U64) - low, 1)).astype(dtype)
    uniform = (b.widen(first) + (b.widen(second) - b.widen(first)) * fraction(0)).astype(dtype)
    return b.where(uniform < second, uniform, first)  # Rounding may reach the open end.
