"""Let tensors take turns in memory, where their lives allow. This serves HBM and a grid's SRAM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npu_compiler.backend.allocation.intervals import Intervals
from npu_compiler.backend.allocation.liveness import Liveness
from npu_compiler.backend.allocation.moves import insert_moves, parallel_moves, stand_in
from npu_compiler.backend.dialect.graph import Case, Function, Move, Placement, While
from npu_compiler.backend.dialect.kernel import copy_kernel
from npu_compiler.backend.dialect.op import Op, all_blocks
from npu_compiler.backend.dialect.values import Tensor
from npu_visa.packing import pack
from npu_visa.program import Buffer, Role, Source


@dataclass(slots=True, eq=False)
class Home:
    """Memory that some tensors take turns in, as coalesced values share a register."""

    tensors: list[Tensor]
    # When it is in use, as `Liveness` numbers the points.
    life: Intervals
    buffer: Buffer | None = None
    # Those of its tensors that an op still names, once the moves are gone.
    named: list[Tensor] = field(default_factory=list)

    @property
    def is_on_host(self) -> bool:
        return self.tensors[0].is_on_host

    @property
    def is_read_only(self) -> bool:
        buffer = self.buffer
        return buffer is not None and buffer.role is not Role.OUTPUT and not buffer.donated


def share_homes(
    graph: Function,
    arguments: Sequence[Buffer],
    results: Sequence[Buffer],
    hints: Sequence[Move] = (),
) -> list[Home]:
    """Coalesce the tensors at the ends of each move, or else turn the move into a copy.

    `hints` are further pairs to coalesce if they can be. They never become copies.
    """
    main = graph.main
    outputs = [stand_in(t) for t in main.yields if isinstance(t, Tensor)]
    insert_moves(main)
    main.ops += parallel_moves(outputs, main.yields, Source("copy"))
    main.yields = [value for value in main.yields if not isinstance(value, Tensor)]

    liveness = Liveness(main, outputs)
    homes = {tensor: Home([tensor], life) for tensor, life in liveness.lives.items()}
    _pin_to_buffers(graph, homes, outputs, [*arguments, *results])
    moves = sorted(liveness.moves, key=lambda entry: _urgency(*entry), reverse=True)
    for move in (*(move for move, _ in moves), *hints):
        first, second = homes[move.origin], homes[move.destination]
        if first is not second and _may_share(first, second, homes, liveness):
            _merge(first, second, homes)
    for tensor, first_point, end_point in liveness.lingering:
        homes[tensor].life.add(first_point, end_point)
    for block in all_blocks(main):
        block.ops = [copy for op in block.ops if (copy := _realize(op, homes))]
    copies = (move for move, _ in moves if homes[move.origin] is not homes[move.destination])
    named = liveness.named.union(*((copy.origin, copy.destination) for copy in copies))
    for tensor, home in homes.items():
        if tensor in named:
            home.named.append(tensor)
    return list(dict.fromkeys(homes.values()))


def placements_of(
    homes: list[Home], places: Mapping[Home, tuple[str, int]]
) -> dict[Tensor, Placement]:
    """`places` has a buffer's name and an offset, for each home that has no buffer of its own."""
    placements: dict[Tensor, Placement] = {}
    for number, home in enumerate(homes):
        name, offset = (home.buffer.name, 0) if home.buffer else places[home]
        placements |= dict.fromkeys(home.named, Placement(name, offset, number))
    return placements


def _urgency(move: Move, depth: int) -> tuple[bool, int, int]:
    """Moves of tensors with gaps go first, as those must not be copied. Then come the costliest."""
    return move.is_partial, depth, move.origin.bytes


def _pin_to_buffers(
    graph: Function, homes: dict[Tensor, Home], outputs: list[Tensor], buffers: list[Buffer]
) -> None:
    named: dict[str, Home] = {}
    for tensor, buffer in zip([*graph.arguments, *outputs], buffers):
        home = named[buffer.name] = homes.setdefault(tensor, Home([tensor], Intervals()))
        if buffer.alias:
            _merge(named[buffer.alias], home, homes)
        else:
            home.buffer = buffer
    used = [tensor for tensor in graph.constants if tensor in homes]
    for number, tensor in enumerate(used):
        data = pack(graph.constants[tensor], tensor.dtype)
        buffer = Buffer(f"constant{number}", Role.CONSTANT, tensor.dtype, tensor.shape, data)
        homes[tensor].buffer = buffer


def _may_share(first: Home, second: Home, homes: dict[Tensor, Home], liveness: Liveness) -> bool:
    if (
        first.is_read_only
        or (first.buffer and second.buffer)
        or first.is_on_host != second.is_on_host
    ):
        return False
    if not first.life.isdisjoint(second.life):
        return False
    few, many = sorted((first, second), key=lambda home: len(home.tensors))
    rivals = (rival for tensor in few.tensors for rival in liveness.clashes.get(tensor, ()))
    return all(homes[rival] is not many for rival in rivals)


def _merge(first: Home, second: Home, homes: dict[Tensor, Home]) -> None:
    few, many = sorted((second, first), key=lambda home: len(home.tensors))
    many.tensors += few.tensors
    many.life.update(few.life)
    many.buffer = many.buffer or few.buffer
    homes.update(dict.fromkeys(few.tensors, many))


def _realize(op: Op, homes: dict[Tensor, Home]) -> Op | None:
    """What is left of an op once tensors have homes: a move is a copy or nothing.

    Loops and cases now pass their tensors on in memory.
    """
    if isinstance(op, While):
        op.carried = [value for value in op.carried if not isinstance(value, Tensor)]
    elif isinstance(op, Case):
        op.outputs = []
    if not isinstance(op, Move):
        return op
    if homes[op.origin] is homes[op.destination]:
        return None
    return copy_kernel(op.destination, op.origin, op.source)
