"""A program in the `npu` dialect: kernels, scalar arithmetic, control flow and host transfers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.kernel import Access, Kernel
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_visa.dtypes import DType
from npu_visa.program import Buffer, Program, Source

if TYPE_CHECKING:
    from npu_compiler.backend.dialect.grid import Grid

Operand = Value | int


def _values(operands: Iterable[Operand]) -> list[Value]:
    return [operand for operand in operands if not isinstance(operand, int)]


@dataclass(slots=True, eq=False)
class Arithmetic:
    """One instruction of the scalar unit."""

    instruction: str
    result: Register
    args: tuple[Integer, ...]
    source: Source | None

    def results(self) -> list[Value]:
        return [self.result]

    def operands(self) -> list[Value]:
        return _values(self.args)


@dataclass(slots=True, eq=False)
class Read:
    """Bring one element of a tensor into a register."""

    result: Register
    dtype: DType
    tensor: Tensor
    access: Access
    source: Source | None

    def results(self) -> list[Value]:
        return [self.result]

    def operands(self) -> list[Value]:
        return [self.tensor, *(register for register, _ in self.access.shifts)]


@dataclass(slots=True, eq=False)
class Transfer:
    """Send a tensor to the host, or receive one."""

    instruction: str
    channel: int
    tensor: Tensor
    source: Source | None

    def results(self) -> list[Value]:
        return [self.tensor] if self.instruction == "recv" else []

    def operands(self) -> list[Value]:
        return [self.tensor] if self.instruction == "send" else []


@dataclass(slots=True, eq=False)
class Keep:
    """Have a tensor computed and stored, though nothing reads it. It takes no instruction."""

    tensor: Tensor
    source: Source | None

    def results(self) -> list[Value]:
        return []

    def operands(self) -> list[Value]:
        return [self.tensor]


@dataclass(slots=True, eq=False)
class Move:
    """Exists only while HBM is being planned."""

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
class Block:
    ops: list[Op] = field(default_factory=list)
    yields: list[Operand] = field(default_factory=list)

    def captures(self) -> list[Value]:
        """What it uses and does not define."""
        used = dict.fromkeys(value for op in self.ops for value in op.operands())
        used.update(dict.fromkeys(_values(self.yields)))
        defined = {value for op in self.ops for value in op.results()}
        return [value for value in used if value not in defined]


@dataclass(slots=True, eq=False)
class While:
    """`carried` start as `initial`, become the body's yields, and are the results afterwards."""

    carried: list[Value]
    initial: list[Operand]
    condition: Block
    body: Block
    source: Source | None

    @property
    def blocks(self) -> list[Block]:
        return [self.condition, self.body]

    def results(self) -> list[Value]:
        return self.carried

    def operands(self) -> list[Value]:
        carried = set(self.carried)
        captured = [v for block in self.blocks for v in block.captures() if v not in carried]
        return _values(self.initial) + captured


@dataclass(slots=True, eq=False)
class Case:
    """Run the block that `index` picks, or the last if it picks none."""

    index: Integer
    blocks: list[Block]
    outputs: list[Value]
    source: Source | None

    def results(self) -> list[Value]:
        return self.outputs

    def operands(self) -> list[Value]:
        return _values([self.index]) + [v for block in self.blocks for v in block.captures()]


@dataclass(slots=True, eq=False)
class Call:
    """A kernel that its author wrote. It may touch any part of its tensors, at any time."""

    callee: Grid | Program
    inputs: list[Tensor]
    outputs: list[Tensor]
    # The outputs that start with an input's contents, and that input. Both are positions.
    aliases: dict[int, int]
    source: Source | None
    registers: list[Register] = field(default_factory=list)
    # A listing's own name for each input, and then for each output.
    names: list[str] = field(default_factory=list)

    def results(self) -> list[Value]:
        return [*self.outputs]

    def operands(self) -> list[Value]:
        return [*self.inputs, *self.registers]


Op = Kernel | Arithmetic | Read | Transfer | Collective | Keep | Move | While | Case | Call


class Placement(NamedTuple):
    buffer: str
    offset: int


@dataclass(slots=True, eq=False)
class Graph:
    arguments: list[Tensor]
    constants: dict[Tensor, bytes]
    main: Block
    # The constants that hold collectives' routes.
    tables: dict[Hashable, Tensor] = field(default_factory=dict)
    # Filled when HBM is planned. From then on, blocks yield only to registers.
    buffers: list[Buffer] = field(default_factory=list)
    placements: dict[Tensor, Placement] = field(default_factory=dict)


def overwritten_by(op: Op) -> list[Value]:
    """What it could update in place. A read of one that moved past it would force a copy."""
    if isinstance(op, Kernel):
        return [prior for prior in op.updates.values() if prior is not None]
    return _values(op.initial) if isinstance(op, While) else []


def all_blocks(block: Block) -> Iterator[Block]:
    """The block and those nested in it, outermost first."""
    yield block
    for op in block.ops:
        if isinstance(op, While | Case):
            for inner in op.blocks:
                yield from all_blocks(inner)


def all_kernels(block: Block) -> Iterator[Kernel]:
    return (op for inner in all_blocks(block) for op in inner.ops if isinstance(op, Kernel))


def remove_dead_ops(block: Block) -> tuple[set[Value], bool]:
    """Drop ops that nothing needs. Return what the rest use, and whether any has an effect."""
    live = set(_values(block.yields))
    kept: list[Op] = []
    any_effect = False
    for op in reversed(block.ops):
        has_effect = isinstance(op, Transfer | Keep)
        if isinstance(op, While | Case):
            inner = [remove_dead_ops(nested) for nested in op.blocks]
            has_effect = any(effect for _, effect in inner)
            own = op.initial if isinstance(op, While) else [op.index]
            needs = set(_values(own)).union(*(used for used, _ in inner))
        if has_effect or not live.isdisjoint(op.results()):
            live.update(needs if isinstance(op, While | Case) else op.operands())
            kept.append(op)
            any_effect |= has_effect
    block.ops = kept[::-1]
    return live, any_effect
