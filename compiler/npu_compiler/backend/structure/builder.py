"""What the lowering rules build with: views in, kernels and scalar arithmetic out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_compiler.backend.dialect.bits import bits_of, extremes, holds
from npu_compiler.backend.dialect.folding import known_result
from npu_compiler.backend.dialect.graph import Arithmetic, Function, Read
from npu_compiler.backend.dialect.kernel import BITCAST, IOTA, LOAD, SPLAT, STORE, Kernel, Node
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.values import Integer, Register, Tensor, Value
from npu_compiler.backend.structure.scalars import has_scalar_form, scalar_form
from npu_compiler.backend.structure.views import Iota, View
from npu_visa.dtypes import U4, U8, DType, array_type_of
from npu_visa.program import Source
from npu_visa.target import Target

# A scalar that takes more ops than this is read from HBM, and not computed again in registers.
_MAX_DERIVATION = 64
# Each read that is hoisted out of a loop holds a register all through it.
_MAX_HOISTED_READS = 32


class _Derivation(NamedTuple):
    """How the scalar unit could compute a one-element tensor, should a register need it."""

    op: str
    operands: Sequence[View]
    length: int


class Narrower(NamedTuple):
    """What a tensor was exactly widened from: the same numbers in the same order, in this type."""

    tensor: Tensor
    dtype: DType


@dataclass(slots=True)
class _Scope:
    block: Block
    defined: set[Value]
    carried_registers: int = 0
    # Work that this block has done already, for itself and the blocks in it.
    registers: dict[Hashable, Register] = field(default_factory=dict)
    copies: dict[View, Tensor] = field(default_factory=dict)
    offloaded: dict[Tensor, Tensor] = field(default_factory=dict)


def _identity(op: str, dtype: DType) -> int | None:
    """The operand that leaves the other as it is. 0 would turn a float's -0 into +0."""
    if op in ("vmax", "vmin"):
        return extremes(dtype)[1 if op == "vmin" else 0]
    if op == "vmul":  # PyTorch writes every sum as x + 1 * y.
        return bits_of(1, dtype)
    return 0 if op == "vadd" and not dtype.is_float else None


