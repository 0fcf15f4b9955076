"""How long an op of a tiled program keeps the cores, for passes that put transfers beside it."""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Keep, Transfer
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.values import Tensor
from npu_visa.target import Target


def predicted_cycles(op: Op, target: Target) -> float:
    """An op that has no schedule takes at least the time to move its tensors."""
    if isinstance(op, Kernel) and op.schedule:
        return op.schedule.predicted.cycles
    values = [] if isinstance(op, Transfer | Keep) else [*op.operands(), *op.results()]
    return sum(value.bytes for value in values if isinstance(value, Tensor)) / target.hbm_rate
