"""Kernels that their authors wrote: Pallas's grids, and listings in VISA."""

from __future__ import annotations

import dataclasses
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from npu_compiler.backend.dialect.graph import Block, Call, Graph, remove_dead_ops
from npu_compiler.backend.dialect.grid import Grid, Ref, Stage
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir
from npu_visa import assembler
from npu_visa.dtypes import I32
from npu_visa.packing import unpack
from npu_visa.program import Instruction, Role

# Among the axes that a value depends on, this stands for the contents of any table.
_DATA = -1


def _config_of(op: ir.Operation, *keys: str) -> Any:
    try:
        config = json.loads(op.attributes["config"].value)
        return [config[key] for key in keys] if keys else config
    except (AttributeError, KeyError, TypeError, ValueError):
        raise unsupported(op, "its backend_config is malformed") from None


class _StageLowering(Lowering):
    """Lowers a region by the usual rules, into a graph of its own."""

    def __init__(self, outer: Lowering, extents: Sequence[Integer], visible: list[int]) -> None:
        # A step runs on one core, so no rule should divide its work.
        super().__init__(Graph([], {}, Block()), dataclasses.replace(outer.target, cores=1))
        self.source = outer.source
        self.stage = Stage(self.graph, [Register() for _ in extents])
        self.answers: dict[str, list[Integer]] = {
            "npu.program_id": [self.stage.indices[axis] for axis in visible],
            "npu.num_programs": [extents[axis] for axis in visible],
        }


@lowers("npu.program_id", "npu.num_programs")
def query(lowering: Lowering, op: ir.Operation) -> View:
    if not isinstance(lowering, _StageLowering):
        raise unsupported(op, "it is outside any grid")
    return View.splat(lowering.answers[op.name][_config_of(op)], I32)


@lowers("npu.grid")
def grid(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    name, sizes, parallel, visible, table_count, specs, aliases = _config_of(
        op, "name", "extents", "parallel", "visible", "tables", "blocks", "aliases"
    )
    remaining = iter(operands)
    extents = [lowering.scalar(next(remaining)) if size is None else size for size in sizes]
    views = list(remaining)
    outputs = [Tensor(*lowering.type_of(value)) for value in op.results]
    index_region, body_region = (region.blocks[0] for region in op.regions)
    contents = [Tensor(*lowering.type_of(value)) for value in body_region.arguments]
    tables, state = contents[:table_count], contents[len(views) :]

    index = _StageLowering(lowering, extents, visible)
    indices = [View.splat(register, I32) for register in index.stage.indices]
    found = index.lower_block(index_region, [*indices, *map(View.of, tables)])
    starts = [index.scalar(start) for start in found]
    index.graph.arguments, index.graph.main.yields = list(tables), list(starts)
    remove_dead_ops(index.graph.main)

    body = _StageLowering(lowering, extents, visible)
    results = body.lower_block(body_region, [View.of(tensor) for tensor in contents])
    body.graph.arguments, body.graph.main.yields = contents, [*map(body.materialize, results)]
    used = remove_dead_ops(body.graph.main)[0]

    kernel = Grid(name, extents, parallel, index.stage, body.stage)
    kernel.tables = [Ref(f"table {i}", t, i, is_loaded=True) for i, t in enumerate(tables)]
    kernel.scratch = [Ref(f"scratch {i}", t) for i, t in enumerate(state[len(outputs) :])]
    inputs = [lowering.materialize(view) for view in views]
    for stage in (index, body):
        for tensor in stage.graph.constants:
            kernel.tables.append(Ref("a constant", tensor, len(inputs), is_loaded=True))
            inputs.append(tensor)
        lowering.graph.constants |= stage.graph.constants
        stage.graph.arguments += stage.graph.constants
        stage.graph.constants = {}

    call = Call(kernel, inputs, outputs, dict(aliases), lowering.source)
    call.registers = [extent for extent in extents if isinstance(extent, Register)]
    depends, pending = _dependencies(index.stage), iter(starts)
    shapes = [view.shape for view in views] + [tensor.shape for tensor in outputs]
    for position, spec in enumerate(specs, table_count):
        result = position - len(views)
        ref = Ref(spec["name"], contents[position], position, slots=spec["slots"])
        ref.extents, ref.shape = shapes[position], tuple(spec["shape"])
        ref.overhangs, ref.starts = (
            tuple(spec["overhangs"]),
            tuple(next(pending) for _ in ref.shape),
        )
        axes = set().union(*(depends[start] for start in ref.starts))
        ref.follows_data = _DATA in axes
        moves = [axis in axes for axis in kernel.order if extents[axis] != 1]
        if not any(moves):
            ref.slots = 1
        ref.is_loaded = ref.tensor in used
        if result >= 0:
            ref.operand, ref.is_stored = len(inputs) + result, True
            # An output is read back only if HBM may hold something of it already.
            is_revisited = moves != sorted(moves, reverse=True)
            ref.is_loaded &= result in call.aliases or is_revisited
        if ref.is_loaded or ref.is_stored:
            kernel.blocks.append(ref)
    lowering.append(call)
    return [View.of(tensor) for tensor in outputs]


def _dependencies(stage: Stage) -> dict[Value | int, set[int]]:
    """The axes of the grid that each value varies along."""
    depends: dict[Value | int, set[int]] = defaultdict(set)
    depends.update((register, {axis}) for axis, register in enumerate(stage.indices))
    depends.update((table, {_DATA}) for table in stage.graph.arguments)
    for op in stage.graph.main.ops:
        axes = set().union(*(depends[value] for value in op.operands()))
        depends.update((value, axes) for value in op.results())
    return depends


@lowers("npu.visa")
def listing(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    text, file = _config_of(op, "text", "file")
    program = assembler.parse(text, file, lowering.target)
    items = (item for kernel in program.kernels for item in kernel.body)
    if any(isinstance(item, Instruction) and item.name in ("send", "recv") for item in items):
        raise unsupported(op, "a listing inside a program has no channel to the host")
    arguments, results, scratch, constants = (
        [buffer for buffer in program.buffers if buffer.role is role]
        for role in (Role.INPUT, Role.OUTPUT, Role.SCRATCH, Role.CONSTANT)
    )
    given = [[lowering.type_of(value) for value in values] for values in (op.operands, op.results)]
    if given != [[(b.dtype, b.shape) for b in buffers] for buffers in (arguments, results)]:
        raise unsupported(op, f"{program.name} declares other types on {lowering.target.name}")

    tensors = {b.name: lowering.materialize(x) for b, x in zip(arguments, operands)}
    for buffer in constants:
        tensor = tensors[buffer.name] = Tensor(buffer.dtype, buffer.shape)
        lowering.graph.constants[tensor] = unpack(buffer.data, buffer.dtype, tensor.size)
    call = Call(program, list(tensors.values()), [], {}, lowering.source)
    call.names = list(tensors)
    # The listing may write a donated input, so that is an output too, which starts as the input.
    donated = [buffer for buffer in arguments if buffer.donated]
    call.aliases = {result: arguments.index(buffer) for result, buffer in enumerate(donated)}
    for buffer in (*donated, *(b for b in results if not b.alias), *scratch):
        tensors[buffer.name] = Tensor(buffer.dtype, buffer.shape)
        call.outputs.append(tensors[buffer.name])
        call.names.append(buffer.name)
    lowering.append(call)
    return [View.of(tensors[b.alias or b.name], b.shape, b.dtype) for b in results]
