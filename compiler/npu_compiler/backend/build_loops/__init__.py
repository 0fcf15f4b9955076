"""Write out each kernel, grid and collective as a section of loops, buffers and instructions.

    kernel {extents = [1000], tiles = [100]}:      section:
        store vneg(load %x), %y             →          %a = allocate;  %b = allocate
                                                       for %i in this core's tiles:
                                                           advance %a;  dma.load %a, %x
                                                           advance %b;  vector.vneg %b, %a
                                                           dma.store %y, %b

The loops are right as they stand, with one slot for each buffer. `pipeline_loops` overlaps them.
"""

from __future__ import annotations

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.program import ProgramLowering
from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.symmetry import period_of
from npu_compiler.job import Job


def build_loops(graph: Graph, job: Job) -> None:
    if job.target.chips > 1 and (period := period_of(graph, job.target)):
        graph.buffers.append(period.constant(job.target))
    graph.main = ProgramLowering(CodeBuilder(job.target)).block(graph.main)
