"""Emit a collective as puts and signals, which the link queues carry out while the cores go on.

Every chip has the same plan of HBM, so a put names its destination as it would its own memory. It
is held until the receiver has signalled that it is done with what was there before. Each collective
has counters of its own, so chips that reach different ones deadlock rather than mix their data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from npu_compiler.backend.dialect.collective import Blocks, Collective
from npu_compiler.backend.dialect.graph import Placement
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emission.assembly import Assembly
from npu_compiler.backend.links import routes
from npu_compiler.backend.links.routes import Direct, Rings
from npu_compiler.backend.links.topology import LINKS
from npu_visa.program import Region, Scalar

# A collective's counters, which it has for each of up to four rings.
_READY, _REDUCED, _ARRIVED, _COUNTERS_PER_RING = range(4)
_COUNTERS = 4 * _COUNTERS_PER_RING
# A core has 2**16, so a very long program uses them again.
_MOST_NUMBERS = 2**16 // _COUNTERS
# A timing-only run knows the contents only of loads as small as this.
_TABLE_PIECE = 256
# A reduction rotates through this many slots of each operand, of at most so many bytes.
_SLOTS, _MOST_TILE_BYTES = 4, 2**17


def cores_used(op: Collective, cores: int) -> int:
    return min(op.route.number, cores) if isinstance(op.route, Rings) else 1


def emit_collective(
    assembly: Assembly,
    op: Collective,
    number: int,
    placements: Mapping[Tensor, Placement],
    after_slice: Scalar | None = None,
) -> None:
    """The parts of one collective must be given the same number, and no other may have it.

    Within a loop over the slices of a kernel, it takes only the step that follows `after_slice`.
    """
    arguments = assembly, op, number % _MOST_NUMBERS * _COUNTERS, placements
    emitter = _RingEmitter if isinstance(op.route, Rings) else _DirectEmitter

    @contextmanager
    def kernel(name: str, note: str) -> Iterator[None]:
        assembly.begin_kernel(name, note)
        cores = cores_used(op, assembly.target.cores)
        with assembly.unless("bge", assembly.compute("coreid"), cores):
            yield

    if op.starts:
        way = f"round {op.route.number} rings" if isinstance(op.route, Rings) else "directly"
        with kernel(op.name, f"Sends blocks of {op.block_bytes:,} bytes {way}."):
            emitter(*arguments).start()
    if rounds := range(max(op.steps.start, 1), min(op.steps.stop, op.rounds + 1)):
        with kernel(f"{op.name}_fold", f"Folds each block that arrives with {op.fold}."):
            _RingEmitter(*arguments).reduce(rounds, after_slice)
    if op.finishes:
        with kernel(f"{op.name}_done", "Waits for what the links have yet to bring."):
            emitter(*arguments).finish()


class _Piece(NamedTuple):
    """A rectangle of a block."""

    row: Scalar
    column: Scalar
    rows: Scalar
    columns: Scalar


class _Emitter:
    def __init__(
        self,
        assembly: Assembly,
        op: Collective,
        counters: int,
        placements: Mapping[Tensor, Placement],
    ) -> None:
        self._assembly, self._op, self._placements = assembly, op, placements
        self._counters = counters
        self._chip = assembly.compute("chipid")
        self._row_tile = ""

    def _table_at(self, field: int) -> tuple[str, str | None, int]:
        table = self._op.table
        buffer, offset = self._placements[table]
        width = table.dtype.bytes
        return buffer, *self._assembly.linear(
            offset + field * width, [(self._chip, table.shape[1] * width)]
        )

    def _load_fields(self, count: int) -> None:
        """Bring the start of this chip's row of the table into SRAM."""
        dtype = self._op.table.dtype
        self._row_tile = self._assembly.tile(count * dtype.bytes)
        for start in range(0, count, _TABLE_PIECE):
            shape = (min(_TABLE_PIECE, count - start),), (1,)
            row = Region(dtype, self._row_tile, None, start * dtype.bytes, *shape)
            self._assembly.emit("load", row, Region(dtype, *self._table_at(start), *shape))

    def _field(self, constant: int, *terms: tuple[Scalar, int]) -> str:
        assembly, dtype = self._assembly, self._op.table.dtype
        scaled = [(value, factor * dtype.bytes) for value, factor in terms]
        address = assembly.linear(constant * dtype.bytes, scaled)
        value = assembly.fresh()
        assembly.emit("ld", value, Region(dtype, self._row_tile, *address, (), ()))
        return value

    def _region(self, blocks: Blocks, block: Scalar, piece: _Piece) -> Region:
        buffer, offset = self._placements[blocks.tensor]
        width = self._op.dtype.bytes
        terms = [(block, blocks.step), (piece.row, blocks.pitch), (piece.column, 1)]
        address = self._assembly.linear(offset, [(value, step * width) for value, step in terms])
        extents = piece.rows, piece.columns
        return Region(self._op.dtype, buffer, *address, extents, (blocks.pitch, 1))

    @contextmanager
    def _each(self, first: int, end: Scalar) -> Iterator[Scalar]:
        assembly = self._assembly
        if end == first + 1:
            yield first
            return
        with assembly.unless("bge", first, end), assembly.counting(first, end) as count:
            yield count


