"""The compiler's account of a kernel, for listings, dumps and reports."""

from __future__ import annotations

from npu_compiler.backend.dialect.kernel import LOAD, PRODUCTS, SPLAT, Kernel


def name_of(kernel: Kernel) -> str:
    """The user's op that does most of the work, and the type of the result."""
    nodes = [node for node in kernel.nodes() if node.op not in (LOAD, SPLAT) or node.args]
    main = max(reversed(nodes), key=lambda node: (node.op in PRODUCTS, bool(node.folded)))
    result = kernel.stores[0].tensor
    shape = ",".join(map(str, result.shape))
    return f"{main.source.op if main.source else main.op} {result.dtype}[{shape}]"


def explain(kernel: Kernel) -> str:
    schedule = kernel.schedule
    assert schedule is not None
    ops = dict.fromkeys(node.source.op for node in kernel.nodes() if node.source)
    tiles = " x ".join(f"{tile}/{extent}" for tile, extent in zip(schedule.tiles, kernel.extents))
    return (
        f"fuses {', '.join(ops) or 'nothing'}; tiles {tiles or '1'} in {schedule.sram_bytes} bytes "
        f"of SRAM; {schedule.cycles} cycles predicted, limited by {schedule.limiter}"
    )
