"""What a kernel's refs stand for while its body is traced, and the copies between them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.state import discharge, indexing, types

from libnpu._jax.pallas import ops
from libnpu._jax.pallas.ops import Refusal
from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.structure.views import View
from npu_visa.dtypes import DTYPES, U8

# A Python int, or a traced one.
Number = Any


@dataclasses.dataclass(eq=False)
class Memory:
    variable: Any  # The jaxpr's, which outlasts a trace.
    shape: tuple[int, ...]
    dtype: Any


@dataclasses.dataclass(eq=False)
class Sram(Memory):
    value: Any


@dataclasses.dataclass(eq=False)
class Hbm(Memory):
    operand: int  # Among the grid's, counting inputs and then outputs.
    is_written: bool = False


class Ref(NamedTuple):
    memory: Any
    transforms: Sequence[Any] = ()

    @staticmethod
    def of(ref: Any) -> Ref:
        if not isinstance(ref, types.TransformedRef):
            if not isinstance(ref, Memory):
                raise Refusal("choosing among refs")
            return Ref(ref)
        memory, inner = Ref.of(ref.ref)
        return Ref(memory, (*inner, *ref.transforms))


class Region(NamedTuple):
    """It lies within its memory. `sizes` are its extents as the author wrote them."""

    memory: Any
    dtype: Any
    offset: int
    shifts: tuple[tuple[Number, int], ...]
    extents: tuple[Number, ...]
    strides: tuple[int, ...]
    sizes: tuple[Number, ...]
    limits: tuple[int, ...]

    @staticmethod
    def whole(memory: Any, shape: Sequence[int], dtype: Any) -> Region:
        dims = tuple(shape)
        return Region(memory, dtype, 0, (), dims, row_major_strides(dims), dims, dims)

    @property
    def is_static(self) -> bool:
        return all(isinstance(extent, int) for extent in self.extents)

    @property
    def bytes(self) -> Number:
        return math.prod(self.sizes) * np.dtype(self.dtype).itemsize

    def shifted(self, index: Number, step: int) -> Region:
        if isinstance(index, int):
            return self._replace(offset=self.offset + index * step)
        return self._replace(shifts=(*self.shifts, (index, step)))


def number(value: Any) -> Number:
    return value.astype(jnp.int32) if isinstance(value, jax.core.Tracer) else int(value)


def _minimum(a: Number, b: Number) -> Number:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else jnp.minimum(a, b)


def clamped(value: Number, most: int) -> Number:
    return max(min(value, most), 0) if isinstance(value, int) else jnp.clip(value, 0, most)


def region_of(ref: Ref) -> Region | None:
    """None unless strides can describe it."""
    region: Region | None = Region.whole(ref.memory, ref.memory.shape, ref.memory.dtype)
    for transform in ref.transforms:
        region = region and _transformed(region, transform)
    return region


def _transformed(region: Region, transform: Any) -> Region | None:
    if isinstance(transform, indexing.NDIndexer):
        return _indexed(region, transform.indices)
    if isinstance(transform, types.ReshapeTransform):
        return reshaped(region, transform.shape)
    if isinstance(transform, types.BitcastTransform):
        is_as_wide = jax.dtypes.itemsize_bits(transform.dtype) == jax.dtypes.itemsize_bits(
            region.dtype
        )
        return region._replace(dtype=transform.dtype) if is_as_wide else None
    return None


def reshaped(region: Region, shape: Sequence[int]) -> Region | None:
    if not region.is_static or not 0 < math.prod(shape) == math.prod(region.extents):
        return None
    view, dims = View(0, U8, region.extents, region.strides).reshape(shape), tuple(shape)
    return view and region._replace(extents=dims, strides=view.strides, sizes=dims, limits=dims)


def _indexed(region: Region, indices: Sequence[Any]) -> Region | None:
    """As in a dynamic slice, a start is clamped. A traced size is cut short at the end instead."""
    dims = []
    for index, extent, stride, limit in zip(indices, region.extents, region.strides, region.limits):
        if not isinstance(index, indexing.Slice):
            if np.ndim(index):
                return None
            region = region.shifted(clamped(number(index), limit - 1), stride)
            continue
        size, step = number(index.size), index.stride
        if isinstance(size, int):
            most = min(size, (limit + step - 1) // step)
            start = clamped(number(index.start), limit - 1 - (most - 1) * step)
            kept = (
                most
                if isinstance(extent, int)
                else clamped((extent - start + step - 1) // step, most)
            )
        else:
            start, most = clamped(number(index.start), limit), (limit + step - 1) // step
            room = extent - start if step == 1 else (extent - start + step - 1) // step
            kept = clamped(_minimum(size, room), most)
        region = region.shifted(start, stride)
        dims.append((kept, stride * step, size, most))
    extents, strides, sizes, limits = zip(*dims) if dims else ((),) * 4
    return region._replace(extents=extents, strides=strides, sizes=sizes, limits=limits)


def read(ref: Ref) -> Any:
    memory = ref.memory
    if isinstance(memory, Sram):
        return discharge.transform_array(memory.value, ref.transforms)
    if (region := region_of(ref)) is None:
        return discharge.transform_array(read(Ref(memory)), ref.transforms)
    return _fetched(region)


def swap(ref: Ref, value: Any, wants_old: bool = False) -> Any:
    memory = ref.memory
    if isinstance(memory, Sram):
        old, memory.value = discharge.transform_swap_array(memory.value, ref.transforms, value)
    elif (region := region_of(ref)) is None:
        old, whole = discharge.transform_swap_array(read(Ref(memory)), ref.transforms, value)
        swap(Ref(memory), whole)
    else:
        old = _fetched(region) if wants_old else None
        _spill(region, value)
    return old


def copy(to: Ref, origin: Ref) -> None:
    """On this chip."""
    ends = region_of(to), region_of(origin)
    in_hbm = [isinstance(each.memory, Hbm) for each in (to, origin)]
    if ends[0] is None or ends[1] is None or (not any(in_hbm) and ends[0].is_static):
        swap(to, read(origin))
    elif not any(in_hbm):
        raise Refusal("a copy of a traced size from SRAM to SRAM")
    else:
        dma(ends[0], matched(ends[1], ends[0]))


def matched(origin: Region, to: Region) -> Region:
    is_alike = len(origin.extents) == len(to.extents) and all(
        a == b for a, b in zip(origin.sizes, to.sizes) if isinstance(a, int) and isinstance(b, int)
    )
    region = origin if is_alike else to.is_static and reshaped(origin, to.extents)
    if not region or np.dtype(origin.dtype).itemsize != np.dtype(to.dtype).itemsize:
        raise Refusal("a copy between refs of different shapes or widths")
    return region


def dma(to: Region, origin: Region, chip: Number | None = None) -> None:
    """At least one end is in HBM. Both are if `to` is on another `chip`."""
    limits = [min(pair) for pair in zip(to.limits, origin.limits)]
    if 0 in limits:
        return
    dims = [
        (_minimum(a, b), limit, to_stride, from_stride)
        for a, b, limit, to_stride, from_stride in zip(
            to.extents, origin.extents, limits, to.strides, origin.strides
        )
    ]
    dims = [dim for dim in dims if not (isinstance(dim[0], int) and dim[0] == 1)]

    def described(end: Region, column: int) -> dict[str, Any]:
        operand = end.memory.operand if isinstance(end.memory, Hbm) else None
        steps, strides = [step for _, step in end.shifts], [dim[column] for dim in dims]
        return {"operand": operand, "offset": end.offset, "steps": steps, "strides": strides}

    config = {
        "to": described(to, 2),
        "origin": described(origin, 3),
        "dtype": next(name for name, each in DTYPES.items() if each.numpy == np.dtype(to.dtype)),
        "extents": [(n, False) if isinstance(n, int) else (limit, True) for n, limit, *_ in dims],
    }
    scalars = [index for index, _ in (*to.shifts, *origin.shifts)]
    scalars += [extent for extent, *_ in dims if not isinstance(extent, int)]
    if isinstance(to.memory, Hbm):
        to.memory.is_written = True
        first = origin.memory.value if isinstance(origin.memory, Sram) else chip
        ops.call("dma", config, scalars if first is None else [first, *scalars])
    else:
        prior = [] if to.memory.value is None else [to.memory.value]
        (to.memory.value,) = ops.call("dma", config, [*prior, *scalars], to.memory)


def _temporary(region: Region, value: Any) -> Region:
    return Region.whole(Sram(None, region.limits, region.dtype, value), region.limits, region.dtype)


def _fetched(region: Region) -> Any:
    is_filled = region.is_static and 0 not in region.limits
    tile = _temporary(region, None if is_filled else jnp.zeros(region.limits, region.dtype))
    dma(tile, region)
    return tile.memory.value


def _spill(region: Region, value: Any) -> None:
    dma(region, _temporary(region, value))
