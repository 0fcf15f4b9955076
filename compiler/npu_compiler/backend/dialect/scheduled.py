"""The scheduled level: what each core does, as loops over instructions on buffers.

    section "neg f32[1000]" cores 2, reads %x, writes %y:
        %t = allocate 400 bytes, 2 slots
        for %i in %first .. %end:
            advance %t
            dma.load       f32[100] in %t,   f32[100] in %x at %i * 400
            vector.vneg    f32[100] in %t,   f32[100] in %t
            dma.store      f32[100] in %y at %i * 400,   f32[100] in %t
    barrier

Arithmetic, `while`, `case` and authors' listings are the same ops as among kernels.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from npu_compiler.backend.dialect.graph import Arithmetic, Case, VisaCall, While
from npu_compiler.backend.dialect.op import Block, Op, all_blocks, all_ops, values_among
from npu_compiler.backend.dialect.schema import Argument, ElementType, Natural, Positive, Result
from npu_compiler.backend.dialect.values import (
    Integer,
    Partition,
    Register,
    SramBuffer,
    Tensor,
    Value,
    Variable,
)
from npu_compiler.backend.rounding import round_up
from npu_visa.dtypes import DType
from npu_visa.isa import INSTRUCTIONS
from npu_visa.program import TILE_ALIGNMENT, Source

Predicate = Literal["eq", "ne", "lt", "ge"]


class MemRef(NamedTuple):
    """Strided elements that start `shift + offset` bytes into a tensor or a buffer."""

    dtype: ElementType[DType]
    memory: Tensor | SramBuffer
    shift: Register | None = None
    offset: int = 0
    extents: tuple[Natural | Register, ...] = ()
    strides: tuple[Integer, ...] = ()

    def repeated(self, count: Integer) -> MemRef:
        """With a count of 0, an instruction does nothing, and needs no branch around it."""
        if count == 1:
            return self
        return self._replace(extents=(count, *self.extents), strides=(0, *self.strides))


class Broadcast(NamedTuple):
    """One element at every position: the low bits of `bits`."""

    dtype: ElementType[DType]
    bits: Integer


TileArgument = MemRef | Broadcast | Integer | tuple[Integer, ...]


@dataclass(slots=True, eq=False)
class TileOp(Op):
    """An instruction that is not arithmetic. Its arguments are those of its row in the ISA."""

    instruction: str
    args: tuple[TileArgument, ...]
    source: Source | None

    def results(self) -> list[Value]:
        first = self.args[0]
        return [first] if self.instruction == "ld" and isinstance(first, Register) else []

    @property
    def plain(self) -> str:
        """Its instruction without any multicast: `load` for both a load and a multicast load."""
        return INSTRUCTIONS[self.instruction].multicast_of or self.instruction

    @property
    def destinations(self) -> list[MemRef]:
        pairs = zip(INSTRUCTIONS[self.instruction].operands, self.args)
        return [arg for operand, arg in pairs if operand.written and isinstance(arg, MemRef)]

    def operands(self) -> list[Value]:
        items: list[object] = []
        for arg in self.args[len(self.results()) :]:
            if isinstance(arg, MemRef):
                items += arg.memory, arg.shift, *arg.extents, *arg.strides
            else:
                items += arg if isinstance(arg, tuple) else (arg,)
        return [item for item in items if isinstance(item, Value)]


@dataclass(slots=True, eq=False)
class Section(Op):
    """Work that the first `cores` cores share, and that reports count as one kernel.

    It touches no tensors but `reads` and `writes`, and of those in `partitions` each core touches
    only its own part. One that `resumes` goes on with work that an earlier section started, and so
    has had its tensors to itself since then.
    """

    name: str
    cores: Positive
    reads: list[Tensor]
    writes: list[Tensor]
    source: Source | None
    note: str = ""
    resumes: bool = False
    partitions: dict[Tensor, Partition] = field(default_factory=dict)
    core: Argument[Register | None] = None
    body: Block = field(default_factory=Block)
    # What its body yields.
    outputs: Result[list[Register]] = field(default_factory=list)

    def regions(self) -> Sequence[Block]:
        return (self.body,)

    def results(self) -> list[Value]:
        return [*self.writes, *self.outputs]

    def operands(self) -> list[Value]:
        return [*self.reads]

    def allocations(self) -> list[Allocate]:
        return [op for op in all_ops(self.body) if isinstance(op, Allocate)]

    @property
    def footprint(self) -> int:
        """The bytes of its buffers, one after another."""
        end = 0
        for allocation in self.allocations():
            end = round_up(end, TILE_ALIGNMENT) + allocation.footprint
        return end


@dataclass(slots=True, eq=False)
class Allocate(Op):
    """A buffer in the SRAM of each core of its section, until that section ends.

    Outside any section it has an address from the start, and lasts from its first use to its last.
    """

    buffer: Result[SramBuffer]
    source: Source | None
    slots: Positive = 1
    address: Natural | None = None

    @property
    def pitch(self) -> int:
        """The bytes from one slot to the next."""
        return round_up(self.buffer.bytes, TILE_ALIGNMENT)

    @property
    def footprint(self) -> int:
        """The bytes from the start of its first slot to the end of its last."""
        return (self.slots - 1) * self.pitch + self.buffer.bytes

    @property
    def addresses(self) -> range:
        return range(self.address or 0, (self.address or 0) + self.footprint)

    def results(self) -> list[Value]:
        return [self.buffer]


@dataclass(slots=True, eq=False)
class Advance(Op):
    """Unless `condition` is 0, what the buffer holds is done with, so another slot will do."""

    buffer: SramBuffer
    source: Source | None
    condition: Integer = 1

    def operands(self) -> list[Value]:
        return values_among([self.buffer, self.condition])


@dataclass(slots=True, eq=False)
class Rotate(Op):
    """Unless `condition` is 0, moves `slot` on to the offset of the buffer's next slot."""

    slot: Variable
    buffer: SramBuffer
    source: Source | None
    condition: Integer = 1

    def results(self) -> list[Value]:
        return [self.slot]

    def operands(self) -> list[Value]:
        return values_among([self.slot, self.buffer, self.condition])


