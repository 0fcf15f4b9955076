"""A VISA program in memory, virtual or final.

A virtual program names its tiles and has any number of registers. A final one addresses `sram`
directly and uses only r0 to r255. Both are made of the same classes.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npu_visa.dtypes import DType

if TYPE_CHECKING:
    from npu_visa.target import Target

SRAM = "sram"
# Every slot of a tile starts on a multiple of this many bytes.
TILE_ALIGNMENT = 64

# A signed 64-bit integer, or the name of a register. Registers start at 0.
Scalar = int | str


class Region(NamedTuple):
    """Strided elements that start `register + offset` bytes into `place`.

    The place is `sram`, a tile or a buffer. Strides count elements, and may be zero or negative.
    In a buffer, the offset of a packed type counts half-bytes.
    """

    dtype: DType
    place: str
    register: str | None
    offset: int
    extents: tuple[Scalar, ...]
    strides: tuple[Scalar, ...]


class Splat(NamedTuple):
    """One element at every position: the low bits of `bits`."""

    dtype: DType
    bits: Scalar


# Labels and tiles are named by strings too; the instruction's row says which is meant.
Argument = Scalar | Region | Splat | tuple[Scalar, ...]


class Source(NamedTuple):
    """Where instructions came from: the user's op, its named scope and its line."""

    op: str
    scope: str = ""
    file: str = ""
    line: int = 0


class Instruction(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    source: Source | None = None


class Label(NamedTuple):
    name: str


class Tile(NamedTuple):
    """SRAM that a kernel asks for: `slots` copies of `bytes` bytes, stepped through by `rotate`."""

    name: str
    bytes: int
    slots: int = 1


@dataclass
class Kernel:
    """A stretch of the program that owns its tiles, and that reports count cycles by.

    Control falls from one kernel into the next. Labels and registers span kernels.
    """

    name: str
    tiles: list[Tile] = field(default_factory=list)
    body: list[Instruction | Label] = field(default_factory=list)
    # The compiler's account of the kernel, for listings and reports.
    note: str = ""


class Role(enum.Enum):
    """What a buffer is for. Binaries number these in order."""

    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    SCRATCH = "scratch"


class Space(enum.Enum):
    """The memory that a buffer lies in. Binaries number these in order."""

    HBM = "hbm"
    L2 = "l2"
    # Dealt out among the cores' SRAM a page at a time, and reached over the network.
    CORES = "cores"
    # The host's memory, which is reached over the link to the host.
    HOST = "host"


@dataclass(frozen=True)
class Buffer:
    """A dense array that DMA reaches. Inputs and outputs are arguments and results, in order."""

    name: str
    role: Role
    dtype: DType
    shape: tuple[int, ...]
    # A constant's contents.
    data: bytes = b""
    # An input that the caller gives up. Only such an input may be written.
    donated: bool = False
    # The donated input whose memory this output is. Instructions name that input instead.
    alias: str | None = None
    # The axes as they lie in memory, from major to minor. It is empty for a row-major array.
    layout: tuple[int, ...] = ()
    space: Space = Space.HBM
    # If it lies in the cores, page p of so many bytes is core p's, counted round and round.
    page: int = 0

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the row-major array that has the same bytes."""
        return tuple(self.shape[axis] for axis in self.layout) or self.shape

    @property
    def bytes(self) -> int:
        return self.dtype.hbm_bytes(math.prod(self.shape))

    def bytes_in_each(self, cores: int) -> int:
        """What it takes from the top of every core's SRAM."""
        return -(-self.bytes // (self.page * cores)) * self.page if self.page else 0


@dataclass
class Program:
    name: str
    target: Target
    buffers: list[Buffer] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    # What its source asked for and it does not do, a sentence each. Its reports list them.
    ignored: list[str] = field(default_factory=list)
    # The multiply-accumulates that an op needs each time it runs. Reports count no more as useful.
    needs: dict[Source, int] = field(default_factory=dict)

    def instructions(self) -> list[Instruction]:
        """In the order in which errors, logs and traces number them."""
        items = (item for kernel in self.kernels for item in kernel.body)
        return [item for item in items if isinstance(item, Instruction)]

    @property
    def format_version(self) -> int:
        """The earliest version of binaries and listings that can hold it."""
        is_plain = all(b.space is Space.HBM and not b.layout for b in self.buffers)
        return 2 if self.ignored or self.needs or not is_plain else 1