class Builder:
    # Whether `tile` will schedule its kernels, so that the cost model can speak for them.
    is_tiled = True

    def __init__(self, graph: Function, target: Target) -> None:
        self.graph = graph
        self.target = target
        # Stamped on all that is built.
        self.source: Source | None = None
        # The constants that hold collectives' routes.
        self.route_tables: dict[Hashable, Tensor] = {}
        # For each type that the array lacks, the ops that would have used it.
        self.lacking: dict[str, dict[Source | None, None]] = {}
        self._scopes = [_Scope(graph.main, set())]
        self._derivations: dict[object, _Derivation] = {}
        self._narrower: dict[object, Narrower] = {}
        self._hoisted_reads = 0
        self._constants: dict[tuple[DType, bytes], Tensor] = {}

    @contextmanager
    def block(self, arguments: Sequence[Value] = ()) -> Iterator[Block]:
        source = self.source
        if len(self._scopes) == 1:
            self._hoisted_reads = 0
        registers = len([value for value in arguments if isinstance(value, Register)])
        self._scopes.append(_Scope(Block(), set(arguments), registers))
        yield self._scopes[-1].block
        self._scopes.pop()
        self.source = source

    @property
    def carried_registers(self) -> int:
        """How many registers the enclosing loops carry."""
        return sum(scope.carried_registers for scope in self._scopes)

    @property
    def offloaded(self) -> dict[Tensor, Tensor]:
        """The tensors that this block has made on the host, and what each is a copy of."""
        return self._scopes[-1].offloaded

    def append(self, op: Op) -> None:
        self._scopes[-1].block.ops.append(op)
        self._scopes[-1].defined.update(op.results())

    def array_takes(self, lhs: DType, rhs: DType) -> bool:
        """Whether the matrix engine multiplies these types. If not, the report will say so."""
        if self.target.matrix.speed_of(lhs, rhs):
            return True
        if name := array_type_of(lhs, rhs):
            self.lacking.setdefault(name, {})[self.source] = None
        return False

    def node(self, op: str, dtype: DType, *args: Node) -> Node:
        return Node(op, dtype, args, self.source)

    def fold(self, op: str, dtype: DType, axes: Iterable[int], *args: Node) -> Node:
        return Node(op, dtype, args, self.source, folded=frozenset(axes))

    def splat(self, bits: Integer, dtype: DType) -> Node:
        return Node(SPLAT, dtype, (), self.source, bits=bits)

    def convert(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype is dtype else self.node("vconvert", dtype, node)

    def read(self, view: View, axes: Sequence[int] | None = None) -> Node:
        """The view's elements, with each of its dimensions walked by the given axis."""
        if isinstance(view.base, Tensor):
            return Node(LOAD, view.dtype, (), self.source, view.base, view.access(axes))
        if isinstance(view.base, Iota):
            count = Node(IOTA, view.base.dtype, (), self.source, access=view.access(axes))
            return self.convert(count, view.dtype)
        return self.splat(view.base, view.dtype)

    def store(self, value: Node, view: View, axes: Sequence[int] | None = None) -> Node:
        assert isinstance(view.base, Tensor)
        return Node(STORE, view.dtype, (value,), self.source, view.base, view.access(axes))

    def compute(self, value: Node, extents: Sequence[int], rank: int | None = None) -> View:
        """Add a kernel whose result has the first `rank` axes as its dimensions."""
        result = View.of(Tensor(value.dtype, tuple(extents[:rank])))
        self.append(Kernel(list(extents), [self.store(value, result)]))
        return result

    def map(self, op: str, dtype: DType, *operands: View) -> View:
        """Apply a vector instruction. What all operands broadcast is computed once."""
        shape = max((view.shape for view in operands), key=len)
        is_scalar = has_scalar_form(op, dtype, *(view.dtype for view in operands))
        if is_scalar and all(view.is_splat for view in operands):
            args = [self.scalar(view) for view in operands]
            return View.splat(scalar_form(self.arithmetic, op, dtype, args), dtype, shape)
        for view, other in zip(operands, operands[::-1]):
            if other.base == _identity(op, dtype):
                return view if view.shape else view.broadcast(shape)
        strides = zip(*(view.strides for view in operands if view.shape))
        extents = [extent if any(steps) else 1 for extent, steps in zip(shape, strides)]
        result = self.compute(self.node(op, dtype, *map(self.read, operands)), extents)
        if op == "vconvert":
            self._note_narrower(result, operands[0]._replace(shape=result.shape))
        if is_scalar and result.size == 1:
            earlier = (self._derivations[x.base] for x in operands if x.base in self._derivations)
            length = 1 + sum(derivation.length for derivation in earlier)
            if length <= _MAX_DERIVATION:
                self._derivations[result.base] = _Derivation(op, operands, length)
        return result.broadcast(shape, range(len(shape)))

    def unpack(self, view: View) -> View:
        """The bits of each 4-bit element in a byte of its own. Other types stay as they are."""
        if not view.dtype.is_packed:
            return view
        return self.map("vconvert", U8, self.map(BITCAST, U4, view))

    def pack(self, view: View, dtype: DType) -> View:
        """Undo `unpack`, for elements of this type."""
        if not dtype.is_packed:
            return view
        return self.map(BITCAST, dtype, self.map("vconvert", U4, view))

    def narrower_of(self, base: object, dtype: DType) -> Narrower | None:
        """The tensor that `base`, when read as this type, is an exact widening of, if any."""
        is_own_type = isinstance(base, Tensor) and base.dtype is dtype
        return self._narrower.get(base) if is_own_type else None

    def _note_narrower(self, result: View, x: View) -> None:
        """Record that `result` widens x, if it does. A copy made here is dropped if unused."""
        if narrower := self.narrower_of(x.base, x.dtype):
            x = x._replace(base=narrower.tensor, dtype=narrower.dtype)
        is_wider = result.dtype.bits > x.dtype.bits and holds(result.dtype, x.dtype)
        if is_wider and isinstance(x.base, Tensor):
            self._narrower[result.base] = Narrower(x.whole_tensor or self.copy(x), x.dtype)

    def constant(self, dtype: DType, shape: tuple[int, ...], data: bytes) -> View:
        tensor = self._constants.setdefault((dtype, data), Tensor(dtype, shape))
        self.graph.constants.setdefault(tensor, data)
        return View.of(tensor, shape)

    def copy(self, view: View) -> Tensor:
        tensor = Tensor(view.dtype, view.shape)
        if tensor.size:
            self.append(Kernel(list(view.shape), [self.store(self.read(view), View.of(tensor))]))
            self._note_narrower(View.of(tensor), view)
        return tensor

    def materialize(self, view: View) -> Tensor:
        """A tensor that holds the view's elements in row-major order."""
        known = view.whole_tensor
        for scope in self._scopes:
            known = known or scope.copies.get(view)
        if known is None:
            known = self._scopes[-1].copies[view] = self.copy(view)
        return known

    def dense(self, view: View, shape: Sequence[int] | None = None) -> View:
        """The same elements as a row-major view, of this shape if one is given."""
        return View.of(self.materialize(view), view.shape if shape is None else shape, view.dtype)

    def in_hbm(self, view: View) -> View:
        """The same elements as a view of a tensor. A splat or an iota is written out."""
        return view if isinstance(view.base, Tensor) else self.dense(view)

    def arithmetic(self, instruction: str, *args: Integer) -> Integer:
        known = known_result(instruction, args)
        if known is not None:
            return known
        for scope in self._scopes:
            if (instruction, args) in scope.registers:
                return scope.registers[instruction, args]
        result = self._scopes[-1].registers[instruction, args] = Register()
        self.append(Arithmetic(instruction, result, args, self.source))
        return result

    def sum(self, total: Integer, terms: Iterable[tuple[Integer, int]]) -> Integer:
        for value, factor in terms:
            total = self.arithmetic("add", total, self.arithmetic("mul", value, factor))
        return total

    def scalar(self, view: View) -> Integer:
        """The view's first element, in a register unless it is known."""
        if isinstance(view.base, int | Register):
            return view.base
        if isinstance(view.base, Iota):
            count = self.sum(view.offset, view.shifts)
            return scalar_form(self.arithmetic, "vconvert", view.dtype, [count])
        if view.base in self._derivations and view.dtype is view.base.dtype:
            op, operands, _ = self._derivations[view.base]
            return scalar_form(self.arithmetic, op, view.dtype, [*map(self.scalar, operands)])
        return self._read_element(view.base, view._replace(shape=(), strides=()))

    def _read_element(self, tensor: Tensor, element: View) -> Register:
        # A read waits for HBM, so it is done outside every loop that leaves the tensor alone.
        owners = [scope for scope in self._scopes if tensor in scope.defined or element.shifts]
        scope = owners[-1] if owners else self._scopes[0]
        if element not in scope.registers and scope is not self._scopes[-1]:
            self._hoisted_reads += 1
            if self._hoisted_reads > _MAX_HOISTED_READS:
                scope = self._scopes[-1]
        if element not in scope.registers:
            result = scope.registers[element] = Register()
            read = Read(result, element.dtype, tensor, element.access(), self.source)
            scope.block.ops.append(read)
        return scope.registers[element]
