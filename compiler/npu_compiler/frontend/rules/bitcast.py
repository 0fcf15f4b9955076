"""What only HLO has: hints to XLA itself, and bitcasts, which read one layout's bytes as another.

Tensors here have no layout, so a bitcast lists the elements in the order in which XLA would have
stored its operand, and takes them to be in the order in which XLA would store its result.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

import numpy as np

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import FRONTEND_ATTRIBUTES, attribute, integers_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, implements, shape_of
from npu_compiler.hlo import TILES
from npu_compiler.mlir import dtype_of, ir

Tiles = Sequence[Sequence[int]]


@decomposes("mhlo.add_dependency mhlo.domain")
@implements("AssumeGatherIndicesInBound")
def hint(op: ir.Operation, x: Tensor, *tokens: Tensor) -> Tensor:
    return x


@implements("xla.sdy.GlobalToLocalShape xla.sdy.LocalToGlobalShape")
def edge_of_a_manual_computation(op: ir.Operation, *operands: Tensor) -> tuple[Tensor, ...]:
    """The partitioner removes these, so here the one shard is the whole."""
    return operands


@decomposes("mhlo.bitcast")
def bitcast(op: ir.Operation, x: Tensor) -> Tensor:
    shape, dtype = shape_of(op), dtype_of(op.result.type)
    source_order, result_order = (
        integers_of(op, name, range(rank)[::-1])[::-1]
        for name, rank in (("source_layout", x.rank), ("result_layout", len(shape)))
    )
    x, major_first = x.transpose(source_order), tuple(shape[axis] for axis in result_order)
    notes = attribute(op, FRONTEND_ATTRIBUTES, {})
    source_tiles, tiles = json.loads(notes[TILES].value) if TILES in notes else ([], [])
    rank = max(map(len, tiles), default=0)
    if source_tiles == tiles and x.shape[x.rank - rank :] == major_first[len(shape) - rank :]:
        source_tiles = tiles = []  # The same tiles cut up the same axes.
    if any(not 0 < extent < 2**32 for tile in (*source_tiles, *tiles) for extent in tile):
        raise unsupported(op, "its tiles combine dimensions")
    for tile in source_tiles:
        x = _tile(x, tile)
    if x.size * x.dtype.bits != _stored_size(major_first, tiles) * dtype.bits:
        raise unsupported(op, "its operand and its result differ in size")
    ratio = dtype.bits // x.dtype.bits
    stored = (x.reshape(x.size // ratio, ratio) if ratio > 1 else x).bitcast(dtype)
    return _untile(stored, major_first, tiles).transpose(np.argsort(result_order).tolist())


def _tiled_shape(shape: b.Shape, tile: Sequence[int]) -> b.Shape:
    """The leading axes, the number of tiles along each of the others, and then the tile."""
    shape = (1,) * (len(tile) - len(shape)) + shape
    counts = (-(-extent // step) for extent, step in zip(shape[-len(tile) :], tile))
    return (*shape[: -len(tile)], *counts, *tile)


def _stored_size(shape: b.Shape, tiles: Tiles) -> int:
    return _stored_size(_tiled_shape(shape, tiles[0]), tiles[1:]) if tiles else math.prod(shape)


def _interleaving(tiled: b.Shape, rank: int) -> tuple[list[int], b.Shape]:
    """The order of axes that puts each count beside its tile's, and the shape that they make."""
    lead = len(tiled) - 2 * rank
    pairs = [(axis, axis + rank) for axis in range(lead, lead + rank)]
    order = [*range(lead), *(axis for pair in pairs for axis in pair)]
    return order, (*tiled[:lead], *(tiled[count] * tiled[step] for count, step in pairs))


def _tile(x: Tensor, tile: Sequence[int]) -> Tensor:
    tiled = _tiled_shape(x.shape, tile)
    order, padded = _interleaving(tiled, len(tile))
    x = x[(None,) * (len(padded) - x.rank)]
    x = b.pad(x, 0, [0] * x.rank, [whole - extent for whole, extent in zip(padded, x.shape)])
    return x.reshape(*(tiled[axis] for axis in order)).transpose(np.argsort(order).tolist())


def _untile(stored: Tensor, shape: b.Shape, tiles: Tiles) -> Tensor:
    if not tiles:
        return stored.reshape(*shape)
    tiled = _tiled_shape(shape, tiles[0])
    order, padded = _interleaving(tiled, len(tiles[0]))
    x = _untile(stored, tiled, tiles[1:]).transpose(order).reshape(*padded)
    return x[(*[0] * (x.rank - len(shape)), *map(slice, shape))]
