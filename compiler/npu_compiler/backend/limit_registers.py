"""Keep the registers in use within the chip's, since the finalizer does not spill.

In a block with many scalar ops, each moves down to its first use, and runs again if its result
has long been unused.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Arithmetic, Block, Graph, Op, Read, all_blocks
from npu_compiler.backend.dialect.values import Register, Value
from npu_compiler.job import Job
from npu_compiler.mlir import ir

# The rest are for enclosing blocks, and for the kernels' own loops and addresses.
_MOST_HELD = 48


def limit_registers(module: ir.Module, job: Job) -> None:
    limit_registers_of(job.graph)


def limit_registers_of(graph: Graph) -> None:
    for block in all_blocks(graph.main):
        recipes = {op.result: op for op in block.ops if isinstance(op, Arithmetic | Read)}
        if _most_alive(block, recipes) > _MOST_HELD:
            _recompute_on_demand(block, recipes)


def _most_alive(block: Block, recipes: dict[Register, Arithmetic | Read]) -> int:
    alive = {value for value in block.yields if value in recipes}
    most = 0
    for op in reversed(block.ops if len(recipes) > _MOST_HELD else []):
        alive.difference_update(op.results())
        alive.update(value for value in op.operands() if value in recipes)
        most = max(most, len(alive))
    return most


def _recompute_on_demand(block: Block, recipes: dict[Register, Arithmetic | Read]) -> None:
    ops: list[Op] = []
    # From the least recently used to the most.
    held: dict[Register, None] = {}

    def provide(values: list[Value]) -> None:
        pending = [value for value in values if isinstance(value, Register) and value in recipes]
        while pending:
            register = pending[-1]
            needs = [] if register in held else recipes[register].operands()
            inputs = [v for v in needs if isinstance(v, Register) and v in recipes]
            if missing := [value for value in inputs if value not in held]:
                pending += missing
                continue
            if register not in held:
                ops.append(recipes[register])
            held.pop(pending.pop(), None)
            held[register] = None
        for register in list(held)[:-_MOST_HELD]:
            del held[register]

    for op in block.ops:
        if not isinstance(op, Arithmetic | Read):
            provide(op.operands())
            ops.append(op)
    provide([value for value in block.yields if not isinstance(value, int)])
    block.ops = ops
