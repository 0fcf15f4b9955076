"""What the ops of both levels have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from npu_compiler.backend.dialect.values import Integer, Tensor, Value
from npu_visa.program import Source


class Op:
    __slots__ = ()

    # It stays though nothing uses its results.
    has_effect = False

    if TYPE_CHECKING:

        @property
        def source(self) -> Source | None:
            """The user's op that it came from."""

    def results(self) -> list[Value]:
        return []

    def operands(self) -> list[Value]:
        """The values that it reads, including those that its regions capture."""
        return []

    def residents(self) -> list[Tensor]:
        """The resident tensors that it reads or writes. They are neither operands nor results."""
        return []

    def regions(self) -> Sequence[Block]:
        return ()


@dataclass(slots=True, eq=False)
class Block:
    ops: list[Op] = field(default_factory=list)
    yields: list[Tensor | Integer] = field(default_factory=list)

    def captures(self) -> list[Value]:
        """The values that it uses and does not define."""
        used = dict.fromkeys(value for op in self.ops for value in op.operands())
        used.update(dict.fromkeys(values_among(self.yields)))
        defined = {value for op in self.ops for value in op.results()}
        return [value for value in used if value not in defined]


def values_among(items: Iterable[Value | int]) -> list[Value]:
    return [item for item in items if not isinstance(item, int)]


def all_blocks(block: Block) -> Iterator[Block]:
    """The block and those nested in it, outermost first."""
    yield block
    for op in block.ops:
        for inner in op.regions():
            yield from all_blocks(inner)


def all_ops(block: Block) -> Iterator[Op]:
    """Every op in program order, each ahead of those in its regions."""
    for op in block.ops:
        yield op
        for inner in op.regions():
            yield from all_ops(inner)
