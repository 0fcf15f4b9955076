"""Sorting and selection as loops of ordinary ops, for where the core's `sort` will not do.

That is in a Pallas kernel, whose arrays are in SRAM already, and for a comparator that is more than
vector instructions on the two elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.builder import Tensor
from npu_visa.dtypes import I32

# Whether the first list of keys goes strictly before the second.
Precedes = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


def merge_exchange(
    keys: Sequence[Tensor], precedes: Precedes, axis: int
) -> tuple[list[Tensor], Tensor]:
    """The sorted keys, and where each came from.

    This is Batcher's merge exchange (Knuth 5.2.2, algorithm M), which suits any length. A step
    compares i with i + d wherever i & p == r. The log² steps are one loop, in which each array is
    laid out twice over, so that its rotations by d are slices.
    """
    shape = keys[0].shape
    axis %= len(shape)
    length = shape[axis]
    top = 1 << (length - 1).bit_length() - 1

    def twice(x: Tensor) -> Tensor:
        others = [i for i in range(x.rank + 1) if i != axis]
        repeated = x.broadcast(b.with_extent(shape, axis, 2, length), others)
        return repeated.reshape(*b.with_extent(shape, axis, 2 * length))

    def step(p: Tensor, q: Tensor, r: Tensor, d: Tensor, *doubled: Tensor) -> list[Tensor]:
        i = b.iota([length])
        is_lower = ((i & p).eq(r) & (i < length - d)).broadcast(shape, [axis])
        is_upper = (((i - d) & p).eq(r) & (i >= d)).broadcast(shape, [axis])
        mine = [x.slice(axis, 0, length) for x in doubled]
        theirs = [
            b.where(is_lower, *(b.dynamic_slice(x, {axis: at}, shape) for at in (d, length - d)))
            for x in doubled
        ]
        # Asking only whether the later one goes first makes the sort stable, and makes the two
        # sides of a pair agree even if the comparator is no ordering.
        was_first = mine[0] < theirs[0]
        pairs = list(zip(mine, theirs, strict=True))
        earlier = [b.where(was_first, own, other) for own, other in pairs[1:]]
        later = [b.where(was_first, other, own) for own, other in pairs[1:]]
        goes_first = was_first ^ precedes(later, earlier)
        swaps = b.where(goes_first, is_upper, is_lower)
        is_merged, half = q.eq(p), p / 2
        # The next p, q, r and d: once this p's merge is over, and until then.
        restarted: list[Tensor | int] = [half, top, 0, half]
        advanced = [p, q / 2, p, q - p]
        return [
            *(b.where(is_merged, *choices) for choices in zip(restarted, advanced, strict=True)),
            *(twice(b.where(swaps, other, own)) for own, other in pairs),
        ]

    initial = [*map(b.scalar, (top, top, 0, top)), *map(twice, (b.iota(shape, axis), *keys))]
    doubled = b.while_loop(lambda p, *_: p > 0, step, initial)[4:]
    order, *ordered = (x.slice(axis, 0, length) for x in doubled)
    return ordered, order


def select_least(key: Tensor, count: int, axis: int) -> Tensor:
    """Where the least integers are, found one at a time. A tie goes to the lower position."""
    length, (least, greatest) = key.shape[axis], b.limits(key.dtype)

    def select(n: Tensor, found: Tensor, last: Tensor, last_at: Tensor) -> list[Tensor]:
        at = b.iota(key.shape, axis)
        remains = (key > last) | (key.eq(last) & (at > last_at))
        best = b.reduce("minimum", b.where(remains, key, greatest), [axis], keep=True)
        holders = b.where(remains & key.eq(best), at, length)
        best_at = b.reduce("minimum", holders, [axis], keep=True)
        return [b.put(found, axis, n, best_at), best, best_at]

    one = b.with_extent(key.shape, axis, 1)
    found = b.full(b.with_extent(key.shape, axis, count), 0, I32)
    return b.repeat(count, select, [found, b.full(one, least, key.dtype), b.full(one, -1, I32)])[0]
