"""Bring a sort to the core's form: only equal elements tie, and the greatest keys go last.

    sort %x, %v by f(a) < f(b)      →      sort f(%x), iota, %x, %v by the first two

The positions settle ties, which makes a sorting network stable.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import value_of
from npu_compiler.frontend.blocks import is_used
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.open_kernels import is_in_kernel
from npu_compiler.frontend.regions import ScalarFunction
from npu_compiler.frontend.rules.sorting.keys import keys_of
from npu_compiler.frontend.rules.sorting.loops import Precedes, merge_exchange
from npu_compiler.frontend.rules.table import decomposes
from npu_compiler.mlir import ir
from npu_visa.dtypes import I32, U32, Kind

_IS_TOTAL = "npu.is_total"
# More arrays than this would crowd SRAM, so they are gathered once the keys are sorted.
_MAX_CARRIED = 8


@decomposes("sort")
def sort(op: ir.Operation, *inputs: Tensor) -> list[Tensor] | None:
    if _IS_TOTAL in op.attributes:
        return None
    used = [i for i, result in enumerate(op.results) if is_used(result)]
    axis = value_of(op, "dimension", -1)
    moved = sort_with(op, ScalarFunction.of(op), inputs, [inputs[i] for i in used], axis)
    results = dict(zip(used, moved, strict=True))
    return [results.get(i, x) for i, x in enumerate(inputs)]


def sort_with(
    op: ir.Operation,
    comparator: ScalarFunction,
    inputs: Sequence[Tensor],
    arrays: Sequence[Tensor],
    axis: int,
) -> list[Tensor]:
    """The arrays, in the order that the comparator puts `inputs` in."""
    read = [i for i in range(len(inputs)) if comparator.reads(2 * i) or comparator.reads(2 * i + 1)]
    if not read or not arrays or inputs[0].shape[axis] < 2:
        return list(arrays)
    if len(arrays) > _MAX_CARRIED:
        (order,) = sort_with(op, comparator, inputs, [b.iota(inputs[0].shape, axis)], axis)
        return [permute(x, order, axis) for x in arrays]
    if keys := keys_of(comparator, inputs):
        return sort_by(op, keys, arrays, axis)

    def precedes(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        sides = [dict(zip(read, side, strict=True)) for side in (left, right)]
        return comparator(*(side.get(i) for i in range(len(inputs)) for side in sides))[0]

    def precedes_stably(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        (*p, p_at), (*q, q_at) = left, right
        is_earlier = p_at < q_at
        goes_first = b.where(is_earlier, ~precedes(q, p), precedes(p, q))
        return b.where(b.maximum(p_at, q_at) < length, goes_first, is_earlier)

    keys, length = [inputs[i] for i in read], inputs[0].shape[axis]
    are_plain = not any(key.is_complex or key.dtype.is_packed for key in keys)
    if is_in_kernel(op) or not are_plain or not comparator.is_closed():
        return _by_merge_exchange(keys, precedes, arrays, axis)
    return _by_network([*keys, b.iota(keys[0].shape, axis)], precedes_stably, arrays, axis, length)


def sort_by(
    op: ir.Operation,
    keys: Sequence[Tensor],
    arrays: Sequence[Tensor],
    axis: int,
    count: int | None = None,
) -> list[Tensor]:
    """The arrays' first `count` elements, in the ascending order of some integer keys."""
    shape = keys[0].shape
    count = shape[axis] if count is None else count
    if shape[axis] < 2 or not keys[0].size:
        return [x.slice(axis, 0, count) for x in arrays]
    if is_in_kernel(op):
        ordered = _by_merge_exchange(keys, _is_less, arrays, axis)
        return [x.slice(axis, 0, count) for x in ordered]
    # Ties matter only if something else tells the elements apart.
    if any(_find(keys, x, axis) is None for x in arrays):
        keys = [*keys, b.iota(shape, axis)]
    last = next((i for i, key in enumerate(keys) if _is_position(key, axis)), None)
    if last == 1 and keys[0].dtype.bits + (shape[axis] - 1).bit_length() <= 32:
        return _by_packed_key(keys[0], arrays, axis, count)
    return _by_network(keys if last is None else keys[: last + 1], _is_less, arrays, axis, count)


