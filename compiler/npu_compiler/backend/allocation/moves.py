"""Leave single assignment: wherever two tensors must share memory, put a move between them.

Most moves vanish when their tensors are coalesced. The rest become copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npu_compiler.backend.dialect.graph import Call, Case, Move, Reserve, Transfer, While
from npu_compiler.backend.dialect.grid_ops import Fetch
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_visa.program import Source, Space


def insert_moves(block: Block) -> None:
    ops: list[Op] = []
    pieced: set[Tensor] = set()  # Those that are written piece by piece, with no prior contents.
    reserved: set[Tensor] = set()
    for op in block.ops:
        if isinstance(op, Kernel):
            for output, prior in op.updates.items():
                if prior is None or prior in pieced:
                    pieced.add(output)
                if prior is not None:
                    ops.append(Move(output, prior, op.source, prior in pieced))
                    op.updates[output] = output
        elif isinstance(op, Transfer | Fetch):
            if op.prior is None or op.prior in pieced:
                pieced.add(op.destination)
            if op.prior is not None:
                ops.append(Move(op.destination, op.prior, op.source, op.prior in pieced))
                op.prior = op.destination
        elif isinstance(op, Reserve):
            reserved.add(op.tensor)
        elif isinstance(op, Call):
            for result, operand in op.aliases.items():
                ops += _moves([op.outputs[result]], [op.inputs[operand]], op.source)
                op.inputs[operand] = op.outputs[result]
        elif isinstance(op, While):
            moves = _moves(op.carried, op.initial, op.source)
            ops += (replace(move, is_partial=move.origin in reserved) for move in moves)
            _carry_by_moves(op)
        elif isinstance(op, Case):
            for branch in op.branches:
                insert_moves(branch)
                branch.ops += _moves(op.outputs, branch.yields, op.source)
                branch.yields = []
        ops.append(op)
    block.ops = ops


def _carry_by_moves(loop: While) -> None:
    """Carry the loop's tensors by moves, so that only registers have initial values and yields."""
    insert_moves(loop.condition)
    insert_moves(loop.body)
    loop.body.ops += parallel_moves(loop.carried, loop.body.yields, loop.source)
    registers = [i for i, value in enumerate(loop.carried) if not isinstance(value, Tensor)]
    loop.initial = [loop.initial[i] for i in registers]
    loop.body.yields = [loop.body.yields[i] for i in registers]


def _moves(
    targets: Sequence[Value], values: Sequence[Value | int], source: Source | None
) -> list[Move]:
    return [
        Move(target, value, source)
        for target, value in zip(targets, values)
        if isinstance(target, Tensor) and isinstance(value, Tensor) and value.size
    ]


def stand_in(tensor: Tensor) -> Tensor:
    """A new tensor of the same type, which lies on the host if this one does."""
    return Tensor(tensor.dtype, tensor.shape, space=Space.HOST if tensor.is_on_host else Space.HBM)


def parallel_moves(
    targets: Sequence[Value], values: Sequence[Value | int], source: Source | None
) -> list[Move]:
    """Moves that read every value before they write any target, which may be another's value."""
    staged = [stand_in(t) if isinstance(t, Tensor) else t for t in targets]
    return _moves(staged, values, source) + _moves(targets, staged, source)
