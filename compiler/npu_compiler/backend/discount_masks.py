"""Take from the MACs that a product needs those whose terms a mask drops.

    %s = matmul %q, %k over d2
    %y = matmul f(%s), %v over d1, where 0 <= d0 - d1 < n      →      both need half as many

The program is left as it is. A product that is computed in several places needs the most that any
of them does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from npu_compiler.backend.dialect.graph import Graph, all_kernels
from npu_compiler.backend.dialect.kernel import PRODUCTS, Kernel, Node, Window, free_axes
from npu_compiler.backend.nest.bands import bands_along, coverage
from npu_compiler.job import Job
from npu_visa.program import Source


def discount_masks(graph: Graph, job: Job) -> None:
    shares: dict[Source | None, float] = {}
    for kernel in all_kernels(graph.main):
        for product, windows in _products(kernel):
            share = _share_inside(windows, kernel.extents)
            shares[product.source] = max(share, shares.get(product.source, 0))
    for source, share in shares.items():
        if source in job.needs and share < 1:
            job.needs[source] = round(job.needs[source] * share)


def _products(kernel: Kernel) -> Iterator[tuple[Node, frozenset[Window]]]:
    """Each product of the kernel, with the windows outside which nothing uses its terms."""
    nodes = kernel.nodes()
    free = free_axes(nodes)
    wanted: dict[Node, frozenset[Window]] = {}
    for node in reversed(nodes):
        windows = wanted.get(node, frozenset())
        if node.folded:
            windows |= frozenset(node.access.windows)
        if node.op in PRODUCTS:
            yield node, windows
        for arg in node.args:
            own = frozenset([window for window in windows if window.position.axes <= free[arg]])
            wanted[arg] = own & wanted.get(arg, own)


def _share_inside(windows: frozenset[Window], extents: Sequence[int]) -> float:
    axes = [axis for window in windows for axis in window.position.axes]
    if not axes:
        return 1
    return coverage(max(axes), bands_along(max(axes), sorted(windows)), extents).mean
