"""Arithmetic and control flow, which stay as they are in a program and in a grid alike."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.sort import lower_sort
from npu_compiler.backend.dialect.graph import Arithmetic, Case, Keep, Reserve, While
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.sort import Sort
from npu_compiler.backend.dialect.values import Integer, Register, Tensor


class BlockLowering(abc.ABC):
    def __init__(self, code: CodeBuilder) -> None:
        self._code = code

    @abc.abstractmethod
    def _lower(self, op: Op) -> None:
        """Lower an op that works on tensors."""

    def block(self, block: Block) -> Block:
        with self._code.within(Block()) as lowered:
            lowered.yields += self.inline(block)
        return lowered

    def inline(self, block: Block) -> list[Integer]:
        """Lower its ops where the builder stands, and give what it yields."""
        code = self._code
        for op in block.ops:
            code.source = op.source
            match op:
                case Arithmetic():
                    args = tuple(self._values(op.args))
                    code.append(Arithmetic(op.instruction, code.define(op.result), args, op.source))
                case While():
                    initial = self._values(op.initial)
                    carried = [code.define(r) for r in op.carried if isinstance(r, Register)]
                    condition, body = self._blocks(op.regions())
                    code.append(While([*carried], [*initial], condition, body, op.source))
                case Case():
                    index = code.value(op.index)
                    code.append(Case(index, self._blocks(op.branches), [], op.source))
                case Sort():
                    lower_sort(code, op)
                case Keep() | Reserve():
                    pass
                case _:
                    self._lower(op)
        return self._values(block.yields)

    def _blocks(self, blocks: Sequence[Block]) -> list[Block]:
        return [self.block(block) for block in blocks]

    def _values(self, values: Iterable[Tensor | Integer]) -> list[Integer]:
        return [self._code.value(value) for value in values if not isinstance(value, Tensor)]
