"""Merge kernels, so that what passes between them stays in SRAM.

    store matmul(load %x, load %w), %t
    store vadd(load %t, load %b), %y       →       store vadd(matmul(load %x, load %w), load %b), %y

Two kinds of merge always pay, and need no pricing: a map into its users, and a reduction or a
product into the map that follows it. The cost model judges the rest.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Graph, While
from npu_compiler.backend.dialect.op import all_blocks, all_ops
from npu_compiler.backend.fuse.arrivals import Arrivals
from npu_compiler.backend.fuse.merges import fuse_block
from npu_compiler.job import Job


def fuse(graph: Graph, job: Job) -> None:
    if job.options.fuse:
        loops = {op.body: op for op in all_ops(graph.main) if isinstance(op, While)}
        for block in all_blocks(graph.main):
            fuse_block(block, job.target, Arrivals(block, loops.get(block), job.target))
