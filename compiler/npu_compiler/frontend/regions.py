"""Apply a region, which is a function of scalars, to whole tensors."""

from __future__ import annotations

import copy
from functools import partial

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import enum_of
from npu_compiler.frontend.blocks import is_used
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.core import ELEMENTWISE, FOLDS, qualified
from npu_compiler.mlir import dtype_of, ir

_LIFTABLE = ELEMENTWISE | qualified("real imag complex bitcast_convert")
# Between scalars, these do nothing.
_RESHAPES = qualified("reshape broadcast_in_dim")


class ScalarFunction:
    """The block of a reducer, a comparator or the like, whose own ops are already decomposed."""

    def __init__(self, block: ir.Block) -> None:
        self.parameters: list[ir.Value] = list(block.arguments)
        *self.ops, terminator = (op.operation for op in block)
        self.results: list[ir.Value] = list(terminator.operands)

    @staticmethod
    def of(op: ir.Operation, region: int = 0) -> ScalarFunction:
        return ScalarFunction(op.regions[region].blocks[0])

    def reads(self, parameter: int) -> bool:
        return is_used(self.parameters[parameter])

    def fold(self) -> str | None:
        """Its name, such as "add", if it is just one of the core's folds."""
        if len(self.ops) != 1 or (op := self.ops[0]).name not in FOLDS:
            return None
        is_plain = self.results == [op.result] and set(op.operands) == set(self.parameters)
        return op.name.removeprefix("stablehlo.") if is_plain else None

    def is_elementwise(self) -> bool:
        return all(
            (op.name in _LIFTABLE or op.name in _RESHAPES or op.name == "stablehlo.constant")
            and not any(value.type.rank for value in (*op.operands, op.result))
            for op in self.ops
        )

    def is_closed(self) -> bool:
        """Whether it is elementwise, and captures nothing but constants."""
        own = {*self.parameters, *(result for op in self.ops for result in op.results)}
        used = {*self.results, *(operand for op in self.ops for operand in op.operands)}
        return self.is_elementwise() and all(
            Tensor.of(x).defined_by("constant") for x in used - own
        )

    def giving(self, values: list[ir.Value]) -> ScalarFunction:
        """The part of an elementwise function that computes these values."""
        part, needed = copy.copy(self), set(values)
        for op in reversed(self.ops):
            if op.result in needed:
                needed.update(op.operands)
        part.ops, part.results = [op for op in self.ops if op.result in needed], values
        return part

    def __call__(self, *arguments: Tensor | None) -> list[Tensor]:
        """Arguments share one shape or are scalars. One that is never read may be None."""
        given = {
            parameter: argument.astype(dtype_of(parameter.type))
            for parameter, argument in zip(self.parameters, arguments, strict=True)
            if argument is not None
        }
        shape = max((argument.shape for argument in given.values()), key=len, default=())
        apply = self._lift if self.is_elementwise() else self._loop
        return apply({key: x.broadcast(shape) for key, x in given.items()}, shape)

    def _lift(self, values: dict[ir.Value, Tensor], shape: b.Shape) -> list[Tensor]:
        def lifted(value: ir.Value) -> Tensor:
            if value not in values:  # It is captured from outside the region.
                values[value] = Tensor.of(value).broadcast(shape)
            return values[value]

        for op in self.ops:
            operands = [lifted(operand) for operand in op.operands]
            if op.name in _RESHAPES:
                result = operands[0]
            elif operands:
                dtype = dtype_of(op.result.type)
                result = b.emit(op.name, operands, shape, dtype, **b.attributes_of(op))
            else:
                result = Tensor.of(op.clone().result).broadcast(shape)
            values[op.result] = result
        return [lifted(result) for result in self.results]

    def _loop(self, values: dict[ir.Value, Tensor], shape: b.Shape) -> list[Tensor]:
        """What branches, loops or has tensors of its own runs on one element at a time."""
        size = next(iter(values.values())).size if values else 1
        flat = {parameter: x.reshape(size) for parameter, x in values.items()}

        def step(i: Tensor, *outputs: Tensor) -> list[Tensor]:
            results = self._copy({key: b.pick(x, 0, i).reshape().value for key, x in flat.items()})
            return [b.put(out, 0, i, x[None]) for out, x in zip(outputs, results, strict=True)]

        empty = [b.full([size], 0, dtype_of(result.type)) for result in self.results]
        return [output.reshape(*shape) for output in b.repeat(size, step, empty)]

    def _copy(self, values: dict[ir.Value, ir.Value]) -> list[Tensor]:
        for op in self.ops:
            clone = op.clone().operation
            clone.walk(partial(_substitute, values))
            values.update(zip(op.results, clone.results, strict=True))
        return [Tensor.of(values.get(result, result)) for result in self.results]

    def expressions(self) -> list[object]:
        """Its results as nested tuples, `(op, *operands)`, with parameters as their numbers.

        A comparison goes by its direction, and what is captured by None.
        """
        known: dict[ir.Value, object] = {value: i for i, value in enumerate(self.parameters)}
        for op in self.ops:
            name = enum_of(op, "comparison_direction") or op.name.partition(".")[2]
            known.update(dict.fromkeys(op.results, (name, *map(known.get, op.operands))))
        return [known.get(result) for result in self.results]


def _substitute(values: dict[ir.Value, ir.Value], op: ir.Operation) -> ir.WalkResult:
    for index, operand in enumerate(op.operands):
        if operand in values:
            op.operands[index] = values[operand]
    return ir.WalkResult.ADVANCE