def _is_position(x: Tensor, axis: int) -> bool:
    counter = x.defined_by("iota")
    is_along = counter is not None and value_of(counter, "iota_dimension") == axis % x.rank
    return is_along and not x.dtype.is_float and x.dtype.bits >= 32


def permute(x: Tensor, order: Tensor, axis: int) -> Tensor:
    return order.astype(x.dtype) if _is_position(x, axis) else b.take_along(x, order, axis)


def _is_less(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    is_less = left[-1] < right[-1]
    for p, q in zip(left[-2::-1], right[-2::-1], strict=True):
        is_less = b.where(is_less, p <= q, p < q)
    return is_less


def _find(arrays: Sequence[Tensor], x: Tensor, axis: int) -> int | None:
    """Which of them has the same elements, maybe as another type."""
    counts = _is_position(x, axis)
    alike = (y.value == x.value or (counts and _is_position(y, axis)) for y in arrays)
    return next((i for i, is_alike in enumerate(alike) if is_alike), None)


def _index(arrays: Sequence[Tensor], x: Tensor, axis: int) -> int:
    found = _find(arrays, x, axis)
    assert found is not None
    return found


def _by_merge_exchange(
    keys: Sequence[Tensor], precedes: Precedes, arrays: Sequence[Tensor], axis: int
) -> list[Tensor]:
    ordered, order = merge_exchange(keys, precedes, axis)
    found = ((x, _find(keys, x, axis)) for x in arrays)
    return [permute(x, order, axis) if i is None else ordered[i].astype(x.dtype) for x, i in found]


def _by_packed_key(key: Tensor, arrays: Sequence[Tensor], axis: int, count: int) -> list[Tensor]:
    """A narrow key and its position make one integer, which takes one instruction to compare."""
    word, spare = I32 if key.dtype.kind is Kind.SIGNED else U32, 32 - key.dtype.bits
    known = [key, b.iota(key.shape, axis, word)]
    packed = key.astype(word) << spare | known[1]
    others = [x for x in arrays if _find(known, x, axis) is None]
    packed, *moved = _by_network([packed], _is_less, [packed, *others], axis, count)
    ordered = [packed >> spare, packed & (1 << spare) - 1, *moved]
    return [ordered[_index([*known, *others], x, axis)].astype(x.dtype) for x in arrays]


def _by_network(
    keys: Sequence[Tensor], precedes: Precedes, arrays: Sequence[Tensor], axis: int, count: int
) -> list[Tensor]:
    """Elements whose keys tie must be equal in all the arrays."""
    parts = [[x.real, x.imag] if x.is_complex else [x] for x in arrays]
    operands = list(keys)
    for part in itertools.chain(*parts):
        if _find(operands, part, axis) is None:
            operands.append(part)

    def compare(*elements: Tensor) -> list[Tensor]:
        return [precedes(*(elements[side : 2 * len(keys) : 2] for side in range(2)))]

    types = [x.value.type for x in operands]
    op = b.create("sort", operands, types, 1, dimension=axis % keys[0].rank, **{_IS_TOTAL: True})
    scalars = [b.tensor_type((), x.dtype) for x in operands for _ in range(2)]
    b.fill_region(op.regions[0], scalars, compare)

    def ordered(x: Tensor) -> Tensor:
        result = op.results[_index(operands, x, axis)]
        return Tensor.of(result).slice(axis, 0, count).astype(x.dtype)

    return [b.make_complex(*map(ordered, x)) if len(x) == 2 else ordered(*x) for x in parts]
