"""When the SRAM that outlasts an op is in use, and how much that leaves each op for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from npu_compiler.backend.dialect.graph import (
    Arithmetic,
    Case,
    Keep,
    Preload,
    Read,
    Receive,
    Reserve,
    Send,
    Transfer,
    While,
)
from npu_compiler.backend.dialect.op import Block, Op, all_ops
from npu_compiler.backend.dialect.scheduled import Allocate, For, MemRef, Section, TileOp
from npu_compiler.backend.dialect.values import SramBuffer, Tensor
from npu_compiler.backend.rounding import round_up
from npu_visa.program import TILE_ALIGNMENT

T = TypeVar("T")

# Ops that need next to no SRAM. Any other but a kernel may take all of it.
SMALL_OPS = Arithmetic, Read, Send, Receive, Keep, Preload, Transfer, Reserve
# To weigh what a tensor would save by staying on the chip, every loop is taken to run this often.
ASSUMED_TRIPS = 16


class Life(NamedTuple):
    """The positions of the first op that needs a value, and of the last."""

    first: int
    last: int


class Timeline(Generic[T]):
    """A program's ops in order, without the loops and branches around them.

    `uses` gives the values that an op touches, and `lives` then has the life of each.
    """

    def __init__(self, main: Block, uses: Callable[[Op], Iterable[T]]) -> None:
        self.ops: list[Op] = []
        self.lives: dict[T, Life] = {}
        self._uses = uses
        self._trace(main)

    def _trace(self, block: Block) -> set[T]:
        used: set[T] = set()
        for op in block.ops:
            start = len(self.ops)
            if isinstance(op, While | Case | For):
                values = set().union(*map(self._trace, op.regions()))
                if not isinstance(op, Case):  # What a loop takes in, it needs on every trip.
                    for value in values:
                        if (first := self.lives[value].first) < start:
                            self.lives[value] = Life(first, len(self.ops) - 1)
            else:
                self.ops.append(op)
                values = set(ordered := [*self._uses(op)])
                for value in ordered:
                    first = self.lives[value].first if value in self.lives else start
                    self.lives[value] = Life(first, start)
            used |= values
        return used

    def rooms(self, end_of: Callable[[T], int], sram_bytes: int) -> dict[Op, int]:
        """For each op, the bytes of SRAM above the end of every value that is live there."""
        rooms = [sram_bytes] * len(self.ops)
        for value in sorted(self.lives, key=end_of):
            first, last = self.lives[value]
            room = sram_bytes - round_up(end_of(value), TILE_ALIGNMENT)
            rooms[first : last + 1] = [room] * (last + 1 - first)
        return dict(zip(self.ops, rooms))


def resident_timeline(main: Block) -> Timeline[Tensor]:
    return Timeline(main, lambda op: op.residents())


def shared_allocations(main: Block) -> dict[SramBuffer, Allocate]:
    """The buffers that are allocated outside any section, and so hold resident tensors."""
    return {op.buffer: op for op in main.ops if isinstance(op, Allocate)}


def buffer_timeline(main: Block) -> Timeline[Allocate]:
    shared = shared_allocations(main)

    def uses(op: Op) -> list[Allocate]:
        inner = all_ops(op.body) if shared and isinstance(op, Section) else ()
        args = (arg for each in inner if isinstance(each, TileOp) for arg in each.args)
        memories = (arg.memory for arg in args if isinstance(arg, MemRef))
        return [shared[m] for m in memories if isinstance(m, SramBuffer) and m in shared]

    return Timeline(main, uses)


def rooms_of_kernels(main: Block, sram_bytes: int) -> dict[Op, int]:
    """The SRAM that resident tensors leave to each op, among kernels."""
    return resident_timeline(main).rooms(lambda tensor: tensor.addresses.stop, sram_bytes)


def rooms_of_sections(main: Block, sram_bytes: int) -> dict[Op, int]:
    """The SRAM that resident tensors leave to each op, in the scheduled program."""
    return buffer_timeline(main).rooms(lambda each: each.addresses.stop, sram_bytes)
