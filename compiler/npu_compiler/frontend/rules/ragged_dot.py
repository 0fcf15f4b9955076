"""Products whose left operand is cut into groups, of sizes that only the running program knows.

They become `npu.ragged_dot` of real operands and sizes [b, g], which has two forms:

    [b, m, k] by [b, g, k, n] gives [b, m, n], with the groups along m
    [b, m, k] by [b, k, n] gives [g, b, m, n], with the groups along k
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.open_kernels import is_in_kernel
from npu_compiler.frontend.rules.table import decomposes, shape_of
from npu_compiler.mlir import dtype_of, ir, stablehlo
from npu_visa.dtypes import F32, I64, DType, Kind

_KINDS = "lhs_batching rhs_batching lhs_contracting rhs_contracting lhs_ragged rhs_group".split()  # noqa: SIM905


def ragged_dimensions(op: ir.Operation) -> list[list[int]]:
    """CHLO and MHLO nest these lists differently, but print them alike."""
    text = str(op.attributes["ragged_dot_dimension_numbers"])
    lists = dict(re.findall(r"(\w+)_dimensions = \[([^\]]*)\]", text))
    return [list(map(int, re.findall(r"\d+", lists.get(kind, "")))) for kind in _KINDS]


@decomposes("chlo.ragged_dot mhlo.ragged_dot")
def ragged_dot(op: ir.Operation, lhs: Tensor, rhs: Tensor, sizes: Tensor) -> Tensor:
    lhs_batch, rhs_batch, lhs_folded, rhs_folded, (ragged,), grouped = ragged_dimensions(op)
    shape, dtype = shape_of(op), dtype_of(op.result.type)
    if ragged in lhs_batch:  # Every element of the batch has its own product anyway.
        numbers = stablehlo.DotDimensionNumbers.get(lhs_batch, rhs_batch, lhs_folded, rhs_folded)
        return b.emit("dot_general", [lhs, rhs], shape, dtype, dot_dimension_numbers=numbers)

    rows = [axis for axis in range(lhs.rank) if axis not in (*lhs_batch, *lhs_folded)]
    columns = [axis for axis in range(rhs.rank) if axis not in (*rhs_batch, *rhs_folded, *grouped)]
    # The sizes may differ along the batch, and along the axes of its kind before the ragged one.
    # Those join the batch. The others of its kind go inside it, and make each group longer.
    same_kind = lhs_folded if ragged in lhs_folded else rows
    varying = [*lhs_batch, *same_kind[: same_kind.index(ragged)]][: sizes.rank - 1]
    if sizes.shape[:-1] != tuple(lhs.shape[axis] for axis in varying):
        raise unsupported(op, "its group sizes do not match its left operand")
    if not (lhs.size and sizes.size):
        return b.full(shape, 0, dtype)
    outer = varying[len(lhs_batch) :]
    inner = [ragged, *(axis for axis in same_kind if axis != ragged and axis not in outer)]
    batch, groups = [lhs.shape[axis] for axis in (*lhs_batch, *outer)], sizes.shape[-1]
    if (length := math.prod(lhs.shape[axis] for axis in inner[1:])) > 1:
        sizes = sizes.astype(I64) * length
    sizes = sizes.broadcast([*batch, groups], [*range(len(varying)), len(batch)])
    sizes = sizes.reshape(math.prod(batch), groups)
    multiply = functools.partial(_product, sizes=sizes, is_masked=is_in_kernel(op))

    if ragged in lhs_folded:
        partner = dict(zip([*lhs_batch, *lhs_folded], [*rhs_batch, *rhs_folded]))
        x = _merged(lhs, [*lhs_batch, *outer], rows, inner)
        y = _merged(
            rhs, *([partner[a] for a in own] for own in (lhs_batch + outer, inner)), columns
        )
        if not outer:
            return multiply(x, y, dtype).reshape(*shape)
        terms = multiply(x, y, F32 if dtype.is_float and dtype.bits < 32 else dtype)
        terms = terms.reshape(groups, *batch, *terms.shape[2:])
        total = b.reduce("add", terms, range(1 + len(lhs_batch), 1 + len(batch)))
        return total.astype(dtype).reshape(*shape)

    y = _merged(rhs, rhs_batch, grouped, rhs_folded, columns)
    repeats = math.prod(batch[len(lhs_batch) :])
    y = y.broadcast([y.shape[0], repeats, *y.shape[1:]], [0, 2, 3, 4])
    x = _merged(lhs, [*lhs_batch, *outer], inner, lhs_folded)
    result = multiply(x, y.reshape(x.shape[0], *y.shape[2:]), dtype)
    order = [*lhs_batch, *outer, *inner]
    result = result.reshape(*(lhs.shape[axis] for axis in order), result.shape[-1])
    return result.transpose([*map(order.index, (*lhs_batch, *rows)), len(order)]).reshape(*shape)


def _merged(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """An axis for each group of axes."""
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(*shape)


def _product(x: Tensor, y: Tensor, dtype: DType, sizes: Tensor, is_masked: bool) -> Tensor:
    if dtype.kind is Kind.COMPLEX:
        real = functools.partial(
            _product, dtype=b.part_type(dtype), sizes=sizes, is_masked=is_masked
        )
        x, y = x.astype(dtype), y.astype(dtype)
        return b.make_complex(
            real(x.real, y.real) - real(x.imag, y.imag), real(x.real, y.imag) + real(x.imag, y.real)
        )
    x, y = (z.astype(dtype) if z.is_complex else z for z in (x, y))
    if is_masked:
        return _masked_product(x, y, dtype, sizes)
    shape = (*x.shape[:2], y.shape[-1])
    shape = shape if y.rank > x.rank else (sizes.shape[1], *shape)
    return b.emit("npu.ragged_dot", [x, y, sizes], shape, dtype)


def _masked_product(x: Tensor, y: Tensor, dtype: DType, sizes: Tensor) -> Tensor:
    """Blocks in SRAM have fixed extents, so there each group takes a whole product."""
    ends = b.running("add", sizes, 1)

    def members(z: Tensor, axis: int) -> Tensor:
        """Its first axes are the batch and the group."""
        end, size = (each.broadcast(z.shape, [0, 1]) for each in (ends, sizes))
        at = b.iota(z.shape, axis, sizes.dtype)
        return b.where((at >= end - size) & (at < end), z, 0)

    def for_each_group(z: Tensor) -> Tensor:
        return z.broadcast([*sizes.shape, *z.shape[1:]], [0, 2, 3]).astype(dtype)

    if y.rank > x.rank:
        return b.reduce("add", members(b.matmul(for_each_group(x), y.astype(dtype)), 2), [1])
    return b.matmul(members(for_each_group(x), 3), members(for_each_group(y), 2)).move_axis(1, 0)
