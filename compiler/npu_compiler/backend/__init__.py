"""From core StableHLO to virtual VISA, through the `npu` dialect.

Each pass is the module or the package of its name. They share `dialect`, the IR, and what the
compiler knows of the chip: its engines' `rates` and its `links`.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.printer import print_graph
from npu_compiler.backend.emit import emit
from npu_compiler.backend.fit_grids import fit_grids
from npu_compiler.backend.fuse import fuse
from npu_compiler.backend.limit_registers import limit_registers
from npu_compiler.backend.overlap import overlap
from npu_compiler.backend.plan_hbm import plan_hbm
from npu_compiler.backend.structure import structure
from npu_compiler.backend.tile import tile
from npu_compiler.job import Job, Pass

PASSES: tuple[Pass, ...] = (
    structure,
    fuse,
    tile,
    fit_grids,
    overlap,
    limit_registers,
    plan_hbm,
    emit,
)


def render(job: Job) -> str:
    """The program as the last pass left it, as MLIR."""
    return print_graph(job.graph, job.name)
