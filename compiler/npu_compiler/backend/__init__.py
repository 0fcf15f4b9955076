"""From core StableHLO to virtual VISA, through the `npu` dialect."""

from __future__ import annotations

from npu_compiler.backend.dialect.printer import print_graph
from npu_compiler.backend.emission.program import emit_program
from npu_compiler.backend.fusion.fuse import fuse_kernels
from npu_compiler.backend.links.overlap import overlap_collectives
from npu_compiler.backend.planning.plan import place_tensors
from npu_compiler.backend.resident import place_grids
from npu_compiler.backend.structure import build_graph
from npu_compiler.backend.tiling.schedule import schedule_kernels
from npu_compiler.job import Job, Pass
from npu_compiler.mlir import ir


def structure(module: ir.Module, job: Job) -> None:
    job.graph = build_graph(module, job.target)


def fuse(module: ir.Module, job: Job) -> None:
    if job.options.fuse:
        fuse_kernels(job.graph, job.target)


def tile(module: ir.Module, job: Job) -> None:
    schedule_kernels(job.graph, job.target)
    place_grids(job.graph, job.target)


def overlap(module: ir.Module, job: Job) -> None:
    if job.target.chips > 1:
        overlap_collectives(job.graph, job.target)


def plan_hbm(module: ir.Module, job: Job) -> None:
    place_tensors(job.graph, *job.signature, job.target)


def emit(module: ir.Module, job: Job) -> None:
    job.program = emit_program(job.graph, job.name, job.target)


PASSES: tuple[Pass, ...] = (structure, fuse, tile, overlap, plan_hbm, emit)


def render(job: Job) -> str:
    """The program as the last pass left it, as MLIR."""
    return print_graph(job.graph, job.name)
