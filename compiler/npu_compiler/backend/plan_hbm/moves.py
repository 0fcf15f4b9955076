"""Leave single assignment: wherever two tensors must share memory, put a move between them.

Most moves vanish when their tensors are coalesced. The rest become copies.
"""

from __future__ import annotations

from collections.abc import Sequence

from npu_compiler.backend.dialect.graph import Block, Call, Case, Move, Op, Operand, While
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_visa.program import Source


def insert_moves(block: Block) -> None:
    ops: list[Op] = []
    pieced: set[Tensor] = set()
    for op in block.ops:
        if isinstance(op, Kernel):
            for output, prior in op.updates.items():
                if prior is None or prior in pieced:
                    pieced.add(output)
                if prior is not None:
                    ops.append(Move(output, prior, op.source, prior in pieced))
                    op.updates[output] = output
        elif isinstance(op, Call):
            for result, operand in op.aliases.items():
                ops += _moves([op.outputs[result]], [op.inputs[operand]], op.source)
                op.inputs[operand] = op.outputs[result]
        elif isinstance(op, While):
            ops += _moves(op.carried, op.initial, op.source)
            insert_moves(op.condition)
            insert_moves(op.body)
            op.body.ops += parallel_moves(op.carried, op.body.yields, op.source)
            registers = [i for i, value in enumerate(op.carried) if not isinstance(value, Tensor)]
            op.initial = [op.initial[i] for i in registers]
            op.body.yields = [op.body.yields[i] for i in registers]
            op.carried = [op.carried[i] for i in registers] + [
                value for value in op.carried if isinstance(value, Tensor)
            ]
        elif isinstance(op, Case):
            for branch in op.blocks:
                insert_moves(branch)
                branch.ops += _moves(op.outputs, branch.yields, op.source)
                branch.yields = []
        ops.append(op)
    block.ops = ops


def _moves(
    targets: Sequence[Value], values: Sequence[Operand], source: Source | None
) -> list[Move]:
    return [
        Move(target, value, source)
        for target, value in zip(targets, values)
        if isinstance(target, Tensor) and isinstance(value, Tensor) and value.size
    ]


def parallel_moves(
    targets: Sequence[Value], values: Sequence[Operand], source: Source | None
) -> list[Move]:
    """All values are read before any target is written, since a target may be another's value."""
    staged = [Tensor(t.dtype, t.shape) if isinstance(t, Tensor) else t for t in targets]
    return _moves(staged, values, source) + _moves(targets, staged, source)