class _DirectEmitter(_Emitter):
    def start(self) -> None:
        op, emit = self._op, self._assembly.emit
        assert isinstance(op.route, Direct)
        ready, arrived = self._counters + _READY, self._counters + _ARRIVED
        whole, fields = _Piece(0, 0, op.rows, op.columns), len(op.route.table[0])
        self._load_fields(fields)
        sends, receives = self._field(routes.SENDS), self._field(routes.RECEIVES)

        with self._each(0, receives) as i:
            at = (sends, routes.SEND_FIELDS), (i, routes.RECEIVE_FIELDS)
            sender, link = (
                self._field(routes.DIRECT_FIELDS + field, *at)
                for field in (routes.SENDER, routes.RECEIVE_LINK)
            )
            emit("signal", ready, sender, link)
        for queue in range(LINKS):
            emit("hold", ready, 0 if queue else sends, queue)
        with self._each(0, sends) as i:
            chip, link, from_block, to_block = (
                self._field(routes.DIRECT_FIELDS + field, (i, routes.SEND_FIELDS))
                for field in range(routes.SEND_FIELDS)
            )
            origin = self._region(op.origin, from_block, whole)
            emit("put", self._region(op.result, to_block, whole), origin, chip, link)
            emit("signal", arrived, chip, link)
        if op.route.leaves_gaps:
            with self._assembly.unless("bne", receives, 0):
                zeros = Region(op.dtype, *self._table_at(fields), (op.rows, op.columns), (0, 0))
                emit("put", self._region(op.result, 0, whole), zeros, self._chip, 0)
        # These land once the puts have, and then what they read may be overwritten.
        for queue in range(LINKS):
            emit("signal", arrived, self._chip, queue)
        emit("hold", arrived, self._assembly.compute("add", receives, LINKS), 0)

    def finish(self) -> None:
        self._assembly.emit("wait", self._counters + _ARRIVED, 0)


