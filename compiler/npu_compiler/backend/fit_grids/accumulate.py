"""Let the matrix engine add a product to a tensor, which saves a vector instruction and a tile.

store matmul(load %a, load %b), %p
store vadd(load %x, load %p), %y       →       store vadd(load %y, matmul(load %a, load %b)), %y
                                               where %y updates %x
"""

from __future__ import annotations

from collections import Counter

from npu_compiler.backend.dialect.kernel import LOAD, MATMUL, STORE, Kernel, Node
from npu_compiler.backend.dialect.op import Block, Op


def accumulate_products(block: Block) -> None:
    """Where the next thing done with a product is to add it to a tensor, the array does the sum."""
    uses = Counter([*(value for op in block.ops for value in op.operands()), *block.yields])
    ops: list[Op] = []
    for op in block.ops:
        previous = ops[-1] if ops else None
        if isinstance(op, Kernel) and isinstance(previous, Kernel):
            merged = _accumulating(previous, op) if uses[previous.results()[0]] == 1 else None
            if merged:
                ops[-1] = merged
                continue
        ops.append(op)
    block.ops = ops


def _accumulating(first: Kernel, second: Kernel) -> Kernel | None:
    product, total = first.stores[0], second.stores[0]
    addition = total.args[0]
    if product.args[0].op != MATMUL or addition.op != "vadd" or first.updates or second.updates:
        return None
    others = [arg for arg in addition.args if arg.tensor is not product.tensor]
    is_aligned = all(
        arg.op == LOAD and arg.access == total.access and arg.tensor.size == total.tensor.size
        for arg in addition.args
    )
    if len(others) != 1 or not is_aligned or others[0].tensor.dtype is not product.dtype:
        return None
    so_far = Node(LOAD, total.dtype, (), total.source, total.tensor, product.access)
    value = addition.with_args((so_far, product.args[0]))
    store = Node(STORE, total.dtype, (value,), total.source, total.tensor, product.access)
    return Kernel(first.extents, [store], {total.tensor: others[0].tensor})
