"""Write virtual VISA: fresh names, scalar arithmetic that folds, and structured control flow."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from npu_compiler.backend.dialect.folding import known_result
from npu_compiler.backend.dialect.values import Integer, Register
from npu_visa.program import Argument, Instruction, Kernel, Label, Scalar, Source, Tile
from npu_visa.target import Target

_BRANCH_TAKEN = {"beq": int.__eq__, "bne": int.__ne__, "blt": int.__lt__, "bge": int.__ge__}


class Assembly:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: list[Kernel] = []
        # Stamped on each instruction.
        self.source: Source | None = None
        self._is_one_kernel = False
        self._numbers = itertools.count()
        self._names: dict[Register, str] = {}
        # Arithmetic already done on every path to here.
        self._known: dict[tuple[str, tuple[Scalar, ...]], str] = {}

    def begin_kernel(self, name: str, note: str = "") -> None:
        if not self._is_one_kernel:
            self.kernels.append(Kernel(name, note=note))
            self._known = {}

    @contextmanager
    def one_kernel(self, name: str, note: str) -> Iterator[None]:
        """A kernel that no other interrupts, so that its tiles last through loops and branches."""
        self.begin_kernel(name, note)
        self._is_one_kernel = True
        yield
        self._is_one_kernel = False

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def name_of(self, register: Register) -> str:
        if register not in self._names:
            self._names[register] = self.fresh()
        return self._names[register]

    def define(self, register: Register) -> str:
        """A register that is computed again gets a new name, so it is free in between."""
        self._names[register] = self.fresh()
        return self._names[register]

    def scalar(self, value: Integer) -> Scalar:
        return value if isinstance(value, int) else self.name_of(value)

    def tile(self, size: int, slots: int = 1) -> str:
        tiles = self.kernels[-1].tiles
        tiles.append(Tile(f"t{len(tiles)}", size, slots))
        return tiles[-1].name

    def emit(self, name: str, *arguments: Argument) -> None:
        self.kernels[-1].body.append(Instruction(name, arguments, self.source))

    def label(self, name: str) -> None:
        self.kernels[-1].body.append(Label(name))

    def variable(self, initial: Scalar) -> str:
        """A register that may be assigned again."""
        name = self.fresh()
        self.emit("mov", name, initial)
        return name

    def compute(self, instruction: str, *args: Scalar) -> Scalar:
        """A value that must not be assigned again, since equal ones share a register."""
        folded = known_result(instruction, args)
        if folded is not None:
            return folded
        if (instruction, args) not in self._known:
            self._known[instruction, args] = self.fresh()
            self.emit(instruction, self._known[instruction, args], *args)
        return self._known[instruction, args]

    def linear(self, constant: int, terms: Iterable[tuple[Scalar, int]]) -> tuple[str | None, int]:
        """constant + the sum of value * factor, as a register and what is left to add to it."""
        total: Scalar = 0
        for value, factor in terms:
            if isinstance(value, int):
                constant += value * factor
            else:
                total = self.compute("add", total, self.compute("mul", value, factor))
        return total if isinstance(total, str) else None, constant

    def sum(self, constant: int, terms: Iterable[tuple[Scalar, int]]) -> Scalar:
        register, constant = self.linear(constant, terms)
        return self.compute("add", register or 0, constant)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may be skipped or repeated: nothing after it can reuse its arithmetic."""
        known = self._known.copy()
        yield
        self._known = known

    @contextmanager
    def unless(self, branch: str, a: Scalar, b: Scalar) -> Iterator[None]:
        """Skip the enclosed code if the branch is taken."""
        if isinstance(a, int) and isinstance(b, int) and not _BRANCH_TAKEN[branch](a, b):
            yield
            return
        skip = self.fresh("skip")
        self.emit(branch, a, b, skip)
        with self.scope():
            yield
        self.label(skip)

    @contextmanager
    def counting(self, first: Scalar, end: Scalar) -> Iterator[str]:
        """Repeat the enclosed code for each count from `first` up to `end`, at least once."""
        counter, top = self.variable(first), self.fresh("loop")
        self.label(top)
        with self.scope():
            yield counter
        self.emit("add", counter, counter, 1)
        self.emit("blt", counter, end, top)

    @contextmanager
    def each(self, first: int, end: Scalar) -> Iterator[Scalar]:
        """Likewise, but maybe not at all, and with no loop if it is known to be once."""
        if end == first + 1:
            yield first
            return
        with self.unless("bge", first, end), self.counting(first, end) as count:
            yield count
