"""Collectives, and the kernels that authors write."""

from __future__ import annotations

import math

from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.dialect.graph import Call, Receive, Send, VisaCall
from npu_compiler.backend.dialect.grid import TEMPORARIES, Grid, GridFunction, Ref
from npu_compiler.backend.dialect.grid_ops import Count, Fetch, Put, Relay, Signal, Spill, Wait
from npu_compiler.backend.dialect.op import Op, all_ops
from npu_compiler.backend.dialect.scheduled import MemRef
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Rings
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.verify.control import check_passed
from npu_compiler.backend.verify.memory import Memory, check_memory
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.backend.verify.sections import check_span
from npu_compiler.errors import OpError, require
from npu_visa import assembler
from npu_visa.dtypes import I16
from npu_visa.errors import VisaError
from npu_visa.isa import MAX_RANK

_FOLDS = ("vadd", "vmul", "vmin", "vmax", "vand", "vor", "vxor")


def check_collective(op: Collective, scope: Scope) -> None:
    route, chips = op.route, scope.job.target.chips
    is_table = op.table.dtype is I16 and len(op.table.shape) == 2 and op.table.shape[0] == chips
    require(is_table, op, f"its table must have a row of i16 for each of {chips} chips")
    fields = op.table.shape[1] - routes.ZERO_FIELDS
    if isinstance(route, Rings):
        has_rings = route.number > 0 and 1 < route.members <= chips and route.hops > 0
        has_rings = has_rings and fields == route.number * route.fields
        require(has_rings, op, "its rings are not those of its table")
        sides, is_all_reduce = route.sides, op.fold and op.gathers
        is_stage = sides and min(sides) > 1 and route.stage in range(len(sides))
        is_stage = is_stage and (route.number, route.members) == (2 * len(sides), max(sides))
        is_stage = is_stage and not is_all_reduce
        require(is_stage or not (sides or route.stage), op, "its rings are no stage of their grid")
        require(op.fold in ("", *_FOLDS), op, f"it can fold only with {', '.join(_FOLDS)}")
    else:
        require(fields >= routes.DIRECT_FIELDS and not op.fold, op, "its route is not direct")
    require(0 < len(op.outputs) <= (2 if op.fold else 1), op, "it has the wrong number of outputs")
    for blocks in (op.origin, op.result, op.partial):
        _check_blocks(op, blocks)

    is_next = scope.steps.pop(op.outputs[0], 0) == op.steps.start and op.steps.stop <= op.rounds + 2
    require(is_next, op, f"its parts must take the steps 0 to {op.rounds + 1} in order")
    if not op.finishes:
        scope.steps[op.outputs[0]] = op.steps.stop
    are_rounds = not op.starts and not op.finishes and len(op.steps) <= op.slices
    require(op.slices == 1 or are_rounds, op, "only rounds can follow slices, one after each")


def _check_blocks(op: Collective, blocks: Blocks) -> None:
    (step, pitch), size = blocks.spacing, blocks.tensor.sram_bytes // op.dtype.bytes
    count = divide_up(size, op.rows * op.columns)
    span = (count - 1) * step + (op.rows - 1) * pitch + op.columns
    # Only the last blocks of an all-reduce are cut short.
    fills = span == count * op.rows * op.columns and (span == size or (op.fold and op.gathers))
    require(fills and not op.dtype.is_packed, op, "its blocks do not fill its tensors")
    require(0 <= step <= span and 0 <= pitch <= span, op, "its spacing leads out of its tensor")


def check_aliases(op: Call, scope: Scope) -> None:
    for result, operand in op.aliases.items():
        is_valid = result < len(op.outputs) and operand < len(op.inputs)
        require(is_valid, op, f"it has no output {result} or no input {operand} to alias")
        output, given = op.outputs[result], op.inputs[operand]
        is_same = output.bytes == given.bytes if scope.placements is None else output is given
        require(is_same, op, f"output {result} cannot start as input {operand}")


def check_listing(op: VisaCall, scope: Scope) -> None:
    check_aliases(op, scope)
    try:
        program = assembler.parse(op.text, op.file, scope.job.target)
    except VisaError as error:
        raise OpError(op, str(error)) from None
    sizes = {buffer.name: buffer.bytes for buffer in program.buffers if not buffer.alias}
    given = [tensor.bytes for tensor in (*op.inputs, *op.outputs)]
    is_given = set(op.names) == sizes.keys() and [sizes[name] for name in op.names] == given
    require(is_given, op, "its tensors and their names are not the buffers of its listing")


