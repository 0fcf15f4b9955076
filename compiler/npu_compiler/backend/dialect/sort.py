"""An op that takes tiles of rows through some stages of a bitonic sorting network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Call
from npu_compiler.backend.dialect.kernel import BITCAST, SPLAT
from npu_compiler.backend.dialect.schema import Natural, Positive
from npu_compiler.backend.rounding import divide_up, round_up
from npu_visa.dtypes import DType
from npu_visa.program import TILE_ALIGNMENT

# Arrays that share a buffer start on a multiple of the widest element.
_ALIGNMENT = 8


class Component(NamedTuple):
    """One of the arrays that are sorted together. With no input, it holds the positions."""

    dtype: DType
    input: Natural | None = None
    output: Natural | None = None


class Term(NamedTuple):
    """A vector instruction, a splat or a bitcast.

    Its `args` count through each component's left and right element, and then the earlier terms.
    """

    op: str
    dtype: DType
    args: tuple[Natural, ...] = ()
    bits: int = 0


class Sweep(NamedTuple):
    """One trip of all the rows through SRAM, in tiles of `height` by `width` elements.

    A column of a tile has elements of one row, `spacing` apart. Its neighbours come from the next
    rows if that is 1, and otherwise from the next positions.
    """

    rows: Positive
    # The elements of a row, before and after. Those that a tile lacks are the greatest there are.
    input_length: Positive
    output_length: Positive
    height: Positive
    spacing: Positive
    # Whether each column is bitonic already, and needs only the stages that merge it.
    merges: bool
    # How many of a column's first elements are wanted.
    kept: Positive
    # Stretches of a row that are this long ascend and descend by turns. With 0, all ascend.
    run: Natural
    width: Positive = 1
    slots: Positive = 1

    @property
    def columns(self) -> int:
        """How many columns lie side by side in a strip, for tiles to divide among them."""
        return self.rows if self.spacing == 1 else self.spacing

    @property
    def blocks(self) -> int:
        """How many tiles lie end to end along a row."""
        return divide_up(self.output_length, self.kept * self.spacing)

    @property
    def strips(self) -> int:
        """How many strips there are. Each is one tile high, and has all the columns."""
        return self.blocks if self.spacing == 1 else self.blocks * self.rows

    @property
    def tiles(self) -> int:
        return self.strips * divide_up(self.columns, self.width)


@dataclass(slots=True, eq=False)
class Sort(Call):
    """One sweep of a sort. The last term of `comparator` says whether left goes before right."""

    components: tuple[Component, ...]
    comparator: tuple[Term, ...]
    sweep: Sweep


def is_plain(components: tuple[Component, ...], comparator: tuple[Term, ...]) -> bool:
    """Whether a minimum and a maximum are all that an exchange takes."""
    is_less = [(term.op, term.args) for term in comparator] == [("vlt", (0, 1))]
    return is_less and len(components) == 1 and not components[0].dtype.is_float


def computed_terms(comparator: tuple[Term, ...]) -> list[Term]:
    return [term for term in comparator if term.op not in (SPLAT, BITCAST)]


def offsets_of(arrays: list[Term] | tuple[Component, ...], elements: int) -> list[int]:
    """Where each array starts when they are laid end to end, and then where the last ends."""
    offsets = [0]
    for array in arrays:
        offsets.append(round_up(offsets[-1] + elements * array.dtype.bytes, _ALIGNMENT))
    return offsets


def sram_bytes(
    components: tuple[Component, ...], comparator: tuple[Term, ...], elements: int, slots: int
) -> int:
    """The SRAM that a sweep takes, with tiles of so many elements.

    A slot has two copies of a tile, since a stage reads one and writes the other.
    """
    slot = round_up(2 * offsets_of(components, elements)[-1], TILE_ALIGNMENT)
    return slots * slot + offsets_of(computed_terms(comparator), elements // 2)[-1]
