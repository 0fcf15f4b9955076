"""Compile the stages of a grid. Their author chose the tiles, so every tensor stays in SRAM."""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Call, Graph, all_blocks
from npu_compiler.backend.dialect.grid import Grid
from npu_compiler.backend.resident.fit import fit_in_sram
from npu_compiler.backend.resident.split import split_kernels
from npu_visa.target import Target


def place_grids(graph: Graph, target: Target) -> None:
    for block in all_blocks(graph.main):
        for op in block.ops:
            if isinstance(op, Call) and isinstance(op.callee, Grid):
                split_kernels(op.callee.index.graph)
                split_kernels(op.callee.body.graph)
                fit_in_sram(op.callee, op.source, target)