class _RingEmitter(_Emitter):
    """Each ring carries its share of every block, in waves, so that one travels while the next is
    reduced or waits out its latency. The cores share out the rings."""

    @property
    def _rings(self) -> Rings:
        assert isinstance(self._op.route, Rings)
        return self._op.route

    @property
    def _waves(self) -> int:
        op, link = self._op, self._assembly.target.link
        cycles = op.block_bytes / (self._rings.number * link.bytes_per_cycle)
        latency = link.latency_cycles + self._assembly.target.hbm.latency_cycles
        return 4 if cycles > 32 * latency else 2 if 4 * cycles > latency else 1

    def start(self) -> None:
        op, emit = self._op, self._assembly.emit
        self._load_fields(len(self._rings.table[0]))
        with self._own_rings() as ring:
            previous = self._of(ring, routes.PREVIOUS), self._of(ring, routes.PREVIOUS_LINK)
            emit("signal", self._counter(ring, _READY), *previous)
        with self._own_rings() as ring:
            emit("hold", self._counter(ring, _READY), 1, self._of(ring, routes.NEXT_LINK))
            with self._each(0, self._waves) as wave:
                block = self._block(ring, 1 if op.fold else 0)
                self._pass_on(ring, wave, block, op.origin, _REDUCED if op.fold else _ARRIVED)
        if not op.fold:
            self._leave_to_the_links()

    def finish(self) -> None:
        with self._own_rings() as ring:
            self._assembly.emit("wait", self._counter(ring, _ARRIVED), 0)

    def reduce(self, rounds: range, only: Scalar | None) -> None:
        """In a round, each chip adds its own part to the block from behind, and passes it on."""
        op, assembly = self._op, self._assembly
        if only is None:
            self._load_fields(len(self._rings.table[0]))
            if rounds.start < op.rounds:
                with self._each(rounds.start, min(rounds.stop, op.rounds)) as number:
                    self._round(number, is_last=False)
            if op.rounds in rounds:
                self._round(op.rounds, is_last=True)
            return
        with assembly.unless("bge", only, len(rounds)):
            self._load_fields(len(self._rings.table[0]))
            number = assembly.compute("add", only, rounds.start)
            if rounds.start < op.rounds:
                with assembly.unless("beq", number, op.rounds):
                    self._round(number, is_last=False)
            if op.rounds in rounds:
                with assembly.unless("bne", number, op.rounds):
                    self._round(op.rounds, is_last=True)

    def _round(self, number: Scalar, is_last: bool) -> None:
        op, assembly = self._op, self._assembly
        assert op.partial is not None
        total = op.result if is_last else op.partial
        most = min(_MOST_TILE_BYTES, assembly.target.sram.bytes // (8 * _SLOTS)) // op.dtype.bytes
        rows, columns = self._piece_extents()
        shape = max(1, min(rows, most // columns)), min(columns, most)
        tiles = [assembly.tile(shape[0] * shape[1] * op.dtype.bytes, _SLOTS) for _ in range(2)]
        slot = assembly.variable(0)
        with self._own_rings() as ring:
            block = self._block(ring, 0 if is_last else assembly.compute("add", number, 1))
            with self._each(0, self._waves) as wave:
                assembly.emit("wait", self._counter(ring, _REDUCED), 1)
                with self._tiles_of(self._piece(ring, wave, block), shape) as part:
                    assembly.emit("rotate", slot, slot, tiles[0])
                    extents = part.rows, part.columns
                    a, b = (Region(op.dtype, t, slot, 0, extents, (shape[1], 1)) for t in tiles)
                    assembly.emit("load", a, self._region(op.partial, block, part))
                    assembly.emit("load", b, self._region(op.origin, block, part))
                    assembly.emit(op.fold, a, a, b)
                    assembly.emit("store", self._region(total, block, part), a)
                if op.gathers or not is_last:
                    self._pass_on(ring, wave, block, total, _ARRIVED if is_last else _REDUCED)
        if is_last:
            self._leave_to_the_links()

    def _leave_to_the_links(self) -> None:
        if self._op.gathers:
            self._gather()
        with self._own_rings() as ring:
            # This lands once the puts have, and then what they read may be overwritten.
            link = self._of(ring, routes.NEXT_LINK)
            self._assembly.emit("signal", self._counter(ring, _ARRIVED), self._chip, link)
            last_waves = self._waves if self._op.gathers else 0
            self._assembly.emit("hold", self._counter(ring, _ARRIVED), last_waves + 1, link)

    def _gather(self) -> None:
        """Each chip has sent its own block. The queues pass on the rest as they arrive."""
        op, emit = self._op, self._assembly.emit
        if not op.fold:
            with self._own_rings() as ring, self._each(0, self._waves) as wave:
                block, link = self._block(ring, 0), self._of(ring, routes.NEXT_LINK)
                piece = self._piece(ring, wave, block)
                own = self._region(op.result, block, piece), self._region(op.origin, block, piece)
                emit("put", *own, self._chip, link)
        if self._rings.members > 2:
            with self._each(1, self._rings.members - 1) as behind, self._own_rings() as ring:
                block, link = self._block(ring, behind), self._of(ring, routes.NEXT_LINK)
                with self._each(0, self._waves) as wave:
                    emit("hold", self._counter(ring, _ARRIVED), 1, link)
                    self._pass_on(ring, wave, block, op.result, _ARRIVED)

    def _pass_on(self, ring: Scalar, wave: Scalar, block: Scalar, held: Blocks, news: int) -> None:
        op, piece = self._op, self._piece(ring, wave, block)
        there = op.partial if op.partial is not None and news == _REDUCED else op.result
        following = self._of(ring, routes.NEXT), self._of(ring, routes.NEXT_LINK)
        regions = self._region(there, block, piece), self._region(held, block, piece)
        self._assembly.emit("put", *regions, *following)
        self._assembly.emit("signal", self._counter(ring, news), *following)

    @contextmanager
    def _own_rings(self) -> Iterator[Scalar]:
        assembly, count = self._assembly, self._rings.number
        cores, core = cores_used(self._op, assembly.target.cores), assembly.compute("coreid")
        with self._each(0, -(-count // cores)) as turn:
            ring = assembly.sum(0, [(turn, cores), (core, 1)])
            with assembly.unless("bge", ring if count % cores else 0, count):
                yield ring

    def _counter(self, ring: Scalar, which: int) -> Scalar:
        return self._assembly.sum(self._counters + which, [(ring, _COUNTERS_PER_RING)])

    def _of(self, ring: Scalar, field: int, *terms: tuple[Scalar, int]) -> str:
        return self._field(field, (ring, routes.RING_FIELDS + self._rings.members), *terms)

    def _block(self, ring: Scalar, behind: Scalar) -> str:
        """That of the chip so many places behind."""
        return self._of(ring, routes.RING_FIELDS, (behind, 1))

    def _piece_extents(self) -> tuple[int, int]:
        """The most rows and columns that a wave of a ring carries."""
        op, pieces = self._op, self._rings.number * self._waves
        if op.rows % pieces == 0 or op.rows > 8 * pieces:
            return -(-op.rows // pieces), op.columns
        burst = max(self._assembly.target.hbm.burst_bytes // op.dtype.bytes, 1)
        return op.rows, min(-(-op.columns // (pieces * burst)) * burst, op.columns)

    def _piece(self, ring: Scalar, wave: Scalar, block: Scalar) -> _Piece:
        op, assembly = self._op, self._assembly
        number = assembly.sum(0, [(ring, self._waves), (wave, 1)])
        rows, columns = self._piece_extents()
        if rows < op.rows:
            row = assembly.compute("mul", number, rows)
            return _Piece(row, 0, self._clip(rows, op.rows, row), columns)
        width: Scalar = op.columns
        if op.fold and op.gathers and op.result.tensor.size % self._rings.members:
            skipped = assembly.compute("mul", block, op.columns)
            width = self._clip(op.columns, op.result.tensor.size, skipped)
        column = assembly.compute("mul", number, columns)
        return _Piece(0, column, rows, self._clip(columns, width, column))

    @contextmanager
    def _tiles_of(self, piece: _Piece, shape: tuple[int, int]) -> Iterator[_Piece]:
        compute = self._assembly.compute
        down, across = (-(-extent // tile) for extent, tile in zip(self._piece_extents(), shape))
        with self._each(0, down) as i, self._each(0, across) as j:
            row, column = compute("mul", i, shape[0]), compute("mul", j, shape[1])
            yield _Piece(
                compute("add", piece.row, row),
                compute("add", piece.column, column),
                self._clip(shape[0], piece.rows, row),
                self._clip(shape[1], piece.columns, column),
            )

    def _clip(self, most: int, extent: Scalar, start: Scalar) -> Scalar:
        """How much of the extent is left from `start`, up to `most`."""
        compute = self._assembly.compute
        return compute("max", compute("min", compute("sub", extent, start), most), 0)
