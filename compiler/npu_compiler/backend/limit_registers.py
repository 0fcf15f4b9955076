"""Keep the registers in use within the chip's, since the finalizer does not spill.

    %a = read %x                         %a = read %x
    %b = ...  (and a hundred more)       kernel %a
    kernel %a                      →     %b = ...;  kernel %b
    kernel %b                            %a = read %x
    kernel %a                            kernel %a

Most programs are left alone. In one that holds too many, each scalar op moves down to its first
use, and runs again if its result has long been unused. A loop's counter cannot be computed again,
so once the loop has ended it is stored, and read back where it is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from npu_compiler.backend.dialect.graph import Arithmetic, Case, Graph, Read, While
from npu_compiler.backend.dialect.kernel import NO_ACCESS, SPLAT, STORE, Kernel, Node
from npu_compiler.backend.dialect.op import Block, Op, all_ops
from npu_compiler.backend.dialect.values import Register, Tensor, Value
from npu_compiler.backend.tile.search import schedule_new_kernels
from npu_compiler.job import Job
from npu_visa.dtypes import I64
from npu_visa.isa import REGISTER_COUNT
from npu_visa.program import Source

# So many may be live between kernels. The rest are for the kernels' own loops and addresses.
_MAX_ALIVE = REGISTER_COUNT * 3 // 8
# A block that is rewritten holds this many, and leaves as many to a loop or a case in it.
_MAX_HELD = _MAX_ALIVE // 2

Recipes = Mapping[Register, Arithmetic | Read]


def limit_registers(graph: Graph, job: Job) -> None:
    if limit_registers_in(graph.main):
        schedule_new_kernels(graph, job.target)


def limit_registers_in(block: Block) -> bool:
    """Rewrite the block if it holds too many registers, and say whether it did."""
    defined = sum(len(_registers(op.results())) for op in all_ops(block))
    if defined <= _MAX_ALIVE or _max_alive(block) <= _MAX_ALIVE:
        return False
    _Rewriter({}).rewrite(block)
    return True


def _registers(values: Iterable[Value | int]) -> list[Register]:
    return [value for value in values if isinstance(value, Register)]


def _max_alive(block: Block, outside: Iterable[Register] = ()) -> int:
    """The most registers that are live at any point of it. Those `outside` are live throughout."""
    alive = {*outside, *_registers(block.yields)}
    most = len(alive)
    for op in reversed(block.ops):
        results = _registers(op.results())
        alive.update(results, _registers(op.operands()))
        most = max(most, len(alive))
        for inner in op.regions():
            most = max(most, _max_alive(inner, alive))
        alive.difference_update(results)
    return most


class _Rewriter:
    """Rewrites one block. It may run again the scalar ops of those that enclose it."""

    def __init__(self, enclosing: Recipes) -> None:
        self._recipes = dict(enclosing)
        self._ops: list[Op] = []
        # From the least recently used to the most.
        self._held: dict[Register, None] = {}

    def rewrite(self, block: Block) -> None:
        used = {*block.yields, *(value for op in block.ops for value in op.operands())}
        for op in block.ops:
            if isinstance(op, Arithmetic | Read):
                self._recipes[op.result] = op
                continue
            if isinstance(op, While | Case) and _max_alive(Block([op])) > _MAX_HELD:
                self._provide(op.initial if isinstance(op, While) else [op.index])
                self._held.clear()
                for inner in op.regions():
                    _Rewriter(self._recipes).rewrite(inner)
            else:
                self._provide(op.operands())
            self._ops.append(op)
            for counter in _registers(op.results()):
                if counter in used:
                    self._spill(counter, op.source)
        self._provide(block.yields)
        block.ops = self._ops

    def _spill(self, counter: Register, source: Source | None) -> None:
        tensor, value = Tensor(I64, ()), Node(SPLAT, I64, (), source, bits=counter)
        self._ops.append(Kernel([], [Node(STORE, I64, (value,), source, tensor)]))
        self._recipes[counter] = Read(counter, I64, tensor, NO_ACCESS, source)
        self._held[counter] = None

    def _computable(self, values: Iterable[Value | int]) -> list[Register]:
        return [register for register in _registers(values) if register in self._recipes]

    def _provide(self, values: Iterable[Value | int]) -> None:
        """Compute whichever of these registers are not held, and then forget the oldest."""
        held, pending = self._held, self._computable(values)
        while pending:
            register = pending[-1]
            if register not in held:
                inputs = self._computable(self._recipes[register].operands())
                if missing := [value for value in inputs if value not in held]:
                    pending += missing
                    continue
                self._ops.append(self._recipes[register])
            held.pop(pending.pop(), None)
            held[register] = None
        for register in list(held)[:-_MAX_HELD]:
            del held[register]
