"""Ragged products, and the tiles that suit them whatever the sizes of their groups."""

from __future__ import annotations

import math

import numpy as np

from npu_compiler.backend.dialect.explain import cannot_compile, name_for
from npu_compiler.backend.dialect.ragged_dot import (
    BATCH,
    COLUMN,
    DEPTH,
    GROUP,
    OPERAND_SLOTS,
    ROW,
    RaggedDot,
    ragged_buffers,
)
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.dram import hbm_cycles
from npu_compiler.backend.rates import Sizes, ceil_div, product_cycles
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir
from npu_visa.dtypes import F32, F64, I32, DType
from npu_visa.program import TILE_ALIGNMENT
from npu_visa.target import Target

# A timing-only run knows what a load brings, up to this many elements.
_MAX_SIZES_HELD = 256
# The scalar instructions of a step, and those of a tile.
_STEP_CYCLES, _TILE_CYCLES = 30, 30
# Tiles are priced on groups a little above and below the mean, and less so on a single group.
_SPREAD, _SKEW_WEIGHT = 0.2, 0.25


@lowers("npu.ragged_dot")
def ragged_dot(lowering: Lowering, op: ir.Operation, lhs: View, rhs: View, sizes: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    if not (lhs.size and sizes.size):
        return lowering.zeros(op.result)
    cuts_rows = len(rhs.shape) > len(lhs.shape)
    types, is_for_array = _types(lowering, lhs, rhs, dtype)
    operands = [
        _addressable(lowering, x, own) for x, own in zip((lhs, rhs, sizes), (*types, sizes.dtype))
    ]
    # Two cores could not write the halves of one byte.
    result = Tensor(_wide(dtype) if dtype.is_packed else dtype, shape)
    product = RaggedDot(
        [view.base for view in operands if isinstance(view.base, Tensor)],
        [result],
        {},
        lowering.source,
        name_for(lowering.source, result),
        "rows" if cuts_rows else "depth",
        [*sizes.shape, *shape[-2:], lhs.shape[-1]],
        accesses=[],
        tiles=[],
    )
    product.avoids_array = bool(product.array_type) and not is_for_array
    product.accesses += map(View.access, [*operands, View.of(result)], product.axes)
    product.tiles = _best_tiles(product, lowering.target)
    lowering.append(product)
    return _addressable(lowering, View.of(result), dtype)


def _wide(dtype: DType) -> DType:
    return dtype if dtype.bits >= 32 else F32 if dtype.is_float else I32


def _types(builder: Builder, lhs: View, rhs: View, dtype: DType) -> tuple[list[DType], bool]:
    """The operands' if the array takes them, and otherwise that of their sum; and which it is."""
    types = [x.dtype if x.dtype.is_float == dtype.is_float else dtype for x in (lhs, rhs)]
    wide = F64 if F64 in types else _wide(dtype)
    if wide.bits > 32 or not builder.array_takes(*types):
        return [wide, wide], False
    return types, True


def _addressable(builder: Builder, x: View, dtype: DType) -> View:
    """A view of a tensor of this type."""
    if x.dtype is not dtype:
        x = builder.map("vconvert", dtype, x)
    return x if isinstance(x.base, Tensor) and x.base.dtype is dtype else View.of(builder.copy(x))


def _best_tiles(op: RaggedDot, target: Target) -> list[int]:
    matrix, groups = target.matrix, op.extents[GROUP]
    held = min(groups, _MAX_SIZES_HELD, target.sram.bytes // 128)
    units = matrix.rows, matrix.columns, matrix.rows
    sides = np.meshgrid(*map(_candidates, op.extents[ROW:], units), indexing="ij")
    footprint = sum(
        ceil_div(size, TILE_ALIGNMENT) * TILE_ALIGNMENT * slots
        for size, slots in ragged_buffers(op, [1, held, *sides]).values()
    )
    sides = tuple(side[footprint <= target.sram.bytes] for side in sides)
    if not sides[0].size:
        raise cannot_compile(op, f"no tiles fit the {target.sram.bytes} bytes of a core's SRAM")
    total = op.extents[op.ragged_axis]
    filled = min(groups, total)
    cycles = _SKEW_WEIGHT * _cycles(op, target, sides, 1, total)
    for factor in (1 - _SPREAD, 1 + _SPREAD):
        size = min(math.ceil(factor * total / filled), total)
        cycles += _cycles(op, target, sides, filled if op.ragged_axis == ROW else groups, size)
    best = np.argmin(cycles)
    return [1, held, *(int(side[best]) for side in sides)]


def _candidates(extent: int, unit: int) -> Sizes:
    """Powers of two below the array's size, and from there on, steps of a half or a third."""
    powers = 2.0 ** np.arange(extent.bit_length())
    sizes = np.concatenate([powers[powers < unit], unit * powers, 3 * unit * powers])
    return np.unique(np.minimum(sizes, extent))


def _cycles(
    op: RaggedDot, target: Target, sides: tuple[Sizes, ...], groups: int, size: int
) -> Sizes:
    """For each candidate, if each batch has so many groups of one size."""
    extents = {axis: op.extents[axis] for axis in (ROW, COLUMN, DEPTH)} | {op.ragged_axis: size}
    counts = {axis: ceil_div(extents[axis], side) for axis, side in zip(extents, sides)}
    tile = {axis: np.minimum(extents[axis], side) for axis, side in zip(extents, sides)}
    tile[op.ragged_axis] = ceil_div(size, counts[op.ragged_axis])
    tiles, steps = op.extents[BATCH] * groups * counts[ROW] * counts[COLUMN], counts[DEPTH]
    cores = np.minimum(tiles, target.cores)

    def moving(operand: int, *axes: int) -> Sizes:
        width, distances = (
            [*op.inputs, *op.outputs][operand].dtype.bytes,
            op.accesses[operand].distances,
        )
        dims = [(distances.get(axis, 0), tile[axis]) for axis in axes]
        in_hbm = hbm_cycles(target, width, dims, writes=operand < 0)
        in_sram = tile[axes[0]] * tile[axes[1]] * width
        return np.maximum(in_hbm * cores, in_sram / target.queue_rate)

    loading, storing = moving(0, ROW, DEPTH) + moving(1, DEPTH, COLUMN), moving(-1, ROW, COLUMN)
    if op.array_type:
        product = product_cycles(target, [tensor.dtype for tensor in op.inputs[:2]], *tile.values())
    else:
        product = ceil_div(math.prod(tile.values()), target.vector.lanes)
    # A slot is taken from its load's request until its product has left the array.
    latency = target.hbm.latency_cycles
    trip = latency + loading + product + target.matrix.rows + target.matrix.columns
    step = np.maximum(np.maximum(product, trip / OPERAND_SLOTS), _STEP_CYCLES)
    leaving = latency + storing + ceil_div(tile[ROW] * tile[COLUMN], target.vector.lanes)
    each = np.maximum(np.maximum(steps * step + _TILE_CYCLES, steps * loading + storing), leaving)
    return ceil_div(tiles, cores) * each + np.minimum(loading, product) + leaving
