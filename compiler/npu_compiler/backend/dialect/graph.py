"""A program, and the ops that tie its kernels together: arithmetic, control flow and transfers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.kernel import Access, Kernel
from npu_compiler.backend.dialect.op import Block, Op, all_blocks, values_among
from npu_compiler.backend.dialect.schema import (
    Argument,
    Carried,
    Declarations,
    Natural,
    Positive,
    Result,
)
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_visa.dtypes import DType
from npu_visa.program import Buffer, Source
from npu_visa.target import Target


@dataclass(slots=True, eq=False)
class Arithmetic(Op):
    """One instruction of the scalar unit."""

    instruction: str
    result: Result[Register]
    args: tuple[Integer, ...]
    source: Source | None

    def results(self) -> list[Value]:
        return [self.result]

    def operands(self) -> list[Value]:
        return values_among(self.args)


@dataclass(slots=True, eq=False)
class Read(Op):
    """Brings one element of a tensor into a register."""

    result: Result[Register]
    dtype: DType
    tensor: Tensor
    access: Access
    source: Source | None

    def results(self) -> list[Value]:
        return [self.result]

    def operands(self) -> list[Value]:
        return [self.tensor, *(register for register, _ in self.access.shifts)]


@dataclass(slots=True, eq=False)
class Send(Op):
    """Hands a tensor to the host."""

    has_effect = True

    channel: int
    tensor: Tensor
    source: Source | None

    def operands(self) -> list[Value]:
        return [self.tensor]


@dataclass(slots=True, eq=False)
class Receive(Op):
    """Fills a tensor from the host."""

    has_effect = True

    channel: int
    tensor: Result[Tensor]
    source: Source | None

    def results(self) -> list[Value]:
        return [self.tensor]


@dataclass(slots=True, eq=False)
class Keep(Op):
    """Has a tensor computed and stored, though nothing reads it. It takes no instruction."""

    has_effect = True

    tensor: Tensor
    source: Source | None

    def operands(self) -> list[Value]:
        return [self.tensor]


@dataclass(slots=True, eq=False)
class Reside(Op):
    """Names a tensor that lies in SRAM, as its type says, from its first use to its last."""

    tensor: Result[Tensor]
    source: Source | None = None


@dataclass(slots=True, eq=False)
class Copy(Op):
    """Each core copies its part of a resident tensor, to or from HBM or within its SRAM."""

    destination: Result[Tensor]
    origin: Tensor
    source: Source | None

    def results(self) -> list[Value]:
        return [] if self.destination.in_sram else [self.destination]

    def operands(self) -> list[Value]:
        return [] if self.origin.in_sram else [self.origin]

    def residents(self) -> list[Tensor]:
        return [tensor for tensor in (self.origin, self.destination) if tensor.in_sram]


@dataclass(slots=True, eq=False)
class Preload(Op):
    """Starts a copy onto the chip, which goes on beside the ops that follow.

    The axes of `access` are those of the destination, which is dense.
    """

    destination: Result[Tensor]
    origin: Tensor
    access: Access
    source: Source | None

    def results(self) -> list[Value]:
        return [self.destination]

    def operands(self) -> list[Value]:
        return [self.origin, *(register for register, _ in self.access.shifts)]


@dataclass(slots=True, eq=False)
class Transfer(Op):
    """Starts a copy to or from the host's memory, which goes on beside the ops that follow.

    It copies from `read` to `written` along axes of the given `extents`, unless `condition` is 0.
    The rest of the destination is as in `prior`, or else unwritten. One that `lingers` may go on
    into the next trip of its loop, so its origin keeps its memory all through the loop.
    """

    destination: Result[Tensor]
    origin: Tensor
    extents: tuple[Positive, ...]
    written: Access
    read: Access
    source: Source | None
    prior: Tensor | None = None
    condition: Integer = 1
    lingers: bool = False

    @property
    def bytes(self) -> int:
        return math.prod(self.extents) * self.destination.dtype.bytes

    def results(self) -> list[Value]:
        return [self.destination]

    def operands(self) -> list[Value]:
        shifts = (register for register, _ in (*self.written.shifts, *self.read.shifts))
        return values_among([self.origin, *overwritten_by(self), *shifts, self.condition])


@dataclass(slots=True, eq=False)
class Reserve(Op):
    """Gives a tensor whose elements are yet to be written. It takes no instruction."""

    tensor: Result[Tensor]
    source: Source | None

    def results(self) -> list[Value]:
        return [self.tensor]


@dataclass(slots=True, eq=False)
class Move(Op):
    """Exists only while memory is being planned."""

    destination: Tensor
    origin: Tensor
    source: Source | None
    # The origin is being written piece by piece, and may have gaps.
    is_partial: bool = False

    def results(self) -> list[Value]:
        return [self.destination]

    def operands(self) -> list[Value]:
        return [self.origin]


@dataclass(slots=True, eq=False)
class While(Op):
    """Runs `body` as long as `condition` yields other than 0.

    `carried` start as `initial`, become the body's yields, and are the results afterwards.
    """

    carried: Carried[list[Tensor | Register]]
    initial: list[Tensor | Integer]
    condition: Block
    body: Block
    source: Source | None

    def regions(self) -> Sequence[Block]:
        return self.condition, self.body

    def results(self) -> list[Value]:
        return [*self.carried]

    def operands(self) -> list[Value]:
        carried = set(self.carried)
        captured = [v for block in self.regions() for v in block.captures() if v not in carried]
        return values_among(self.initial) + captured


@dataclass(slots=True, eq=False)
class Case(Op):
    """Runs the branch that `index` picks, or the last if it picks none."""

    index: Integer
    branches: list[Block]
    outputs: Result[list[Tensor]]
    source: Source | None

    def regions(self) -> Sequence[Block]:
        return self.branches

    def results(self) -> list[Value]:
        return [*self.outputs]

    def operands(self) -> list[Value]:
        return values_among([self.index]) + [v for b in self.branches for v in b.captures()]


@dataclass(slots=True, eq=False)
class Call(Op):
    """A kernel that comes tiled already. It may touch any part of its tensors, at any time."""

    inputs: list[Tensor]
    outputs: Result[list[Tensor]]
    # The outputs that start with an input's contents, and that input. Both are positions.
    aliases: dict[Natural, Natural]
    source: Source | None

    def results(self) -> list[Value]:
        return [*self.outputs]

    def operands(self) -> list[Value]:
        return [*self.inputs]


@dataclass(slots=True, eq=False)
class VisaCall(Call):
    """A kernel that its author wrote in VISA. `names` are its buffers: inputs, then outputs."""

    names: list[str]
    file: str
    text: str


class Placement(NamedTuple):
    buffer: str
    offset: Natural
    # Tensors of one home pass their contents on to each other. Those of two must not meet.
    home: Natural


@dataclass(slots=True, eq=False, kw_only=True)
class Function:
    arguments: Argument[list[Tensor]] = field(default_factory=list)
    constants: Declarations[dict[Tensor, bytes]] = field(default_factory=dict)
    # Filled when memory is planned. From then on, blocks yield only integers.
    placements: Declarations[dict[Tensor, Placement]] = field(default_factory=dict)
    main: Block = field(default_factory=Block)


@dataclass(slots=True, eq=False, kw_only=True)
class Graph(Function):
    """What each chip runs. It yields its results, until `plan_hbm` gives it `buffers`."""

    buffers: list[Buffer] = field(default_factory=list)
    # What each core lends from the top of its SRAM, for the tensors that lie in the cores.
    lent_bytes: Natural = 0


def own_target(graph: Graph, target: Target) -> Target:
    """The chip as kernels see it, without the SRAM that its cores have lent to shared tensors."""
    return without_sram(target, graph.lent_bytes)


def without_sram(target: Target, lent: int) -> Target:
    return replace(target, sram=replace(target.sram, bytes=target.sram.bytes - lent))


def overwritten_by(op: Op) -> list[Value]:
    """The values that the op could update in place.

    A pass that moved a read of one of them past the op would force a copy.
    """
    if isinstance(op, Kernel):
        return [prior for prior in op.updates.values() if prior is not None]
    if isinstance(op, Transfer):
        return [op.prior] if op.prior else []
    return values_among(op.initial) if isinstance(op, While) else []


def all_kernels(block: Block) -> Iterator[Kernel]:
    return (op for inner in all_blocks(block) for op in inner.ops if isinstance(op, Kernel))


def sliced_kernels(block: Block) -> dict[Op, Collective]:
    """The block's kernels that run in slices, each with the collective that comes between them."""
    pairs = itertools.pairwise(block.ops)
    return {op: after for op, after in pairs if isinstance(after, Collective) and after.slices > 1}


def remove_dead_ops(block: Block) -> tuple[set[Value], bool]:
    """Drop ops that nothing needs. Return what the rest use, and whether any has an effect."""
    live = set(values_among(block.yields))
    kept: list[Op] = []
    any_effect = False
    for op in reversed(block.ops):
        has_effect = op.has_effect
        needs: set[Value] | None = None
        if isinstance(op, While | Case):
            inner = [remove_dead_ops(nested) for nested in op.regions()]
            has_effect = any(effect for _, effect in inner)
            own = op.initial if isinstance(op, While) else [op.index]
            needs = set(values_among(own)).union(*(used for used, _ in inner))
        if has_effect or not live.isdisjoint(op.results()):
            live.update(op.operands() if needs is None else needs)
            kept.append(op)
            any_effect |= has_effect
    block.ops = kept[::-1]
    return live, any_effect
