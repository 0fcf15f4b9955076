"""A grid's index maps and body, and the ops that only they can hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from npu_compiler.backend.dialect.graph import remove_dead_ops
from npu_compiler.backend.dialect.grid import GridFunction
from npu_compiler.backend.dialect.grid_ops import (
    RELAY_SLOTS,
    Count,
    Fetch,
    Put,
    Relay,
    Signal,
    Spill,
    Wait,
)
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.structure.configs import End, axis_config, dma_config, semaphore_action
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir
from npu_visa.dtypes import I32

# A copy from HBM to HBM may take one part in so many of SRAM.
_RELAY_SHARE = 16


class FunctionLowering(Lowering):
    """Lowers a region by the usual rules, into a function of its own."""

    is_tiled = False

    def __init__(
        self, outer: Lowering, extents: Sequence[Integer], visible: list[int], operands: int
    ) -> None:
        self.function = GridFunction(indices=[Register() for _ in extents])
        # A step runs on one core, so no rule should divide its work.
        super().__init__(self.function, dataclasses.replace(outer.target, cores=1))
        self.source, self.lacking = outer.source, outer.lacking
        self.operands = operands  # How many tensors the grid has.
        self.answers: dict[str, list[Integer]] = {
            "npu.program_id": [self.function.indices[axis] for axis in visible],
            "npu.num_programs": [extents[axis] for axis in visible],
        }

    def lower_index(self, region: ir.Block, tables: Sequence[Tensor]) -> list[Integer]:
        """Lower the index maps, and give the start of each dimension of each block."""
        indices = [View.splat(register, I32) for register in self.function.indices]
        self.function.arguments = [*tables]
        return [*map(self.scalar, self.lower_block(region, [*indices, *map(View.of, tables)]))]

    def lower_body(self, region: ir.Block, contents: Sequence[Tensor]) -> set[Value]:
        """Lower the body, and give the values that it reads."""
        results = self.lower_block(region, [View.of(tensor) for tensor in contents])
        self.function.main.yields = [*map(self.materialize, results)]
        return remove_dead_ops(self.function.main)[0]


def _in_grid(lowering: Lowering, op: ir.Operation) -> FunctionLowering:
    if not isinstance(lowering, FunctionLowering):
        raise unsupported(op, "it is outside any grid")
    return lowering


@lowers("npu.program_id", "npu.num_programs")
def query(lowering: Lowering, op: ir.Operation) -> View:
    answers = _in_grid(lowering, op).answers[op.name]
    return View.splat(answers[axis_config(op, len(answers))], I32)


@lowers("npu.dma", effectful=True)
def dma(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    to, origin, dtype, sizes = dma_config(op, _in_grid(lowering, op).operands)
    count = len(to.steps) + len(origin.steps) + sum(is_given for _, is_given in sizes)
    first = len(operands) - count
    scalars = map(lowering.scalar, operands[first:])

    def start_of(end: End) -> Integer:
        return lowering.sum(end.offset, ((next(scalars), step) for step in end.steps))

    ends = start_of(to), tuple(to.strides), start_of(origin), tuple(origin.strides)
    extents = [
        lowering.arithmetic("assume", next(scalars), n) if given else n for n, given in sizes
    ]
    common = dtype, tuple(extents), *ends, lowering.source
    if to.operand is None:
        assert origin.operand is not None
        result = Tensor(*lowering.type_of(op.result))
        prior = lowering.materialize(operands[0]) if first else None
        lowering.append(Fetch(*common, result, origin.operand, prior))
        return [View.of(result)]
    if origin.operand is None:
        lowering.append(Spill(*common, to.operand, lowering.materialize(operands[0])))
    elif first:
        lowering.append(Put(*common, to.operand, origin.operand, lowering.scalar(operands[0])))
    else:
        room = lowering.target.sram.bytes // (_RELAY_SHARE * RELAY_SLOTS * dtype.bytes)
        piece = _piece_of([n for n, _ in sizes], room)
        lowering.append(Relay(*common, to.operand, origin.operand, piece))
    return []


def _piece_of(extents: Sequence[int], room: int) -> tuple[int, ...]:
    """The largest piece of at most `room` elements that is whole along the inner axes."""
    piece: list[int] = []
    for extent in reversed(extents):
        piece.insert(0, max(min(extent, room), 1))
        room //= piece[0]
    return tuple(piece)


@lowers("npu.semaphore", effectful=True)
def semaphore(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    action, source = semaphore_action(op), _in_grid(lowering, op).source
    number, amount, *chips = map(lowering.scalar, operands)
    if action == "count":
        lowering.append(Count(result := Register(), number, amount, source))
        return [View.splat(result, I32)]
    if action == "wait":
        lowering.append(Wait(number, amount, source))
    else:
        chip = chips[0] if action == "signal" else lowering.arithmetic("chipid")
        lowering.append(Signal(number, amount, chip, chips[-1], source))
    return []
