"""A Pallas kernel: a grid, whose index maps and body are lowered by the usual rules."""

from __future__ import annotations

from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Function, Receive, Send, remove_dead_ops
from npu_compiler.backend.dialect.grid import Grid, Ref
from npu_compiler.backend.dialect.grid_ops import Count, Fetch, Put, Relay, Signal, Spill, Wait
from npu_compiler.backend.dialect.op import all_ops
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.configs import BlockSpec, GridConfig, grid_config
from npu_compiler.backend.structure.grid_functions import FunctionLowering
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.backend.structure.visits import Footprint, Visits
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir
from npu_visa.dtypes import U8
from npu_visa.isa import MAX_RANK


class _Blocked(NamedTuple):
    """One of the tensors that a step sees a block of."""

    ref: Ref
    footprint: Footprint
    is_read: bool


@lowers("npu.grid", effectful=True)
def grid(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    config = grid_config(op)
    remaining = iter(operands)
    extents = [
        lowering.scalar(next(remaining)) if size is None else size for size in config.extents
    ]
    views = list(remaining)
    outputs = [Tensor(*lowering.type_of(value)) for value in op.results]
    index_region, body_region = (region.blocks[0] for region in op.regions)
    # What the body sees in SRAM: the tables, the inputs' blocks, the outputs' blocks and scratch.
    contents = [Tensor(*lowering.type_of(value)) for value in body_region.arguments]
    specs = {position: spec for position, spec in enumerate(config.blocks, config.tables) if spec}
    tables, scratch = contents[: config.tables], contents[config.tables + len(specs) :]

    count = len(views) + len(outputs)
    index, body = (FunctionLowering(lowering, extents, config.visible, count) for _ in range(2))
    starts = iter(index.lower_index(index_region, tables))
    used = body.lower_body(body_region, contents)
    inputs = [lowering.materialize(view) for view in views]
    call = inputs, outputs, dict(config.aliases), lowering.source
    kernel = Grid(*call, config.name, extents, config.parallel, index.function, body.function)
    kernel.tables = [Ref(f"table {i}", t.dtype, t.shape, i, True) for i, t in enumerate(tables)]
    kernel.scratch = [Ref(f"scratch {i}", t.dtype, t.shape) for i, t in enumerate(scratch)]
    kernel.semaphores = config.semaphores
    for position in config.written_tables:
        kernel.tables[position].is_written = True
    _pass_constants_as_tables(lowering.graph, kernel)
    _note_effects(op, kernel, len(views))
    kernel.body.arguments = [*kernel.index.arguments]

    visits, blocked = Visits(kernel), {}
    shapes = [view.shape for view in views] + [tensor.shape for tensor in outputs]
    for (position, spec), held in zip(specs.items(), contents[config.tables :]):
        ref = Ref(spec.name, held.dtype, tuple(spec.shape), position, held in used)
        ref.extents = shapes[position]
        footprint = Footprint(tuple(next(starts) for _ in ref.shape), ref.shape)
        blocked[position] = _Blocked(ref, footprint, held in used)
        _describe_block(op, ref, spec, footprint, visits)
        if (result := position - len(views)) >= 0:
            _make_output(op, kernel, ref, result, _is_revisited(spec, footprint, visits))
        if ref.is_loaded or ref.is_stored or ref.is_written:
            kernel.blocks.append(ref)
            kernel.body.arguments.append(held)
            kernel.index.main.yields += footprint.starts
    kernel.body.arguments += scratch
    remove_dead_ops(kernel.index.main)
    _refuse_stale_reads(op, config, blocked, visits)
    lowering.append(kernel)
    return [View.of(tensor) for tensor in outputs]


def _describe_block(
    op: ir.Operation, ref: Ref, spec: BlockSpec, footprint: Footprint, visits: Visits
) -> None:
    """Fill in what the block's spec and its index map say of its ref."""
    ref.is_written, ref.overhangs = spec.is_written, tuple(spec.overhangs)
    ref.follows_data = visits.follows_data(footprint)
    ref.slots = spec.slots if visits.moving(footprint) else 1
    # The transfer of a block that follows data has one more axis, to be skipped by.
    max_rank = MAX_RANK - 1 if ref.follows_data else MAX_RANK
    if len(ref.shape) > max_rank:
        raise unsupported(op, f"the block of {ref.name} has more than {max_rank} dimensions")


def _is_revisited(spec: BlockSpec, footprint: Footprint, visits: Visits) -> bool:
    """Whether a step may come back to a block that an earlier step has left."""
    moving = visits.moving(footprint)
    if moving != visits.axes[: len(moving)]:
        return True  # It comes round again with each step along an outer axis.
    return not (spec.is_left_for_good or visits.separating(footprint).issuperset(moving))


def _make_output(op: ir.Operation, kernel: Grid, ref: Ref, result: int, is_revisited: bool) -> None:
    """Make the ref a block of the op's result of this number."""
    is_aliased = result in kernel.aliases
    ref.operand, ref.is_stored = len(kernel.inputs) + result, True
    # An output is read back only if HBM may hold something of it already.
    ref.is_loaded &= is_aliased or is_revisited
    # One that is discarded is the author's scratch, which cores may all use at once.
    if not (ref.is_loaded or is_aliased or any(op.results[result].uses)):
        ref.is_stored, ref.is_written, ref.slots = False, True, 1


def _refuse_stale_reads(
    op: ir.Operation, config: GridConfig, blocked: dict[int, _Blocked], visits: Visits
) -> None:
    """Refuse a kernel that may read what it wrote to an alias, since inputs load a step ahead."""
    first_output = config.tables + len(config.blocks) - len(op.results)
    for result, operand in config.aliases:
        if operand not in blocked or (output := blocked.get(first_output + result)) is None:
            continue
        ref, footprint, is_read = blocked[operand]
        if is_read and visits.moving(footprint) and output.footprint != footprint:
            fault = f"may read blocks of {ref.name} that it wrote to its alias, {output.ref.name}"
            raise unsupported(op, f"the Pallas kernel {config.name} {fault}")


def _note_effects(op: ir.Operation, kernel: Grid, first_output: int) -> None:
    """Record and check what the kernel does beyond its blocks: callbacks, DMA and semaphores.

    One that calls the host or reaches other chips runs on one core. Callbacks' arguments would mix
    if cores sent at once, and each core has its own counters.
    """
    ops = [*all_ops(kernel.index.main), *all_ops(kernel.body.main)]
    kernel.reaches_chips = any(isinstance(each, Put | Signal | Wait) for each in ops)
    if sizes := [each.tensor.sram_bytes for each in ops if isinstance(each, Send | Receive)]:
        kernel.staging = len(kernel.outputs)
        kernel.outputs = [*kernel.outputs, Tensor(U8, (max(*sizes, 1),))]
    if kernel.has_effect:
        kernel.parallel = []
    for each in ops:
        if isinstance(each, Count) and not kernel.semaphores:
            raise unsupported(op, "its body has semaphores that it does not declare")
        if isinstance(each, Spill | Relay | Put) and each.operand < first_output:
            raise unsupported(op, "its body writes to an input")
        # Constants have come between the inputs and the outputs.
        added = len(kernel.inputs) - first_output
        if isinstance(each, Fetch | Spill | Relay | Put) and each.operand >= first_output:
            each.operand += added
        if isinstance(each, Relay | Put) and each.from_operand >= first_output:
            each.from_operand += added


def _pass_constants_as_tables(outer: Function, kernel: Grid) -> None:
    """A grid's function cannot reach HBM, so its constants are loaded for it."""
    for function in (kernel.index, kernel.body):
        for tensor in function.constants:
            operand = len(kernel.inputs)
            kernel.tables.append(Ref("a constant", tensor.dtype, tensor.shape, operand, True))
            kernel.inputs.append(tensor)
        outer.constants |= function.constants
        kernel.index.arguments += function.constants
        function.constants = {}
