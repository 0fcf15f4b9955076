"""A Pallas kernel: a grid, whose index maps and body are lowered by the usual rules."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from npu_compiler.backend.dialect.graph import Block, Call, Graph, remove_dead_ops
from npu_compiler.backend.dialect.grid import Grid, Ref, Stage
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.structure.configs import axis_config, grid_config
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir
from npu_visa.dtypes import I32
from npu_visa.isa import MAX_RANK

# Among the axes that a value depends on, this stands for the contents of any table.
_DATA = -1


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

    def lower_index(self, region: ir.Block, tables: Sequence[Tensor]) -> list[Integer]:
        """Give the start of each dimension of each block."""
        indices = [View.splat(register, I32) for register in self.stage.indices]
        starts = [*map(self.scalar, self.lower_block(region, [*indices, *map(View.of, tables)]))]
        self.graph.arguments, self.graph.main.yields = [*tables], [*starts]
        remove_dead_ops(self.graph.main)
        return starts

    def lower_body(self, region: ir.Block, contents: Sequence[Tensor]) -> set[Value]:
        """Give the values that it reads."""
        results = self.lower_block(region, [View.of(tensor) for tensor in contents])
        self.graph.arguments = [*contents]
        self.graph.main.yields = [*map(self.materialize, results)]
        return remove_dead_ops(self.graph.main)[0]


@lowers("npu.program_id", "npu.num_programs")
def query(lowering: Lowering, op: ir.Operation) -> View:
    if not isinstance(lowering, _StageLowering):
        raise unsupported(op, "it is outside any grid")
    answers = lowering.answers[op.name]
    return View.splat(answers[axis_config(op, len(answers))], I32)


@lowers("npu.grid")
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
    tables, scratch = contents[: config.tables], contents[len(views) + len(outputs) :]

    index, body = (_StageLowering(lowering, extents, config.visible) for _ in range(2))
    starts = iter(index.lower_index(index_region, tables))
    used = body.lower_body(body_region, contents)
    kernel = Grid(config.name, extents, config.parallel, index.stage, body.stage)
    kernel.tables = [Ref(f"table {i}", t, i, is_loaded=True) for i, t in enumerate(tables)]
    kernel.scratch = [Ref(f"scratch {i}", tensor) for i, tensor in enumerate(scratch)]
    inputs = [lowering.materialize(view) for view in views]
    call = Call(kernel, inputs, outputs, dict(config.aliases), lowering.source)
    call.registers = [extent for extent in extents if isinstance(extent, Register)]
    _pass_constants_as_tables(lowering.graph, call, kernel)

    depends = _dependencies(index.stage)
    shapes = [view.shape for view in views] + [tensor.shape for tensor in outputs]
    for position, spec in enumerate(config.blocks, config.tables):
        ref = Ref(spec.name, contents[position], position, slots=spec.slots)
        ref.extents, ref.shape = shapes[position], tuple(spec.shape)
        ref.overhangs = tuple(spec.overhangs)
        ref.starts = tuple(next(starts) for _ in ref.shape)
        axes = set().union(*(depends[start] for start in ref.starts))
        ref.follows_data = _DATA in axes
        # The transfer of a block that follows data has one more axis, to be skipped by.
        if len(ref.shape) > (most := MAX_RANK - ref.follows_data):
            raise unsupported(op, f"the block of {ref.name} has more than {most} dimensions")
        moves = [axis in axes for axis in kernel.order if extents[axis] != 1]
        if not any(moves):
            ref.slots = 1
        ref.is_loaded = ref.tensor in used
        if (result := position - len(views)) >= 0:
            ref.operand, ref.is_stored = len(call.inputs) + result, True
            # An output is read back only if HBM may hold something of it already.
            is_revisited = moves != sorted(moves, reverse=True)
            ref.is_loaded &= result in call.aliases or is_revisited
        if ref.is_loaded or ref.is_stored:
            kernel.blocks.append(ref)
    lowering.append(call)
    return [View.of(tensor) for tensor in outputs]


def _pass_constants_as_tables(outer: Graph, call: Call, kernel: Grid) -> None:
    """A stage cannot reach HBM, so its constants are loaded for it."""
    for graph in (kernel.index.graph, kernel.body.graph):
        for tensor in graph.constants:
            kernel.tables.append(Ref("a constant", tensor, len(call.inputs), is_loaded=True))
            call.inputs.append(tensor)
        outer.constants |= graph.constants
        graph.arguments += graph.constants
        graph.constants = {}


def _dependencies(stage: Stage) -> dict[Value | int, set[int]]:
    """The axes of the grid that each value varies along."""
    depends: dict[Value | int, set[int]] = defaultdict(set)
    depends.update((register, {axis}) for axis, register in enumerate(stage.indices))
    depends.update((table, {_DATA}) for table in stage.graph.arguments)
    for op in stage.graph.main.ops:
        axes = set().union(*(depends[value] for value in op.operands()))
        depends.update((value, axes) for value in op.results())
    return depends
