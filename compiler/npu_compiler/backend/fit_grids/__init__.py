"""Compile the functions of each grid. Their author chose the tiles, so every tensor stays in SRAM.

grid body(%x):                             grid body(%x):
    store vexp(vneg(load %x)), %y    →         %t = place temporaries + 0;  %y = place ref 1
                                               store vneg(load %x), %t
                                               store vexp(load %t), %y
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.dialect.grid import all_grids
from npu_compiler.backend.dialect.op import all_blocks
from npu_compiler.backend.fit_grids.accumulate import accumulate_products
from npu_compiler.backend.fit_grids.place import place_in_sram
from npu_compiler.backend.fit_grids.split import split_kernels
from npu_compiler.backend.limit_registers import limit_registers_in
from npu_compiler.job import Job


def fit_grids(graph: Graph, job: Job) -> None:
    for grid in all_grids(graph.main):
        for function in (grid.index, grid.body):
            split_kernels(function.main)
            for block in all_blocks(function.main):
                accumulate_products(block)
            limit_registers_in(function.main)
        place_in_sram(grid, job.target)
