"""Pack what has no buffer of its own into one scratch buffer for each memory."""

from __future__ import annotations

from npu_compiler.backend.allocation.capacities import capacities_of, length_of, page_of
from npu_compiler.backend.allocation.first_fit import first_fit
from npu_compiler.backend.allocation.homes import Home
from npu_compiler.backend.allocation.tight_fit import tight_fit
from npu_compiler.backend.allocation.timeline import Life
from npu_compiler.backend.dialect.explain import cannot_compile
from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.dialect.op import all_ops
from npu_compiler.errors import CompileError
from npu_compiler.job import Job
from npu_visa.dtypes import U8
from npu_visa.program import Buffer, Role, Space
from npu_visa.rules import MAX_BUFFER_BYTES

SCRATCHES = {space: f"scratch_in_{space.value}" for space in Space} | {Space.HBM: "scratch"}
# How often `tight_fit` may reorder its claims, for a memory on the chip.
_MAX_TRIES = 40


def pack_into_scratch(graph: Graph, job: Job, homes: list[Home]) -> dict[Home, tuple[str, int]]:
    """Add the scratch buffers to the graph, and give each home's buffer and its offset there."""
    target = job.target
    lengths = {home: length_of(home.tensors[0], target) for home in homes if not home.buffer}
    places: dict[Home, tuple[str, int]] = {}

    def add_scratch(space: Space, offsets: dict[Home, int]) -> None:
        """Make a buffer for these homes, which then wait for no other memory."""
        if not offsets:
            return
        size = max(offset + lengths.pop(home) for home, offset in offsets.items())
        name, page = SCRATCHES[space], page_of(target) if space is Space.CORES else 0
        graph.buffers.append(Buffer(name, Role.SCRATCH, U8, (size,), space=space, page=page))
        places.update((home, (name, offset)) for home, offset in offsets.items())

    # What was meant for the chip, and finds no room there, goes to HBM with the rest.
    for space, capacity in capacities_of(job, graph.lent_bytes).items():
        wanting = [home for home in lengths if any(t.space is space for t in home.tensors)]
        claims = [(lengths[home], Life(home.life.start, home.life.end)) for home in wanting]
        offsets = tight_fit(claims, capacity, _MAX_TRIES)
        add_scratch(space, {wanting[number]: offset for number, offset in offsets.items()})
    for space in (Space.HBM, Space.HOST):
        own = {home: n for home, n in lengths.items() if home.is_on_host == (space is Space.HOST)}
        granted, size = first_fit(own)
        if size > MAX_BUFFER_BYTES:
            raise _too_large(graph, max(own, key=own.__getitem__), size)
        add_scratch(space, granted)
    return places


def _too_large(graph: Graph, largest: Home, size: int) -> CompileError:
    """A program that only overflows the chip's HBM does compile, so that it can be estimated."""
    ops = all_ops(graph.main)
    writer = next(op for op in ops if any(tensor in largest.tensors for tensor in op.results()))
    return cannot_compile(
        writer,
        f"the program's intermediate arrays take {size} bytes, and a buffer is at most "
        f"{MAX_BUFFER_BYTES}",
    )
