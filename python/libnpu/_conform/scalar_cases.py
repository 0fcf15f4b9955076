"""Cases for the scalar unit. They have no loops, so a wrong branch or sum cannot hang one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from libnpu._conform import values
from libnpu._conform.writer import Writer
from npu_visa.dtypes import I64, U32, DType
from npu_visa.isa import Form, Instr

# Their results fit the smallest SRAM, and there is room for every pair of edges.
_COUNT = 108
_ELEMENTS = 16


def arithmetic(w: Writer, instr: Instr) -> None:
    results = w.tile(I64, _COUNT)
    for i, operands in enumerate(_operands(w, instr)):
        w.test(instr.name, "result", *operands)
        w.emit(f"st {results[i]}, result")
    w.keep(results)


def branch(w: Writer, instr: Instr) -> None:
    results = w.fill(w.tile(I64, _COUNT))
    for i, operands in enumerate(_operands(w, instr)):
        label = w.label()
        w.test(instr.name, *operands, label)
        w.emit(f"st {results[i]}, 0\n{label}:")
    w.keep(results)


def own_number(w: Writer, instr: Instr) -> None:
    w.on_every_core, w.on_every_chip = True, w.target.chips > 1
    result = w.tile(I64, 1)
    w.test(instr.name, "result")
    w.emit(f"st {result}, result")
    w.keep(result)


def read(w: Writer, instr: Instr, dtype: DType) -> None:
    source = w.holding(dtype, *values.operands(w.rng, [dtype], _ELEMENTS))
    results = w.tile(I64, _ELEMENTS)
    for i in range(_ELEMENTS):
        w.test(instr.name, "result", source[i])
        w.emit(f"st {results[i]}, result")
    w.keep(results)


def write(w: Writer, instr: Instr, dtype: DType) -> None:
    results = w.fill(w.tile(dtype, _ELEMENTS))
    for i, value in enumerate(values.noise(w.rng, I64, _ELEMENTS)):
        w.test(instr.name, results[i], value)
    w.keep(results)


def halt(w: Writer, instr: Instr) -> None:
    kept, tile = w.noise(U32, 2, "donated"), w.fill(w.tile(U32, 1))
    w.emit(f"store {kept[0]}, {tile}")
    w.test(instr.name)
    w.emit(f"store {kept[1]}, {tile}")
    w.give_back(kept)


def require(w: Writer, instr: Instr) -> None:
    for left in 0, 1, 2**40:
        w.test(instr.name, left)
    w.keep(w.fill(w.tile(U32, 1)))


def _operands(w: Writer, instr: Instr) -> Iterator[list[object]]:
    """Each is an integer or a register, by chance."""
    names = [operand.name for operand in instr.operands if operand.form is Form.SCALAR]
    columns = values.operands(w.rng, [I64] * len(names), _COUNT) if names else []
    if "bits" in names:
        columns[names.index("bits")] = np.arange(_COUNT) % I64.bits + 1
    for i in range(_COUNT):
        row: list[object] = [column.view(np.int64)[i] for column in columns]
        for position in np.flatnonzero(w.rng.random(len(row)) < 0.5):
            w.emit(f"mov {names[position]}, {row[position]}")
            row[position] = names[position]
        yield row
