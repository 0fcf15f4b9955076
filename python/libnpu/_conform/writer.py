"""Writes the listing of a case.

Around the instructions under test it uses little but flat loads and stores, which are tested first.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libnpu._conform import values
from libnpu._conform.trial import Subject, Trial, Unfit
from npu_visa import assembler
from npu_visa.dtypes import U8, DType
from npu_visa.errors import AssemblyError
from npu_visa.program import TILE_ALIGNMENT, Scalar
from npu_visa.target import Target

_MAX_TILES = 5


class View(NamedTuple):
    """Some of an array's elements."""

    extents: Sequence[Scalar]
    strides: Sequence[int]
    start: int = 0


@dataclasses.dataclass(frozen=True)
class Array:
    """A tile or a buffer."""

    name: str
    dtype: DType
    size: int

    def __str__(self) -> str:
        return f"{self.dtype}[{self.size}]@{self.name}"

    def __getitem__(self, view: View | int) -> str:
        extents, strides, start = View((1,), (1,), view) if isinstance(view, int) else view
        axes = f"{','.join(map(str, extents))}:{','.join(map(str, strides))}"
        return f"{self.dtype}[{axes}]@{self.name}+{start * self.dtype.bytes}"

    @property
    def unpacked(self) -> Array:
        """A tile as DMA copies it with no packing, which then cannot hide a fault."""
        return dataclasses.replace(self, dtype=U8) if self.dtype.is_packed else self


class Writer:
    """The case runs on one core of one chip, unless it asks for more."""

    def __init__(self, name: str, target: Target, rng: np.random.Generator) -> None:
        self.name, self.target, self.rng = name, target, rng
        self.core = int(rng.integers(target.cores))
        self.on_every_core = self.on_every_chip = self.traps = False
        self.host_replies: bytes | None = None
        self._declarations: list[str] = []
        self._tiles: list[str] = []
        self._code: list[str] = []
        self._inputs: list[np.ndarray] = []
        self._subjects: list[Subject] = []
        self._tested: list[int] = []
        self._last_tested: int | None = None
        self._count = 2  # Of instructions, with those that choose the core.

    def room(self, element_bytes: int, wanted: int) -> int:
        """How many elements fit, if one from each of the case's tiles takes so many bytes."""
        return min(wanted, (self.target.sram.bytes - _MAX_TILES * TILE_ALIGNMENT) // element_bytes)

    def emit(self, code: str) -> None:
        lines = [line.strip() for line in code.strip().splitlines()]
        self._code += lines
        self._count += sum(not line.endswith(":") for line in lines)

    def issue(self, name: str, *operands: object) -> None:
        self.emit(f"{name} {', '.join(map(str, operands))}")

    def test(self, name: str, *operands: object) -> None:
        """Issue an instruction, which the next output is blamed on."""
        self._tested.append(self._count)
        self._last_tested = self._count
        self.issue(name, *operands)

    def label(self) -> str:
        return f"past{self._count}"

    def input(self, dtype: DType, bits: np.ndarray, suffix: str = "") -> Array:
        """`bits` may have a first axis for the chips."""
        array = Array(f"x{len(self._inputs)}", dtype, bits.shape[-1])
        self._declarations.append(f".input {array.name} {dtype}[{array.size}] {suffix}")
        self._inputs.append(bits.astype(f"u{dtype.bytes}").view(dtype.numpy))
        return array

    def noise(self, dtype: DType, size: int, suffix: str = "") -> Array:
        """An input, which is different on each chip."""
        shape = (self.target.chips, size) if self.on_every_chip else (size,)
        bits = values.noise(self.rng, dtype, math.prod(shape))
        return self.input(dtype, bits.reshape(shape), suffix)

    def scratch(self, dtype: DType, size: int, suffix: str = "") -> Array:
        array = Array(f"s{len(self._declarations)}", dtype, size)
        self._declarations.append(f".scratch {array.name} {dtype}[{size}] {suffix}")
        return array

    def tile(self, dtype: DType, size: int) -> Array:
        array = Array(f"t{len(self._tiles)}", dtype, size)
        self._tiles.append(f".tile {array.name} {size * dtype.bytes}")
        return array

    def fill(self, tile: Array, bits: np.ndarray | None = None) -> Array:
        """By default with noise, in which a write that is lost or goes astray shows."""
        plain = tile.unpacked
        if bits is None:
            bits = values.noise(self.rng, tile.dtype, tile.size)
        self.emit(f"load {plain}, {self.input(plain.dtype, bits)}")
        return tile

    def holding(self, dtype: DType, bits: np.ndarray) -> Array:
        return self.fill(self.tile(dtype, len(bits)), bits)

    def keep(self, tile: Array, is_approximate: bool = False) -> None:
        """Store a whole tile to a new output."""
        plain = tile.unpacked
        if self.on_every_core:
            name = self._output(f"{plain.dtype}[{self.target.cores},{tile.size}]", is_approximate)
            self.emit(f"mul own, core, {tile.size * tile.dtype.bytes}")
            name += "+own"
        else:
            name = self._output(f"{plain.dtype}[{tile.size}]", is_approximate)
        self.emit(f"store {Array(name, plain.dtype, plain.size)}, {plain}")

    def give_back(self, donated: Array, memory: str = "") -> None:
        self._output(f"{donated.dtype}[{donated.size}] {memory} alias {donated.name}", False)

    def trial(self) -> Trial:
        # Either way there are two instructions.
        choice = "mov own, 0" if self.on_every_core else f"bne core, {self.core}, done"
        heading = [".version 2", *self._declarations, ".kernel case", *self._tiles, ".source"]
        text = "\n".join([*heading, "coreid core", choice, *self._code, "done:"])
        target = self.target if self.on_every_chip else dataclasses.replace(self.target, chips=1)
        try:
            program = dataclasses.replace(assembler.parse(text, target=target), name=self.name)
        except AssemblyError as error:
            raise Unfit(f"it does not assemble for this target: {error}") from None
        blamed, replies = self._last_tested, self.host_replies
        return Trial(program, self._inputs, self._subjects, blamed, replies, self.traps)

    def _output(self, declaration: str, is_approximate: bool) -> str:
        name = f"y{len(self._subjects)}"
        self._declarations.append(f".output {name} {declaration}")
        self._subjects.append(Subject(self._tested, is_approximate))
        self._tested = []
        return name


def ragged(size: int) -> tuple[int, int]:
    """Rows and columns that fit an array of this size, even with two more columns."""
    columns = min(37, size // 4)
    return min(13, size // (columns + 2)), columns


def walks(writer: Writer, size: int) -> list[list[View]]:
    """Ways through arrays of this size. Each has a view for a result and for three sources."""
    rows, columns = ragged(size)
    half = columns // 2
    line, grid, cube = (size - 3,), ("rows", columns), (2, rows, half)
    writer.emit(f"mov rows, {rows}")
    return [
        [View(line, (1,), 1), *[View(line, (1,), 2)] * 3],
        [
            View(grid, (columns + 1, 1), 1),
            View(grid, (columns + 2, 1), 2),
            View(grid, (0, 1)),
            View(grid, (1, 0)),
        ],
        [
            View(cube, (1, 2 * half, 2)),
            View(cube, (-rows * half, -half, -1), 2 * rows * half - 1),
            View(cube, (rows * half, 1, rows)),
            View(cube, (0, 0, 0), 3),
        ],
    ]


def splat(dtype: DType, bits: int) -> str:
    return f"{dtype}({int(bits):#x})"
