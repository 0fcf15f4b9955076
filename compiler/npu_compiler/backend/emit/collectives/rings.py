"""A collective that goes round rings, which the cores share out among them.

A gather needs the cores only to start it. In each round of a reduction, a chip folds its own part
into the block that has come from behind, and passes that on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.emit.assembly import Assembly
from npu_compiler.backend.emit.collectives.operands import (
    ARRIVED,
    READY,
    REDUCED,
    Operands,
)
from npu_compiler.backend.emit.collectives.pieces import Pieces
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Rings
from npu_compiler.backend.rounding import divide_up
from npu_visa.program import Region, Scalar

# A reduction rotates through this many slots of each of its two operands.
_SLOTS = 4
# They take at most so much each, and together this share of SRAM.
_MOST_TILE_BYTES = 2**17
_SRAM_SHARE = 1 / 4


class RingEmitter:
    def __init__(self, assembly: Assembly, op: Collective, operands: Operands) -> None:
        assert isinstance(op.route, Rings)
        self._assembly, self._op, self._operands = assembly, op, operands
        self._rings, self._pieces = op.route, Pieces(assembly, op, op.route)

    def start(self) -> None:
        op, emit = self._op, self._assembly.emit
        self._operands.load_route()
        with self._own_rings() as ring:
            previous = self._of(ring, routes.PREVIOUS), self._of(ring, routes.PREVIOUS_LINK)
            emit("signal", self._counter(ring, READY), *previous)
        with self._own_rings() as ring:
            emit("hold", self._counter(ring, READY), 1, self._of(ring, routes.NEXT_LINK))
            with self._assembly.each(0, self._pieces.waves) as wave:
                block = self._block(ring, 1 if op.fold else 0)
                self._pass_on(ring, wave, block, op.origin, REDUCED if op.fold else ARRIVED)
        if not op.fold:
            self._leave_to_the_links()

    def finish(self) -> None:
        with self._own_rings() as ring:
            self._assembly.emit("wait", self._counter(ring, ARRIVED), 0)

    def reduce(self, rounds: range, only: Scalar | None) -> None:
        """Take these rounds, or else the one that is so many into them, if there is one."""
        op, assembly = self._op, self._assembly
        if only is None:
            self._operands.load_route()
            if rounds.start < op.rounds:
                with self._assembly.each(rounds.start, min(rounds.stop, op.rounds)) as number:
                    self._round(number, is_last=False)
            if op.rounds in rounds:
                self._round(op.rounds, is_last=True)
            return
        with assembly.unless("bge", only, len(rounds)):
            self._operands.load_route()
            number = assembly.compute("add", only, rounds.start)
            if rounds.start < op.rounds:
                with assembly.unless("beq", number, op.rounds):
                    self._round(number, is_last=False)
            if op.rounds in rounds:
                with assembly.unless("bne", number, op.rounds):
                    self._round(op.rounds, is_last=True)

    def _round(self, number: Scalar, is_last: bool) -> None:
        op, assembly, pieces = self._op, self._assembly, self._pieces
        assert op.partial is not None
        total = op.result if is_last else op.partial
        rows, columns = self._tile_extents()
        tiles = [assembly.tile(rows * columns * op.dtype.bytes, _SLOTS) for _ in range(2)]
        slot, region = assembly.variable(0), self._operands.region
        with self._own_rings() as ring:
            block = self._block(ring, 0 if is_last else assembly.compute("add", number, 1))
            with assembly.each(0, pieces.waves) as wave:
                assembly.emit("wait", self._counter(ring, REDUCED), 1)
                with pieces.each_tile(pieces.piece(ring, wave, block), rows, columns) as part:
                    assembly.emit("rotate", slot, slot, tiles[0])
                    extents = part.rows, part.columns
                    a, b = (Region(op.dtype, t, slot, 0, extents, (columns, 1)) for t in tiles)
                    assembly.emit("load", a, region(op.partial, block, part))
                    assembly.emit("load", b, region(op.origin, block, part))
                    assembly.emit(op.fold, a, a, b)
                    assembly.emit("store", region(total, block, part), a)
                if op.gathers or not is_last:
                    self._pass_on(ring, wave, block, total, ARRIVED if is_last else REDUCED)
        if is_last:
            self._leave_to_the_links()

    def _tile_extents(self) -> tuple[int, int]:
        room = int(self._assembly.target.sram.bytes * _SRAM_SHARE) // (2 * _SLOTS)
        elements = min(room, _MOST_TILE_BYTES) // self._op.dtype.bytes
        rows, columns = self._pieces.rows, self._pieces.columns
        return max(1, min(rows, elements // columns)), min(columns, elements)

    def _leave_to_the_links(self) -> None:
        if self._op.gathers:
            self._gather()
        with self._own_rings() as ring:
            # This lands once the puts have, and then what they read may be overwritten.
            link = self._of(ring, routes.NEXT_LINK)
            self._assembly.emit("signal", self._counter(ring, ARRIVED), self._operands.chip, link)
            last_waves = self._pieces.waves if self._op.gathers else 0
            self._assembly.emit("hold", self._counter(ring, ARRIVED), last_waves + 1, link)

    def _gather(self) -> None:
        """Each chip has sent its own block. The queues pass on the rest as they arrive."""
        op, emit = self._op, self._assembly.emit
        if not op.fold:
            with self._own_rings() as ring, self._assembly.each(0, self._pieces.waves) as wave:
                block, link = self._block(ring, 0), self._of(ring, routes.NEXT_LINK)
                piece = self._pieces.piece(ring, wave, block)
                own = (
                    self._operands.region(op.result, block, piece),
                    self._operands.region(op.origin, block, piece),
                )
                emit("put", *own, self._operands.chip, link)
        if self._rings.members > 2:
            with (
                self._assembly.each(1, self._rings.members - 1) as behind,
                self._own_rings() as ring,
            ):
                block, link = self._block(ring, behind), self._of(ring, routes.NEXT_LINK)
                with self._assembly.each(0, self._pieces.waves) as wave:
                    emit("hold", self._counter(ring, ARRIVED), 1, link)
                    self._pass_on(ring, wave, block, op.result, ARRIVED)

    def _pass_on(self, ring: Scalar, wave: Scalar, block: Scalar, held: Blocks, news: int) -> None:
        op, piece = self._op, self._pieces.piece(ring, wave, block)
        there = op.partial if op.partial is not None and news == REDUCED else op.result
        following = self._of(ring, routes.NEXT), self._of(ring, routes.NEXT_LINK)
        regions = (
            self._operands.region(there, block, piece),
            self._operands.region(held, block, piece),
        )
        self._assembly.emit("put", *regions, *following)
        self._assembly.emit("signal", self._counter(ring, news), *following)

    @contextmanager
    def _own_rings(self) -> Iterator[Scalar]:
        assembly, count = self._assembly, self._rings.number
        cores, core = self._op.cores_used(assembly.target.cores), assembly.compute("coreid")
        with self._assembly.each(0, divide_up(count, cores)) as turn:
            ring = assembly.sum(0, [(turn, cores), (core, 1)])
            with assembly.unless("bge", ring if count % cores else 0, count):
                yield ring

    def _counter(self, ring: Scalar, which: int) -> Scalar:
        return self._operands.counter(which, ring)

    def _of(self, ring: Scalar, field: int, *terms: tuple[Scalar, int]) -> str:
        """A field of the route's row for this ring."""
        return self._operands.field(field, (ring, routes.RING_FIELDS + self._rings.members), *terms)

    def _block(self, ring: Scalar, behind: Scalar) -> str:
        """That of the chip so many places behind."""
        return self._of(ring, routes.RING_FIELDS, (behind, 1))
