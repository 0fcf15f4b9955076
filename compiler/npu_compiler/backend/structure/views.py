"""Data movement as views: a StableHLO value is strides over something that already exists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine, row_major_strides
from npu_compiler.backend.dialect.kernel import Access
from npu_compiler.backend.dialect.values import Integer, Register, Tensor
from npu_visa.dtypes import I32, I64, DType


def index_type(greatest: int) -> DType:
    return I64 if greatest >> 31 else I32


@dataclass(frozen=True, slots=True)
class Iota:
    """A base whose element at each offset is that offset. Its views are iotas."""

    # Wide enough for all of it, and so for any slice.
    dtype: DType


class View(NamedTuple):
    """The elements of `base` at offset + each index * stride + each register * step.

    A base that is an integer or a register is a splat: it gives those bits at every position.
    """

    base: Tensor | Integer | Iota
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    shifts: tuple[tuple[Register, int], ...] = ()

    @staticmethod
    def of(tensor: Tensor, shape: Sequence[int] | None = None, dtype: DType | None = None) -> View:
        shape = tensor.shape if shape is None else tuple(shape)
        if not tensor.size:
            return View.splat(0, dtype or tensor.dtype, shape)
        return View(tensor, dtype or tensor.dtype, shape, row_major_strides(shape))

    @staticmethod
    def splat(bits: Integer, dtype: DType, shape: Sequence[int] = ()) -> View:
        return View(bits, dtype, tuple(shape), (0,) * len(shape))

    @staticmethod
    def counting(dtype: DType, shape: Sequence[int], steps: Sequence[int] = (1,)) -> View:
        """Each element is the sum of its index * steps."""
        last = sum((extent - 1) * step for extent, step in zip(shape, steps))
        base = Iota(I64 if dtype.bits == 64 else index_type(last))
        return View(base, dtype, tuple(shape), tuple(steps))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_splat(self) -> bool:
        return isinstance(self.base, int | Register)

    @property
    def whole_tensor(self) -> Tensor | None:
        """The base, if this is all of it in its own order."""
        if not isinstance(self.base, Tensor) or self.offset or self.shifts:
            return None
        dense = row_major_strides(self.shape)
        in_order = all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense))
        covers = self.size * self.dtype.bytes == self.base.size * self.base.dtype.bytes
        return self.base if in_order and covers else None

    def access(self, axes: Sequence[int] | None = None) -> Access:
        """The access that walks each dimension by the given axis: by default, its own number."""
        axes = range(len(self.shape)) if axes is None else axes
        terms = [(a, s) for a, s, n in zip(axes, self.strides, self.shape) if s and n > 1]
        return Access(Affine.of(self.offset, terms), (), self.shifts)

    def transpose(self, permutation: Sequence[int]) -> View:
        shape = tuple([self.shape[dim] for dim in permutation])
        return self._replace(shape=shape, strides=tuple([self.strides[d] for d in permutation]))

    def broadcast(self, shape: Sequence[int], dims: Sequence[int] = ()) -> View:
        strides = [0] * len(shape)
        for dim, extent, stride in zip(dims, self.shape, self.strides):
            strides[dim] = stride if extent > 1 else 0
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def slice(
        self, starts: Sequence[Integer], shape: Sequence[int], steps: Sequence[int] | None = None
    ) -> View:
        offset, shifts = self.offset, self.shifts
        for start, stride in zip(starts, self.strides):
            if isinstance(start, int):
                offset += start * stride
            elif stride:
                shifts += ((start, stride),)
        strides = self.strides
        if steps is not None:
            strides = tuple([stride * step for stride, step in zip(strides, steps)])
        return View(self.base, self.dtype, tuple(shape), strides, offset, shifts)

    def pick(self, dim: int, index: int) -> View:
        """Fix one dimension's index, and drop the dimension."""
        rest = [other for other in range(len(self.shape)) if other != dim]
        return self._replace(offset=self.offset + index * self.strides[dim]).transpose(rest)

    def reverse(self, dims: Sequence[int]) -> View:
        starts = [n - 1 if dim in dims else 0 for dim, n in enumerate(self.shape)]
        steps = [-1 if dim in dims else 1 for dim in range(len(self.shape))]
        return self.slice(starts, self.shape, steps)

    def split(self, dim: int, outer: int) -> View:
        """Make two dimensions of one."""
        inner = self.shape[dim] // outer
        return self.unfold(dim, 0, (outer, inner), (inner, 1))

    def unfold(self, dim: int, first: int, *walks: tuple[int, int]) -> View:
        """Put a dimension for each (extent, step) in the place of one, starting from `first`."""
        stride = self.strides[dim]
        shape = (*self.shape[:dim], *(extent for extent, _ in walks), *self.shape[dim + 1 :])
        strides = (*self.strides[:dim], *(stride * s for _, s in walks), *self.strides[dim + 1 :])
        return self._replace(shape=shape, strides=strides, offset=self.offset + first * stride)

    def reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, or None if no strides can express that."""
        runs: list[tuple[int, int]] = []  # (extent, stride) of each evenly spaced stretch
        for extent, stride in zip(self.shape, self.strides):
            if extent > 1 and runs and runs[-1][1] == stride * extent:
                runs[-1] = (runs[-1][0] * extent, stride)
            elif extent > 1:
                runs.append((extent, stride))
        strides = []
        left = stride = 1
        for extent in reversed(shape):
            if extent > 1 and left == 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._replace(shape=tuple(shape), strides=tuple(reversed(strides)))
