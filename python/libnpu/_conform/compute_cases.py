"""Cases for the vector and matrix engines."""

from __future__ import annotations

import numpy as np

from libnpu._conform import values
from libnpu._conform.writer import Array, View, Writer, ragged, splat, walks
from npu_visa.dtypes import F32, F64, I64, DType
from npu_visa.isa import Instr

# A prime, with room for every pair of edges.
_ELEMENTS = 2053
_MAX_ELEMENTS = 2**14
_MAX_MATRIX_EXTENT = 2**9 + 3

# docs/numerics.md says which results come from the host's C library.
_EXACT_IN_F64 = {"vdiv", "vrem", "vsqrt"}
_FROM_THE_HOST = {"vcbrt", "vatan2"}
_OF_ANGLES = {"vsin", "vcos", "vtan"}
_MAX_EXACT_ANGLE = 65536


def elementwise(w: Writer, instr: Instr, dtype: DType, *source_types: DType) -> None:
    size = _size(w, dtype, *source_types)
    operands = values.operands(w.rng, source_types, size)
    result, *sources = (w.tile(each, size) for each in (dtype, *source_types))
    if instr.name in _OF_ANGLES and dtype is F32:
        w.test(instr.name, result, w.fill(sources[0], operands[0]))
        w.keep(result, is_approximate=True)
        angles = operands[0].view(np.float32)
        angles[np.isfinite(angles) & (abs(angles) > _MAX_EXACT_ANGLE)] = _MAX_EXACT_ANGLE
    for tile, bits in zip((result, *sources), (None, *operands)):
        w.fill(tile, bits)

    is_approximate = _is_approximate(instr, dtype)
    for views in walks(w, size):
        w.test(instr.name, *(tile[view] for tile, view in zip((result, *sources), views)))
        w.keep(result, is_approximate)
        if is_approximate:
            w.fill(result)

    # The last source is a splat, and the result overlaps one of the others if their types allow.
    behind, ahead = (View((size // 3,), (1,), start) for start in (0, 1))
    result = next((tile for tile in sources[:-1] if tile.dtype is dtype), result)
    constant = splat(source_types[-1], operands[-1][0])
    w.test(instr.name, result[ahead], *(tile[behind] for tile in sources[:-1]), constant)
    w.keep(result, is_approximate)


def iota(w: Writer, instr: Instr, dtype: DType) -> None:
    result = w.fill(w.tile(dtype, _size(w, dtype)))
    for view, *_ in walks(w, result.size):
        start, *steps = values.ordinary(w.rng, I64, 1 + len(view.extents))
        w.test(instr.name, result[view], start, f"[{','.join(map(str, steps))}]")
        w.keep(result)


def reduction(w: Writer, instr: Instr, dtype: DType, *source_types: DType) -> None:
    size = _size(w, dtype, *source_types)
    result = w.fill(w.tile(dtype, size), values.ordinary(w.rng, dtype, size))
    sources = [w.holding(each, values.ordinary(w.rng, each, size)) for each in source_types]

    def fold(
        extents: tuple[int, ...], kept: tuple[int, ...], strides: tuple[int, ...], accumulate: int
    ) -> None:
        views = (tile[View(extents, strides)] for tile in sources)
        w.test(instr.name, result[View(extents, kept, 1)], *views, accumulate)
        w.keep(result)

    # A long axis is summed in partial totals, and a short one in order.
    rows, columns = ragged(size)
    fold((3, size // 3 - 1), (1, 0), (size // 3, 1), 0)
    fold((rows, columns), (0, 1), (columns + 2, 1), 1)
    fold((2, rows, columns // 2), (0, 2, 0), (1, columns + 1, 2), 1)
    fold((0, columns), (0, 1), (columns, 1), 0)
    # One NaN would hide all else in its total, so the edges are folded in pairs.
    for tile, bits in zip(sources, values.operands(w.rng, source_types, size)):
        w.fill(tile, bits)
    fold((size // 2, 2), (1, 0), (2, 1), 0)


def product(w: Writer, instr: Instr, dtype: DType, lhs_type: DType, rhs_type: DType) -> None:
    array = w.target.matrix
    m, k, n = 7, 2 * array.rows + 3, array.columns + 5
    k, n = min(k, _MAX_MATRIX_EXTENT), min(n, _MAX_MATRIX_EXTENT)
    while (needed := m * n + m * k + k * n) > w.room(dtype.bytes, needed):
        k, n = (k - 1, n) if k > n else (k, n - 1)
    result, lhs, rhs = (
        w.holding(each, values.ordinary(w.rng, each, size))
        for each, size in ((dtype, m * n), (lhs_type, m * k), (rhs_type, k * n))
    )

    def multiply(views: list[View], batch_axes: int, accumulate: int) -> None:
        regions = (tile[view] for tile, view in zip((result, lhs, rhs), views))
        w.test(instr.name, *regions, batch_axes, accumulate)
        w.keep(result)

    multiply([View((m, n), (n, 1)), View((m, k), (k, 1)), View((k, n), (n, 1))], 0, 0)
    multiply([View((m, n - 1), (1, m)), View((m, k), (1, m)), View((k, n - 1), (1, k))], 0, 1)
    # A batch of two, with two axes to sum over.
    i, j = k // 2, n // 2
    left, right = View((2, 3, 2, i), (3 * k, k, i, 1)), View((2, 2, i, j), (j, n, 2 * n, 1))
    multiply([View((2, 3, j), (3 * n, n, 1), 1), left, right], 1, 1)
    # With one term in each sum, an edge shows in its own results alone.
    _fill_with_edges(w, lhs, rhs)
    multiply([View((m, n), (n, 1)), View((m, 1), (1, 1)), View((1, n), (n, 1))], 0, 0)


def _fill_with_edges(w: Writer, *tiles: Array) -> None:
    for tile in tiles:
        w.fill(tile, np.resize(w.rng.permutation(values.edges(tile.dtype)), tile.size))


def _size(w: Writer, *dtypes: DType) -> int:
    wanted = min(max(_ELEMENTS, w.target.vector.lanes + 8), _MAX_ELEMENTS)
    return w.room(sum(dtype.bytes for dtype in dtypes), wanted)


def _is_approximate(instr: Instr, dtype: DType) -> bool:
    if dtype is F64:
        return instr.slow and instr.name not in _EXACT_IN_F64
    return dtype is F32 and instr.name in _FROM_THE_HOST
