"""Build scheduled ops: sections, scalar arithmetic that folds, and structured control flow."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from npu_compiler.backend.dialect.folding import known_result
from npu_compiler.backend.dialect.graph import Arithmetic
from npu_compiler.backend.dialect.kernel import Access
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.scheduled import (
    Advance,
    Allocate,
    For,
    If,
    MemRef,
    Predicate,
    Section,
    TileArgument,
    TileOp,
)
from npu_compiler.backend.dialect.values import Integer, Register, SramBuffer, Tensor, Variable
from npu_visa.program import Source
from npu_visa.target import Target


class CodeBuilder:
    def __init__(self, target: Target) -> None:
        self.target = target
        # Stamped on each op.
        self.source: Source | None = None
        self._ops: list[Op] = []
        self._section: Section | None = None
        self._values: dict[Integer, Integer] = {}
        # The buffer that each resident tensor has become.
        self.residents: dict[Tensor, SramBuffer] = {}
        # Arithmetic already done on every path to here.
        self._known: dict[tuple[str, tuple[Integer, ...]], Register] = {}

    def append(self, op: Op) -> None:
        self._ops.append(op)

    def bind(self, register: Register, value: Integer) -> None:
        """Say what a register of the program that is being lowered has become."""
        self._values[register] = value

    def value(self, old: Integer) -> Integer:
        return self._values.get(old, old)

    def define(self, register: Register) -> Register:
        """Bind a register of the program to a new one, and give that.

        An op that `limit_registers` repeats thus gets a new one each time, and none is live in
        between.
        """
        new = self._values[register] = Register()
        return new

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Nothing after the enclosed code will reuse its arithmetic."""
        known = self._known.copy()
        yield
        self._known = known

    @contextmanager
    def within(self, block: Block) -> Iterator[Block]:
        outer, self._ops, known = self._ops, block.ops, self._known.copy()
        yield block
        self._ops, self._known = outer, known

    @contextmanager
    def section(self, section: Section) -> Iterator[None]:
        self.append(section)
        self._section = section
        if section.cores < self.target.cores:
            section.core = Register()
        with self.within(section.body):
            yield

    @property
    def core(self) -> Integer:
        """The number of the core that runs the present section."""
        assert self._section is not None
        if self.target.cores == 1:
            return 0
        self._section.core = self._section.core or Register()
        return self._section.core

    def allocate(self, size: int, slots: int = 1) -> SramBuffer:
        self.append(Allocate(buffer := SramBuffer(size), self.source, slots))
        return buffer

    def advance(self, buffer: SramBuffer, condition: Integer = 1) -> None:
        self.append(Advance(buffer, self.source, condition))

    def issue(self, instruction: str, *args: TileArgument) -> None:
        self._ops.append(TileOp(instruction, args, self.source))

    def read(self, element: MemRef) -> Register:
        self.issue("ld", result := Register(), element)
        return result

    def variable(self, initial: Integer) -> Variable:
        self.assign(variable := Variable(), initial)
        return variable

    def assign(self, variable: Variable, value: Integer) -> None:
        self.append(Arithmetic("mov", variable, (value,), self.source))

    def compute(self, instruction: str, *args: Integer) -> Integer:
        folded = known_result(instruction, args)
        if folded is not None:
            return folded
        if (result := self._known.get((instruction, args))) is None:
            self._ops.append(Arithmetic(instruction, result := Register(), args, self.source))
            if Variable not in map(type, args):
                self._known[instruction, args] = result
        return result

    def linear(
        self, constant: int, terms: Iterable[tuple[Integer, int]]
    ) -> tuple[Register | None, int]:
        """constant + the sum of value * factor, as a register and what is left to add to it."""
        total: Integer = 0
        for value, factor in terms:
            if isinstance(value, int):
                constant += value * factor
            else:
                total = self.compute("add", total, self.compute("mul", value, factor))
        return None if isinstance(total, int) else total, constant

    def sum(self, constant: int, terms: Iterable[tuple[Integer, int]]) -> Integer:
        register, constant = self.linear(constant, terms)
        return self.compute("add", register or 0, constant)

    def shifts(self, access: Access, unit: int = 1) -> list[tuple[Integer, int]]:
        """What an access's registers add to it, as terms for `linear`, scaled by `unit`."""
        return [(self.value(register), step * unit) for register, step in access.shifts]

    def clip(self, size: Integer, extent: Integer, start: Integer) -> Integer:
        """The size of a tile that begins at `start`, and is cut short where the extent ends."""
        return self.compute("min", self.compute("sub", extent, start), size)

    def divide_up(self, count: Integer, divisor: Integer) -> Integer:
        raised = self.compute("add", count, self.compute("sub", divisor, 1))
        return self.compute("div", raised, divisor)

    def even_range(self, total: int, number: Integer, parts: int) -> tuple[Integer, Integer]:
        """The first and the end of the `number`th of `parts` near-equal ranges of `total`."""
        first = self.compute("div", self.sum(0, [(number, total)]), parts)
        return first, self.compute("div", self.sum(total, [(number, total)]), parts)

    @contextmanager
    def when(self, lhs: Integer, predicate: Predicate, rhs: Integer) -> Iterator[None]:
        if isinstance(lhs, int) and isinstance(rhs, int) and getattr(operator, predicate)(lhs, rhs):
            yield
            return
        self.append(guard := If(predicate, lhs, rhs, Block(), self.source))
        with self.within(guard.body):
            yield

    @contextmanager
    def counting(self, first: Integer, end: Integer) -> Iterator[Register]:
        """Repeat the enclosed code for each count from `first` up to `end`, at least once."""
        self.append(loop := For(Register(), first, end, Block(), self.source))
        with self.within(loop.body):
            yield loop.counter

    @contextmanager
    def each(self, first: int, end: Integer) -> Iterator[Integer]:
        """Like `counting`, but the range may be empty, and a single known trip makes no loop."""
        if end == first + 1:
            yield first
            return
        with self.when(first, "lt", end), self.counting(first, end) as count:
            yield count


def section_of(op: Op, name: str, cores: int, note: str = "") -> Section:
    """An empty section, for the work of this op."""
    reads, writes = (
        [value for value in values if isinstance(value, Tensor)]
        for values in (op.operands(), op.results())
    )
    return Section(name, cores, reads, writes, op.source, note)
