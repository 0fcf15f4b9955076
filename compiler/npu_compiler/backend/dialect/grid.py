"""A kernel that its author tiled: a grid of steps, each of which computes on blocks in SRAM."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from npu_compiler.backend.dialect.graph import Call, Function
from npu_compiler.backend.dialect.grid_ops import RELAY_SLOTS, Relay
from npu_compiler.backend.dialect.op import Block, all_ops, values_among
from npu_compiler.backend.dialect.schema import Argument, Natural, Positive
from npu_compiler.backend.dialect.values import Integer, Register, Value
from npu_compiler.backend.rounding import round_up
from npu_visa.dtypes import I64, DType
from npu_visa.program import TILE_ALIGNMENT

# In a grid's function, a placement's buffer is this, or the number of one of the grid's refs.
TEMPORARIES = "temporaries"


@dataclass(slots=True, eq=False)
class Ref:
    """SRAM that lasts from one step to the next."""

    name: str
    dtype: DType
    shape: tuple[Natural, ...]
    # Which of the grid's tensors it holds a block of, counting inputs and then outputs.
    operand: Natural | None = None
    is_loaded: bool = False
    is_stored: bool = False
    slots: Positive | None = 1  # None leaves the choice to the compiler.
    # That tensor's shape. A block may reach past its ends only where it overhangs.
    extents: tuple[Natural, ...] = ()
    overhangs: tuple[bool, ...] = ()
    # Whether the block's starts depend on the contents of a table.
    follows_data: bool = False
    # Whether the body changes it, though it is never stored.
    is_written: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.bytes


@dataclass(slots=True, eq=False, kw_only=True)
class GridFunction(Function):
    """A part of a grid's step. It takes the grid's refs, in SRAM, and then the step's indices."""

    indices: Argument[list[Register]]
    # The SRAM that its own values take, once they are placed.
    temporary_bytes: Natural = 0


@dataclass(slots=True, eq=False)
class Grid(Call):
    """A Pallas kernel. The cores share the steps along its `parallel` axes.

    In each step, `index` takes the `tables`, which are loaded once, and yields the starts of the
    `blocks`. `body` takes all the refs, and yields those that it changes. It reaches the
    tensors that have no block by DMA of its own.
    """

    name: str
    extents: list[Integer]
    parallel: list[Natural]
    index: GridFunction
    body: GridFunction
    tables: list[Ref] = field(default_factory=list)
    blocks: list[Ref] = field(default_factory=list)
    scratch: list[Ref] = field(default_factory=list)
    # How many semaphores each core has for itself.
    semaphores: Natural = 0
    # The output that passes tensors to and from the host.
    staging: Natural | None = None
    reaches_chips: bool = False

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return self.reaches_chips or self.staging is not None

    def operands(self) -> list[Value]:
        return [*self.inputs, *values_among(self.extents)]

    @property
    def order(self) -> list[int]:
        """The grid's axes, outermost first. The parallel ones go outside the rest."""
        return sorted(range(len(self.extents)), key=lambda axis: axis not in self.parallel)

    @property
    def state(self) -> list[Ref]:
        """The refs whose new contents the body yields."""
        refs = (*self.tables, *self.blocks)
        return [ref for ref in refs if ref.is_stored or ref.is_written] + self.scratch

    @property
    def refs(self) -> list[Ref]:
        return [*self.tables, *self.blocks, *self.scratch]

    @property
    def starts(self) -> dict[Ref, list[Integer]]:
        """Where each block starts along each of its dimensions, as `index` yields that."""
        yields: Iterator[Any] = iter(self.index.main.yields)
        return {ref: [*itertools.islice(yields, len(ref.shape))] for ref in self.blocks}

    @property
    def follows_data(self) -> bool:
        return any(ref.follows_data for ref in self.blocks)

    @property
    def relay_bytes(self) -> int:
        """The size of each slot that its copies from HBM to HBM pass through."""
        pieces = (op.piece_bytes for op in all_ops(self.body.main) if isinstance(op, Relay))
        return round_up(max(pieces, default=0), TILE_ALIGNMENT)

    @property
    def sram_bytes(self) -> int:
        refs = sum(round_up(ref.bytes, TILE_ALIGNMENT) * (ref.slots or 1) for ref in self.refs)
        # A tile holds the flag that says whether a block has moved.
        flag = TILE_ALIGNMENT if self.follows_data else 0
        semaphores = round_up(self.semaphores * I64.bytes, TILE_ALIGNMENT)
        transfers = semaphores + RELAY_SLOTS * self.relay_bytes
        return refs + flag + transfers + self.index.temporary_bytes + self.body.temporary_bytes


def all_grids(block: Block) -> Iterator[Grid]:
    return (op for op in all_ops(block) if isinstance(op, Grid))