@dataclass(slots=True, eq=False)
class For(Op):
    """Runs `body` for each `counter` from `first` up to `end`, and at least once.

    Outside a section, its trips are slices of one piece of work, and need no barrier between them.
    """

    counter: Argument[Register]
    first: Integer
    end: Integer
    body: Block
    source: Source | None

    def regions(self) -> Sequence[Block]:
        return (self.body,)

    def operands(self) -> list[Value]:
        captured = [value for value in self.body.captures() if value is not self.counter]
        return values_among([self.first, self.end]) + captured


@dataclass(slots=True, eq=False)
class Stage(Op):
    """Starts a part of a loop's body, which `pipeline_loops` will issue in the given `order`.

    Stage 1 will run a trip behind stage 0.
    """

    number: Literal[0, 1]
    order: Natural
    source: Source | None = None


@dataclass(slots=True, eq=False)
class If(Op):
    """Runs `body` if `lhs` and `rhs` meet the predicate."""

    predicate: Predicate
    lhs: Integer
    rhs: Integer
    body: Block
    source: Source | None

    def regions(self) -> Sequence[Block]:
        return (self.body,)

    def operands(self) -> list[Value]:
        return values_among([self.lhs, self.rhs]) + self.body.captures()


@dataclass(slots=True, eq=False)
class Barrier(Op):
    """Waits until every core has come here, and has finished all that it issued."""

    source: Source | None = None


@dataclass(slots=True, eq=False)
class Arrive(Op):
    """The first half of a barrier. The core goes on, and arrives when its earlier work is done."""

    source: Source | None = None


@dataclass(slots=True, eq=False)
class Await(Op):
    """The second half: waits until every core has arrived. A core that has waited goes on."""

    source: Source | None = None


def all_sections(block: Block) -> Iterator[Section]:
    for op in block.ops:
        if isinstance(op, Section):
            yield op
        else:
            for inner in op.regions():
                yield from all_sections(inner)


def tensor_uses(op: Op) -> Iterator[tuple[Op, Tensor, bool]]:
    """Each section or listing within an op, a tensor that it names, and whether it writes that."""
    if isinstance(op, Section | VisaCall):
        for values, writes in ((op.operands(), False), (op.results(), True)):
            yield from ((op, value, writes) for value in values if isinstance(value, Tensor))
    else:
        for block in op.regions():
            for inner in block.ops:
                yield from tensor_uses(inner)


def stages_of(loop: For) -> list[tuple[Stage, Block]]:
    """Each stage with the ops up to the next, if the body starts with one."""
    stages: list[tuple[Stage, Block]] = []
    for op in loop.body.ops:
        if isinstance(op, Stage):
            stages.append((op, Block()))
        elif stages:
            stages[-1][1].ops.append(op)
        else:
            break
    return stages


def replace_registers(block: Block, new: Mapping[Any, Register]) -> None:
    """Put other registers in the place of some, wherever they are read or written."""

    def replaced(item: Any) -> Any:
        if isinstance(item, MemRef | Broadcast):
            return type(item)(*map(replaced, item))
        return tuple(map(replaced, item)) if isinstance(item, tuple) else new.get(item, item)

    if not new:
        return
    for inner in all_blocks(block):
        inner.yields = [*map(replaced, inner.yields)]
        for op in inner.ops:
            match op:
                case Arithmetic():
                    op.result, op.args = replaced((op.result, op.args))
                case TileOp():
                    op.args = replaced(op.args)
                case Rotate():
                    op.slot, op.condition = replaced((op.slot, op.condition))
                case If():
                    op.lhs, op.rhs = replaced((op.lhs, op.rhs))
                case For():
                    op.first, op.end = replaced((op.first, op.end))
                case While():
                    op.carried = [*map(replaced, op.carried)]
                    op.initial = [*map(replaced, op.initial)]
                case Case():
                    op.index = replaced(op.index)
