"""What a loop's registers hold on each trip, as far as that is known at compile time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from npu_compiler.backend.dialect.folding import evaluate
from npu_compiler.backend.dialect.graph import Arithmetic, While
from npu_compiler.backend.dialect.op import Block

Known = dict[object, int]


def trips_of(loop: While) -> Iterator[Known]:
    """The trips that surely run, each with the registers that are known at its end."""
    passed = _values(loop.initial, {})
    while True:
        known: Known = {r: value for r, value in zip(loop.carried, passed) if value is not None}
        if not _run(loop.condition, known)[0]:
            return
        passed = _run(loop.body, known)
        yield known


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
