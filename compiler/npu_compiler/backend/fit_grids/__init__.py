"""Compile the stages of each grid. Their author chose the tiles, so every tensor stays in SRAM.

grid body(%x):                             grid body(%x):
    store vexp(vneg(load %x)), %y    →         %t = place temporaries + 0;  %y = place ref 1
                                               store vneg(load %x), %t
                                               store vexp(load %t), %y
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Call, all_blocks
from npu_compiler.backend.dialect.grid import Grid
from npu_compiler.backend.fit_grids.place import place_in_sram
from npu_compiler.backend.fit_grids.split import split_kernels
from npu_compiler.backend.limit_registers import limit_registers_of
from npu_compiler.job import Job
from npu_compiler.mlir import ir


def fit_grids(module: ir.Module, job: Job) -> None:
    for block in all_blocks(job.graph.main):
        for op in block.ops:
            if isinstance(op, Call) and isinstance(grid := op.callee, Grid):
                for stage in (grid.index, grid.body):
                    split_kernels(stage.graph)
                    limit_registers_of(stage.graph)
                place_in_sram(grid, op.source, job.target)
