"""A kernel that its author tiled: a grid of steps, each of which computes on blocks in SRAM."""

from __future__ import annotations

from dataclasses import dataclass, field

from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.dialect.values import Integer, Register, Tensor
from npu_compiler.backend.rounding import round_up
from npu_visa.program import TILE_ALIGNMENT

# In a stage, a placement's buffer is this, or the number of one of the grid's refs.
TEMPORARIES = "temporaries"


@dataclass(slots=True, eq=False)
class Ref:
    """SRAM that lasts from one step to the next."""

    name: str
    tensor: Tensor
    # Which of the call's tensors it holds a block of, counting inputs and then outputs.
    operand: int | None = None
    is_loaded: bool = False
    is_stored: bool = False
    slots: int | None = 1  # None leaves the choice to the compiler.
    # For each dimension of that tensor. Only a block that overhangs may reach past its ends.
    extents: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    overhangs: tuple[bool, ...] = ()
    starts: tuple[Integer, ...] = ()
    # Whether the starts depend on the contents of a table.
    follows_data: bool = False

    @property
    def bytes(self) -> int:
        return self.tensor.sram_bytes


@dataclass(slots=True, eq=False)
class Stage:
    """A program whose tensors all lie in SRAM, and the registers that tell it its step."""

    graph: Graph
    indices: list[Register]
    # The SRAM that its own values take, once they are placed.
    temporary_bytes: int = 0


@dataclass(slots=True, eq=False)
class Grid:
    name: str
    extents: list[Integer]
    # The axes whose steps are independent. The cores share them.
    parallel: list[int]
    # Computes the starts of the blocks, a step ahead of the body.
    index: Stage
    body: Stage
    # Whole tensors, which are loaded once, for both stages to read.
    tables: list[Ref] = field(default_factory=list)
    blocks: list[Ref] = field(default_factory=list)
    scratch: list[Ref] = field(default_factory=list)

    @property
    def order(self) -> list[int]:
        """The axes, outermost first."""
        return sorted(range(len(self.extents)), key=lambda axis: axis not in self.parallel)

    @property
    def state(self) -> list[Ref]:
        """The refs whose new contents the body yields."""
        return [ref for ref in self.blocks if ref.is_stored] + self.scratch

    @property
    def refs(self) -> list[Ref]:
        return [*self.tables, *self.blocks, *self.scratch]

    @property
    def follows_data(self) -> bool:
        return any(ref.follows_data for ref in self.blocks)

    @property
    def sram_bytes(self) -> int:
        refs = sum(round_up(ref.bytes, TILE_ALIGNMENT) * (ref.slots or 1) for ref in self.refs)
        # A tile holds the flag that says whether a block has moved.
        flag = TILE_ALIGNMENT if self.follows_data else 0
        return refs + flag + self.index.temporary_bytes + self.body.temporary_bytes
