"""What a loop's registers hold on each trip, and the arithmetic that works it out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from npu_compiler.backend.dialect.folding import evaluate
from npu_compiler.backend.dialect.graph import Arithmetic, While
from npu_compiler.backend.dialect.kernel import post_order_by
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Integer, Register, Tensor

Known = dict[object, int]
# Trips are counted by going through them.
_MAX_COUNTED = 2**16


def trips_of(loop: While) -> Iterator[Known]:
    """The trips that surely run, each with the registers that are known at its end."""
    return (known for goes_on, known in _tests_of(loop) if goes_on)


def count_trips(loop: While) -> int | None:
    """None if they are unknown, or very many."""
    tests = enumerate(islice(_tests_of(loop), _MAX_COUNTED + 1))
    return next((count for count, (goes_on, _) in tests if goes_on == 0), None)


def _tests_of(loop: While) -> Iterator[tuple[int | None, Known]]:
    """Up to the first that fails or is unknown."""
    passed = _values(loop.initial, {})
    goes_on: int | None = 1
    while goes_on:
        known: Known = {r: value for r, value in zip(loop.carried, passed) if value is not None}
        if goes_on := _run(loop.condition, known)[0]:
            passed = _run(loop.body, known)
        yield goes_on, known


def _run(block: Block, known: Known) -> list[int | None]:
    for op in block.ops:
        if isinstance(op, Arithmetic):
            args = [value for value in _values(op.args, known) if value is not None]
            result = evaluate(op.instruction, args) if len(args) == len(op.args) else None
            if result is not None:
                known[op.result] = result
    return _values(block.yields, known)


def _values(items: Iterable[object], known: Known) -> list[int | None]:
    return [item if isinstance(item, int) else known.get(item) for item in items]


class Trip:
    """Repeats a loop's arithmetic elsewhere, as the trip would that starts with the given values.

    It adds to `ops` only what is asked for, and each op once.
    """

    def __init__(self, loop: While, values: Iterable[Tensor | Integer], ops: list[Op]) -> None:
        self.loop, self.ops = loop, ops
        self.makers: dict[object, Op] = {
            v: op for block in loop.regions() for op in block.ops for v in op.results()
        }
        self._values: dict[object, Integer] = {
            register: value
            for register, value in zip(loop.carried, values)
            if not isinstance(value, Tensor)
        }

    def value(self, old: Integer) -> Integer:
        for each in post_order_by(self._needs_of, [old]):
            if each not in self._values and isinstance(op := self.makers.get(each), Arithmetic):
                args = tuple([self._values.get(arg, arg) for arg in op.args])
                self.ops.append(copy := Arithmetic(op.instruction, Register(), args, op.source))
                self._values[each] = copy.result
        return self._values.get(old, old)

    def register(self, old: Integer) -> Register:
        if isinstance(value := self.value(old), Register):
            return value
        self.ops.append(Arithmetic("mov", register := Register(), (value,), self.loop.source))
        return register

    def passed_on(self) -> list[Tensor | Integer]:
        """What the next trip starts with. Tensors are as the loop names them."""
        return [y if isinstance(y, Tensor) else self.value(y) for y in self.loop.body.yields]

    def _needs_of(self, value: Integer) -> tuple[Integer, ...]:
        op = None if value in self._values else self.makers.get(value)
        return op.args if isinstance(op, Arithmetic) else ()
