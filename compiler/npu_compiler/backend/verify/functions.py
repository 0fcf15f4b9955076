"""The program as a whole, and the functions of its grids."""

from __future__ import annotations

from dataclasses import replace

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Function, Graph, own_target
from npu_compiler.backend.dialect.grid import GridFunction
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Op, all_blocks
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.place_barriers import add_barriers
from npu_compiler.backend.plan_hbm.scratch import SCRATCHES
from npu_compiler.backend.settle_preloads import add_settles
from npu_compiler.backend.verify.control import check_passed, check_split_barriers
from npu_compiler.backend.verify.memory import Memory, check_memory
from npu_compiler.backend.verify.residents import check_rooms
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.errors import OpError, require
from npu_visa import verifier
from npu_visa.dtypes import Kind
from npu_visa.program import Program, Role


def check_program(graph: Graph, scope: Scope) -> None:
    job, is_planned = scope.job, "plan_hbm" in scope.done
    arguments, results = ([Tensor(b.dtype, b.shape) for b in side] for side in job.signature)
    check_passed(graph, "its arguments", graph.arguments, arguments)
    for given, declared in zip(graph.arguments, job.signature.arguments):
        is_alike = given.dtype is declared.dtype or declared.dtype.kind is Kind.COMPLEX
        require(is_alike, graph, f"the job's signature gives {declared.name} another element type")
    check_passed(graph, "its yields", graph.main.yields, [] if is_planned else results)
    if is_planned:
        _check_buffers(graph, scope)
    else:
        require(not graph.buffers, graph, "only plan_hbm gives it buffers")
    parent = Parent.SCHEDULE if "build_loops" in scope.done else Parent.PROGRAM
    may_lend = job.target.has_noc and graph.lent_bytes < job.target.sram.bytes
    require(may_lend or not graph.lent_bytes, graph, "its cores cannot lend that much SRAM")
    scope = scope.within(scope.parent, job=replace(job, target=own_target(graph, job.target)))
    _check_function(graph, scope.within(parent), is_planned)

    require(not scope.steps, graph, "it leaves a collective unfinished")
    for block in all_blocks(graph.main):
        for before, op in zip([None, *block.ops], block.ops):
            if isinstance(op, Collective) and op.slices > 1:
                require(op.slices <= _max_slices(before), op, "no kernel before it has its slices")
    check_rooms(graph, scope)
    if "settle_preloads" in scope.done:
        for op in add_settles(graph, job):
            raise OpError(op, "it needs a settle, since it would otherwise race with a preload")
    if "place_barriers" in scope.done:
        for op in add_barriers(graph, job.target.cores):
            raise OpError(op, "it needs a barrier, since cores would otherwise race")
    check_split_barriers(graph, scope)


def _max_slices(op: Op | None) -> int:
    return op.max_slices if isinstance(op, Kernel) and op.schedule else 0


def _check_buffers(graph: Graph, scope: Scope) -> None:
    job = scope.job
    signature = [*job.signature.arguments, *job.signature.results]
    own = [buffer for buffer in graph.buffers if buffer.role in (Role.INPUT, Role.OUTPUT)]
    require(own == signature, graph, "its inputs and outputs must be those of the job's signature")
    if violation := verifier.first_violation(Program(job.name, job.target, graph.buffers)):
        raise OpError(graph, f"{violation.where}: {violation.cause}")
    memories = {
        b.name: Memory(b.bytes, b.donated or b.role in (Role.OUTPUT, Role.SCRATCH))
        for b in graph.buffers
        if not b.alias
    }
    lent = sum(buffer.bytes_in_each(job.target.cores) for buffer in graph.buffers)
    require(lent <= graph.lent_bytes, graph, "its buffers take more SRAM than its cores lend")
    check_memory(graph, memories, SCRATCHES.values())
    filled = {place.buffer for place in graph.placements.values()}
    for buffer in job.signature.results:
        is_filled = buffer.name in filled or buffer.alias or not buffer.bytes
        require(is_filled, graph, f"no tensor lies in {buffer.name}")


def check_grid_function(function: GridFunction, scope: Scope) -> None:
    require(not function.constants, function, "its constants must come as tables")
    own = {*function.arguments, *function.placements}
    for value in function.main.captures():
        is_own = value in own or not isinstance(value, Tensor) or not value.size
        require(is_own, function, "it can reach no tensor but its refs")
    _check_function(function, scope.within(Parent.GRID), "fit_grids" in scope.done)


def _check_function(function: Function, scope: Scope, is_planned: bool) -> None:
    require(is_planned or not function.placements, function, "its memory is not yet planned")
    for tensor, data in function.constants.items():
        size = tensor.sram_bytes
        require(len(data) == size, tensor, f"it needs {size} bytes of data, and has {len(data)}")
    placements = function.placements if is_planned else None
    written = {*function.arguments, *function.constants}
    scope.within(scope.parent, placements=placements, written=written).check_block(function.main)
