"""Where a scatter's updates go, and how they can be seen as rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.gather import (
    batching_axes,
    clamp_index,
    index_columns,
    offset_of,
)
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import PRED, DType


class RowLayout(NamedTuple):
    """The result as `rows` by `width`, and the updates as `updates` by `width`.

    Both divide evenly into `batches`, each of which updates only its own rows.
    """

    rows: int
    width: int
    updates: int
    batches: int
    # How far apart a row's elements lie in the result.
    stride: int
    # The result's dimensions that lie along a row.
    row_dims: range
    # The axes that count the updates, and then those that lie along a row.
    outer_axes: list[int]
    inner_axes: list[int]


class ScatterSpace:
    """The iteration space of a scatter.

    Its axes are the updates' dimensions in `order`: first those of the indices, then the window's.
    """

    def __init__(
        self, op: ir.Operation, shape: tuple[int, ...], indices: View, updates: tuple[int, ...]
    ) -> None:
        numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
        window_dims, vector_dim = numbers.update_window_dims, numbers.index_vector_dim
        self.shape = shape
        self.index_rank = rank = len(updates) - len(window_dims)
        self.order = [dim for dim in range(len(updates)) if dim not in window_dims] + window_dims
        self.extents = tuple(updates[dim] for dim in self.order)

        batch_dims = numbers.input_batching_dims, numbers.scatter_indices_batching_dims
        batching = batching_axes(*batch_dims, vector_dim, range(rank))
        unsliced = {*numbers.inserted_window_dims, *batching}
        sliced = (dim for dim in range(len(shape)) if dim not in unsliced)
        # By dimension of the result: the axis that walks it, and the indices that displace it.
        self._walks = batching | dict(zip(sliced, itertools.count(rank)))
        columns = index_columns(indices, vector_dim)
        self._starts = dict(zip(numbers.scattered_dims_to_operand_dims, columns))

        is_promised = "unique_indices" in op.attributes and op.attributes["unique_indices"].value
        rivals = (self.extents[axis] for axis in range(rank) if axis not in batching.values())
        self.is_unique: bool = is_promised or math.prod(rivals) == 1

    def steps(self, strides: Sequence[int]) -> list[int]:
        """How far each axis moves through a result of these strides."""
        steps = {axis: strides[dim] for dim, axis in self._walks.items()}
        return [steps.get(axis, 0) for axis in range(len(self.extents))]

    def position(
        self,
        builder: Builder,
        axes: Sequence[int],
        strides: Sequence[int],
        dtype: DType,
        dropped: int,
        period: int = 0,
    ) -> View:
        """Where each update starts in a result of these strides, modulo any `period`.

        A window that does not lie wholly inside is `dropped` whole, as XLA drops it.
        """
        own = [axes.index(axis) for axis in range(self.index_rank)]
        indices = [builder.read(column, own) for column in self._starts.values()]
        starts = [
            clamp_index(builder, index, self.shape[dim] - self._extent(dim))
            for dim, index in zip(self._starts, indices)
        ]
        offset = offset_of(builder, starts, [strides[dim] for dim in self._starts], dtype)
        steps, extents = self.steps(strides), [self.extents[axis] for axis in axes]
        walk = View.counting(dtype, extents, [steps[axis] for axis in axes])
        if walk.access().axes:
            start = builder.read(walk)
            if period:
                start = builder.node("vrem", dtype, start, builder.splat(period, dtype))
            offset = builder.node("vadd", dtype, offset, start)
        for index, start in zip(indices, starts):
            is_inside = builder.node("veq", PRED, index, start)
            offset = builder.node(
                "vselect", dtype, is_inside, offset, builder.splat(dropped, dtype)
            )
        return builder.compute(offset, extents)

    def row_layout(self, min_width: int) -> RowLayout:
        """A row is a run of dimensions that every window covers, so no two overlap in part.

        It is the contiguous run if that has `min_width` elements, and otherwise the widest.
        """
        shape, rank = self.shape, len(self.shape)
        runs = [range(rank, rank)]
        for is_covered, dims in itertools.groupby(range(rank), self._is_covered):
            if is_covered:
                run = list(dims)
                runs.insert(0, range(run[0], run[-1] + 1))

        def width_of(run: range) -> int:
            return math.prod(shape[dim] for dim in run)

        row = max(runs, key=lambda r: (r.stop == rank and width_of(r) >= min_width, width_of(r)))
        inner = [self._walks[dim] for dim in row if shape[dim] > 1]
        outer = [axis for axis in range(len(self.extents)) if axis not in inner]
        batches, first = 1, next((dim for dim in range(rank) if shape[dim] > 1), None)
        if first is not None and first not in row and self._extent(first) == shape[first]:
            batches = shape[first]
            outer.sort(key=lambda axis: axis != self._walks[first])
        width = width_of(row)
        rows, count = math.prod(shape) // width, math.prod(self.extents) // width
        stride = math.prod(shape[row.stop :]) if width > 1 else 1
        return RowLayout(rows, width, count, batches, stride, row, outer, inner)

    def _extent(self, dim: int) -> int:
        """How much of a dimension of the result is walked."""
        return self.extents[self._walks[dim]] if dim in self._walks else 1

    def _is_covered(self, dim: int) -> bool:
        is_window = self._walks.get(dim, -1) >= self.index_rank
        return self.shape[dim] == 1 or (is_window and self._extent(dim) == self.shape[dim])