def check_grid(op: Grid, scope: Scope) -> None:
    check_aliases(op, scope)
    rank, is_fitted = len(op.extents), "fit_grids" in scope.done
    require(all(axis < rank for axis in op.parallel), op, f"it has only {rank} axes")
    require(all(n >= 0 for n in op.extents if isinstance(n, int)), op, "an extent is negative")
    for ref in (*op.tables, *op.scratch):
        require(ref.slots == 1 and not ref.is_stored, op, f"{ref.name} is no block")
    for ref in op.tables:
        require(_tensor_of(op, ref).sram_bytes == ref.bytes, op, f"{ref.name} is not its tensor")
    for ref in op.blocks:
        _check_block(op, ref)
        require(ref.slots or not is_fitted, op, f"{ref.name} needs its slots")

    for function in op.index, op.body:
        for inner in all_ops(function.main):
            _check_reach(op, inner)

    starts = [0 for ref in op.blocks for _ in ref.shape]
    check_passed(op.index, "its yields", op.index.main.yields, starts)
    state = [] if is_fitted else _contents(op.state)
    check_passed(op.body, "its yields", op.body.main.yields, state)
    for function, refs in ((op.index, op.tables), (op.body, op.refs)):
        require(len(function.indices) == rank, function, f"it must take {rank} indices")
        check_passed(function, "its refs", function.arguments, _contents(refs))
        if is_fitted:
            check_memory(function, _memories(op, function, refs), [TEMPORARIES], in_sram=True)
        scope.within(Parent.CALL).check(function)


def _contents(refs: list[Ref]) -> list[Tensor]:
    return [Tensor(ref.dtype, ref.shape) for ref in refs]


def _tensor_of(op: Grid, ref: Ref) -> Tensor:
    tensors = [*op.inputs, *op.outputs]
    require(ref.operand in range(len(tensors)), op, f"{ref.name} has no operand {ref.operand}")
    return tensors[ref.operand or 0]


def _check_block(op: Grid, ref: Ref) -> None:
    tensor, rank = _tensor_of(op, ref), len(ref.shape)
    is_block = rank == len(ref.extents) == len(ref.overhangs) <= MAX_RANK and 0 not in ref.shape
    is_block = is_block and math.prod(ref.extents) * ref.dtype.bytes == tensor.sram_bytes
    dims = zip(ref.shape, ref.extents, ref.overhangs)
    is_block = is_block and all(size <= extent or overhangs for size, extent, overhangs in dims)
    require(is_block, op, f"{ref.name} is no block of its tensor")
    is_output = (ref.operand or 0) >= len(op.inputs)
    require(is_output or not ref.is_stored, op, f"{ref.name} is stored, and is no output")


def _check_reach(grid: Grid, op: Op) -> None:
    tensors = len(grid.inputs) + len(grid.outputs)
    if isinstance(op, Fetch | Spill | Relay | Put):
        is_shaped = len(op.extents) == len(op.to_strides) == len(op.from_strides) <= MAX_RANK
        require(is_shaped, op, f"it needs two strides for each of at most {MAX_RANK} extents")
        first = 0 if isinstance(op, Fetch) else len(grid.inputs)
        is_known = first <= op.operand < tensors and getattr(op, "from_operand", 0) < tensors
        require(is_known, op, "it can read the grid's operands, and write only its outputs")
        _check_ends(op, [*grid.inputs, *grid.outputs])
    if isinstance(op, Relay):
        require(len(op.piece) == len(op.extents), op, "its piece must be of its rank")
    if isinstance(op, Count):
        number = op.semaphore if isinstance(op.semaphore, int) else 0
        require(number in range(grid.semaphores), op, f"its grid has no semaphore {number}")
    if isinstance(op, Put | Signal | Wait):
        require(grid.reaches_chips, op, "its grid does not reach other chips")
    if isinstance(op, Send | Receive):
        room = dict(enumerate(grid.outputs)).get(-1 if grid.staging is None else grid.staging)
        fits = room is not None and room.bytes >= op.tensor.sram_bytes
        require(fits, op, "its grid has no output to stage it in")


def _check_ends(op: Fetch | Spill | Relay | Put, tensors: list[Tensor]) -> None:
    if isinstance(op, Fetch):
        to, origin = op.destination, tensors[op.operand]
    else:
        to = tensors[op.operand]
        origin = op.origin if isinstance(op, Spill) else tensors[op.from_operand]
    ends = (to, op.to_start, op.to_strides), (origin, op.from_start, op.from_strides)
    for tensor, start, strides in ends:
        shift, offset = (None, start * op.dtype.bytes) if isinstance(start, int) else (start, 0)
        check_span(op, MemRef(op.dtype, tensor, shift, offset, op.extents, strides))


def _memories(op: Grid, function: GridFunction, refs: list[Ref]) -> dict[str, Memory]:
    memories = {str(n): Memory(ref.bytes, ref in op.state) for n, ref in enumerate(refs)}
    return memories | {TEMPORARIES: Memory(function.temporary_bytes, is_writable=True)}
