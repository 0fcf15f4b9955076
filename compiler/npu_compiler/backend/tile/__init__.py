"""Give each kernel tiles that fit SRAM and keep the engines busy.

    kernel {extents = [40, 24, 300]}   →   kernel {extents = [40, 24, 300], tiles = [20, 24, 16],
                                                   order = [1, 0]}

`search` takes sizes and orders from `candidates`, and has `cost` price them on a `nest` of loops.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import all_kernels
from npu_compiler.backend.tile.search import schedule_kernel
from npu_compiler.job import Job
from npu_compiler.mlir import ir


def tile(module: ir.Module, job: Job) -> None:
    for kernel in all_kernels(job.graph.main):
        schedule_kernel(kernel, job.target)
