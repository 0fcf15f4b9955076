"""A collective that goes round rings, which the cores share out among them.

A gather needs the cores only to start it. In each round of a reduction, a chip folds its own part
into the block that has come from behind, and passes that on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from npu_compiler.backend.build_loops.builder import CodeBuilder
from npu_compiler.backend.build_loops.collectives.addressing import (
    ARRIVED,
    COPIED,
    READY,
    REDUCED,
    Addressing,
)
from npu_compiler.backend.build_loops.collectives.pieces import Piece, Pieces
from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.dialect.scheduled import MemRef
from npu_compiler.backend.dialect.values import Integer, Register
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Rings
from npu_compiler.backend.rounding import divide_up, round_up
from npu_visa.program import TILE_ALIGNMENT

# A reduction rotates through this many slots of each of its two operands.
_SLOTS = 4
# They take at most so much each, and together this share of SRAM.
_MAX_TILE_BYTES = 2**17
_SRAM_SHARE = 1 / 4


class _Ring(NamedTuple):
    """One of a chip's rings. In a grid's stage, it passes on `high` by `low` blocks at a time."""

    number: Integer
    next: Integer
    link: Integer
    high: Integer
    members: Integer
    low: Integer


class _Part(NamedTuple):
    """A piece of some of the blocks that a ring passes on together."""

    piece: Piece
    high: Integer
    low: Integer
    first_high: Integer = 0
    first_low: Integer = 0


class RingLowering:
    def __init__(self, code: CodeBuilder, op: Collective, addressing: Addressing) -> None:
        assert isinstance(op.route, Rings)
        self._code, self._op, self._addressing = code, op, addressing
        self._rings, self._pieces = op.route, Pieces(code, op, op.route)

    def start(self) -> None:
        op, code, chip = self._op, self._code, self._addressing.chip
        self._addressing.load_route()
        with self._own_numbers() as number:
            previous = self._of(number, routes.PREVIOUS), self._of(number, routes.PREVIOUS_LINK)
            code.issue("signal", self._addressing.counter(READY, number), *previous)
        with self._own_rings() as ring:
            code.issue("hold", self._counter(ring, READY), 1, ring.link)
            block = self._block(ring, 1 if op.fold else 0)
            # Another queue copies a gather's own block, so that the ring is not held up.
            aside = 0 if op.fold else code.compute("xor", ring.link, 1)
            with code.each(0, self._pieces.waves) as wave:
                self._pass_on(ring, wave, block, op.origin, REDUCED if op.fold else ARRIVED)
                if not op.fold:
                    code.issue(
                        "put", *self._ends(ring, wave, block, op.origin, op.result), chip, aside
                    )
            if not op.fold:
                code.issue("signal", self._counter(ring, COPIED), chip, aside)
        if not op.fold:
            self._leave_to_the_links()

    def finish(self) -> None:
        with self._own_numbers() as number:
            self._code.issue("wait", self._addressing.counter(ARRIVED, number), 0)

    def reduce(self, rounds: range, only: Integer | None) -> None:
        """Take these rounds, or else the one that is so many into them, if there is one."""
        code = self._code
        with code.when(0 if only is None else only, "lt", len(rounds)):
            self._addressing.load_route()
            if only is not None:
                self._round(code.compute("add", only, rounds.start), rounds)
                return
            with code.each(rounds.start, rounds.stop) as number:
                self._round(number, rounds)

    def _by_round(self, number: Integer, rounds: range) -> Iterator[bool]:
        """Whether it is the last round. The caller's code for each answer is put under a guard."""
        last = self._op.rounds
        if last not in rounds or len(rounds) == 1:
            yield last in rounds
            return
        with self._code.when(number, "ne", last):
            yield False
        with self._code.when(number, "eq", last):
            yield True

    def _round(self, number: Integer, rounds: range) -> None:
        """Its number is among `rounds`."""
        op, code, pieces = self._op, self._code, self._pieces
        blocks, rows, columns = self._tile_extents()
        # A slot holds both operands.
        half = round_up(blocks * rows * columns * op.dtype.bytes, TILE_ALIGNMENT)
        buffer = code.allocate(2 * half, _SLOTS)
        with self._own_rings() as ring, self._own_round(ring, number) as own:
            block = self._block(
                ring, code.compute("rem", code.compute("add", own, 1), ring.members)
            )
            with code.each(0, pieces.waves) as wave:
                code.issue("wait", self._counter(ring, REDUCED), 1)
                whole = pieces.piece(ring.number, wave, block)
                with (
                    pieces.each_tile(whole, rows, columns) as piece,
                    self._each_part(ring, piece, blocks) as part,
                ):
                    code.advance(buffer)
                    arrived = self._memref(op.partial, ring, block, part)
                    dense = (
                        code.compute("mul", part.low, rows * columns),
                        rows * columns,
                        columns,
                        1,
                    )
                    axes = arrived.extents, dense[-len(arrived.extents) :]
                    a, b = (MemRef(op.dtype, buffer, None, at, *axes) for at in (0, half))
                    code.issue("load", a, arrived)
                    code.issue("load", b, self._memref(op.origin, ring, block, part))
                    code.issue(op.fold, a, a, b)
                    for is_last in self._by_round(number, rounds):
                        total = op.result if is_last else op.partial
                        code.issue("store", self._memref(total, ring, block, part), a)
                for is_last in self._by_round(number, rounds):
                    if not is_last:
                        self._pass_on(ring, wave, block, op.partial, REDUCED)
                    elif op.gathers:
                        self._pass_on(ring, wave, block, op.result, ARRIVED)
        for is_last in self._by_round(number, rounds):
            if is_last:
                self._leave_to_the_links()

    @contextmanager
    def _own_round(self, ring: _Ring, number: Integer) -> Iterator[Integer]:
        """A shorter ring has fewer rounds, which are spread evenly among those of the longest."""
        code, longest = self._code, self._rings.members - 1
        if ring.members == longest + 1:
            yield number
            return
        rounds = code.compute("sub", ring.members, 1)
        progress = code.compute("mul", number, rounds)
        with code.when(code.compute("rem", progress, longest), "lt", rounds):
            yield code.compute("div", progress, longest)

    @contextmanager
    def _each_part(self, ring: _Ring, piece: Piece, most: int) -> Iterator[_Part]:
        """Go through the blocks that the ring passes on together, at most so many at a time."""
        compute, clip = self._code.compute, self._pieces.clip
        if most == 1:
            with self._code.each(0, ring.high) as i, self._code.each(0, ring.low) as j:
                yield _Part(piece, 1, 1, i, j)
            return
        low = compute("min", ring.low, most)
        high = compute("div", most, low)
        down, across = (
            compute("div", compute("add", extent, compute("sub", size, 1)), size)
            for extent, size in ((ring.high, high), (ring.low, low))
        )
        with self._code.each(0, down) as i, self._code.each(0, across) as j:
            first_high, first_low = compute("mul", i, high), compute("mul", j, low)
            counts = clip(high, ring.high, first_high), clip(low, ring.low, first_low)
            yield _Part(piece, *counts, first_high, first_low)

    def _memref(self, blocks: Blocks, ring: _Ring, block: Integer, part: _Part) -> MemRef:
        """A tensor that is yet to be gathered, or has been scattered, has only the chip's own."""
        op, compute = self._op, self._code.compute
        members = ring.members
        is_ungathered = not op.fold and blocks == op.origin
        if is_ungathered or (not op.gathers and blocks == op.result):
            members, block = 1, 0
        row = compute("add", compute("mul", part.first_high, members), block)
        first = compute("add", compute("mul", row, ring.low), part.first_low)
        spread = [] if part.high == 1 else [(part.high, compute("mul", members, ring.low))]
        spread += [] if part.high == part.low == 1 else [(part.low, 1)]
        return self._addressing.memref(blocks, first, part.piece, spread)

    def _tile_extents(self) -> tuple[int, int, int]:
        """Its blocks, and its rows and columns of each."""
        room = int(self._code.target.sram.bytes * _SRAM_SHARE) // (2 * _SLOTS)
        elements = min(room, _MAX_TILE_BYTES) // self._op.dtype.bytes
        columns = min(self._pieces.columns, elements)
        rows = min(self._pieces.rows, elements // columns)
        widest = max(line.width for line in self._rings.lines())
        return min(widest, elements // (rows * columns)), rows, columns

    def _leave_to_the_links(self) -> None:
        op, issue, chip = self._op, self._code.issue, self._addressing.chip
        if op.gathers and self._rings.members > 2:
            self._gather()
        with self._own_numbers() as number:
            link, counter = self._of(number, routes.NEXT_LINK), self._addressing.counter
            if not op.fold:
                issue("hold", counter(COPIED, number), 1, link)
            # This lands once the puts have, and then what they read may be overwritten.
            issue("signal", counter(ARRIVED, number), chip, link)
            last_waves = self._pieces.waves if op.gathers else 0
            issue("hold", counter(ARRIVED, number), last_waves + 1, link)

    def _gather(self) -> None:
        """Each chip has sent its own block. The queues pass on the rest as they arrive."""
        with (
            self._code.each(1, self._rings.members - 1) as number,
            self._own_rings() as ring,
            self._own_round(ring, number) as behind,
        ):
            block = self._block(ring, behind)
            with self._code.each(0, self._pieces.waves) as wave:
                self._code.issue("hold", self._counter(ring, ARRIVED), 1, ring.link)
                self._pass_on(ring, wave, block, self._op.result, ARRIVED)

    def _ends(
        self, ring: _Ring, wave: Integer, block: Integer, held: Blocks, there: Blocks
    ) -> list[MemRef]:
        """Those of a put of one wave."""
        part = _Part(self._pieces.piece(ring.number, wave, block), ring.high, ring.low)
        return [self._memref(end, ring, block, part) for end in (there, held)]

    def _pass_on(self, ring: _Ring, wave: Integer, block: Integer, held: Blocks, news: int) -> None:
        there = self._op.partial if news == REDUCED else self._op.result
        self._code.issue("put", *self._ends(ring, wave, block, held, there), ring.next, ring.link)
        self._code.issue("signal", self._counter(ring, news), ring.next, ring.link)

    @contextmanager
    def _own_numbers(self) -> Iterator[Integer]:
        code, count = self._code, self._rings.number
        cores, core = self._op.cores_used(code.target.cores), code.core
        with self._code.each(0, divide_up(count, cores)) as turn:
            number = code.sum(0, [(turn, cores), (core, 1)])
            with code.when(number if count % cores else 0, "lt", count):
                yield number

    @contextmanager
    def _own_rings(self) -> Iterator[_Ring]:
        with self._own_numbers() as number:
            following = self._of(number, routes.NEXT), self._of(number, routes.NEXT_LINK)
            # Only what the rings differ in is read from the table.
            first = self._rings.fields - routes.LINE_FIELDS
            line = (
                values[0] if len(set(values)) == 1 else self._of(number, first + at)
                for at, values in enumerate(zip(*self._rings.lines()))
            )
            yield _Ring(number, *following, *line)

    def _counter(self, ring: _Ring, which: int) -> Integer:
        return self._addressing.counter(which, ring.number)

    def _of(self, number: Integer, field: int, *terms: tuple[Integer, int]) -> Register:
        """A field of the route's row for that ring."""
        return self._addressing.field(field, (number, self._rings.fields), *terms)

    def _block(self, ring: _Ring, behind: Integer) -> Register:
        """That of the chip so many places behind."""
        return self._of(ring.number, routes.RING_FIELDS, (behind, 1))
