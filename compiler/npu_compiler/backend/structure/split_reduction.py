"""Split a long reduction among the cores, when its result is too small to keep them all busy.

    %s = radd %x[d0] over d0       →       %parts[d1] = radd %x[d0 + d1 * n / cores] over d0
                                           %s = radd %parts[d1] over d1

For a product, this is what GPU libraries call split-K.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import LOAD, PRODUCTS, Kernel, Node, post_order
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.views import View
from npu_visa.target import Target

# Splitting costs a second kernel, so the loads must take many round trips to HBM,
_MIN_LATENCIES = 16
# and must be many times the size of the parts.
_MIN_SHRINKAGE = 16


def split_reduction(
    builder: Builder, total: Node, extents: Sequence[int], rank: int
) -> tuple[Node, list[int]]:
    """Add a kernel for the partial results if that pays. `total` folds the axes after `rank`.

    Give the node that stands for `total` from then on, and the extents of its kernel.
    """
    axis = _axis_to_split(builder.target, total, extents, rank)
    if axis is None:
        return total, [*extents]
    cores, part = builder.target.cores, len(extents)
    kernel = Kernel([*extents, cores], [])
    kernel.extents[axis] //= cores
    within = ((axis, 1),) if kernel.extents[axis] > 1 else ()
    for node in post_order([total]):
        node.substitute({axis: Affine(0, (*within, (part, kernel.extents[axis])))})
    total.folded -= {part}
    parts, axes = View.of(Tensor(total.dtype, (cores, *extents[:rank]))), [part, *range(rank)]
    kernel.stores.append(builder.store(total, parts, axes))
    builder.append(kernel)
    again = "radd" if total.op in PRODUCTS else total.op
    return builder.fold(again, total.dtype, [part], builder.read(parts, axes)), [*extents, cores]


def _axis_to_split(target: Target, total: Node, extents: Sequence[int], rank: int) -> int | None:
    loaded = sum(
        min(node.tensor.size, math.prod(extents[axis] for axis in node.access.axes))
        * node.dtype.bytes
        for node in post_order([total])
        if node.op == LOAD
    )
    is_long = loaded / target.hbm_rate > _MIN_LATENCIES * target.hbm.latency_cycles
    parts_bytes = target.cores * math.prod(extents[:rank]) * total.dtype.bytes
    is_worthwhile = target.cores > 1 and is_long and loaded >= _MIN_SHRINKAGE * parts_bytes
    if not is_worthwhile or math.prod(extents[rank:]) == target.cores:
        return None
    return next((axis for axis in sorted(total.folded) if extents[axis] % target.cores == 0), None)
