"""The least cycles that a kernel could take, at which a search can stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import (
    LOAD,
    MATMUL,
    STORE,
    Kernel,
    Node,
    free_axes,
    product_axes,
)
from npu_compiler.backend.dram import dram_slowdown
from npu_compiler.backend.memories import bandwidth_of, chained_latency
from npu_compiler.backend.nest.bands import bands_along, coverage
from npu_compiler.backend.rates import Sizes, product_cycles, slowdown_of
from npu_visa.program import Space
from npu_visa.target import Target


def min_cycles(kernel: Kernel, target: Target) -> float:
    """What no schedule can beat: everything done once, by all cores, with full overlap."""
    nodes = kernel.nodes()
    free = free_axes(nodes)
    traffic = dict.fromkeys(Space, 0.0)
    for node in (node for node in nodes if node.reaches_hbm):
        size = min(kernel.size(free[node]) * node.dtype.bytes, node.tensor.bytes)
        cycles = size / bandwidth_of(target, node.tensor.space)
        if target.hbm.channels and node.tensor.space is Space.HBM:
            # At best it moves in one run, or in one for each index.
            dims, span = [(1, kernel.size(node.access.axes))], node.tensor.bytes
            writes = node.op == STORE
            cycles *= float(dram_slowdown(target, node.dtype.bytes, dims, writes, span=span))
        traffic[node.tensor.space] += cycles
    compute = compute_cycles(kernel, target) / target.cores
    return max(compute, *traffic.values()) + chained_latency(nodes, target)


def compute_cycles(kernel: Kernel, target: Target) -> float:
    """The cycles of the busier engine, if one core did all the kernel as one tile."""
    nodes = kernel.nodes()
    free = free_axes(nodes)
    matrix = vector = 0.0
    for node in nodes:
        if node.op == MATMUL:
            operands = (free[arg] for arg in node.args)
            matrix += cycles_of_product(target, node, kernel.size, *operands)
        elif node.op not in (LOAD, STORE):
            slowdown = slowdown_of(target, node)
            vector += kernel.size(free[node] | node.folded) * slowdown / target.vector.lanes
    return max(matrix, vector) * min(_unskipped(node, kernel.extents) for node in nodes)


def _unskipped(node: Node, extents: Sequence[int]) -> float:
    """The share of a fold's terms that lie in its windows."""
    if not node.folded or not node.access.windows:
        return 1
    axis = min(node.folded)
    return coverage(axis, bands_along(axis, node.access.windows), extents).mean


def cycles_of_product(
    target: Target, node: Node, size: Callable[[Axes], Sizes], left: Axes, right: Axes
) -> Sizes:
    batch, m, n, k = map(size, product_axes(node.folded, left, right))
    return batch * product_cycles(target, [arg.dtype for arg in node.args], m, n, k)
