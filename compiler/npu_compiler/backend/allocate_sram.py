"""Give each buffer its address in SRAM.

    section:  %a = allocate 100 bytes              section:  %a = allocate 100 bytes at 0
              %b = allocate 100 bytes, 2 slots  →            %b = allocate 100 bytes, 2 slots at 128
    section:  %c = allocate 100 bytes              section:  %c = allocate 100 bytes at 384

The scoreboard orders instructions that share memory, so reuse is put off for as long as there is
room. A section's buffers all last as long as it does, and keep clear of the last few sections'.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from npu_compiler.backend.allocation.timeline import rooms_of_sections
from npu_compiler.backend.dialect.explain import cannot_compile
from npu_compiler.backend.dialect.graph import Graph, own_target
from npu_compiler.backend.dialect.op import all_ops
from npu_compiler.backend.dialect.scheduled import Allocate, Section, TileOp
from npu_compiler.backend.rounding import round_up
from npu_compiler.job import Job
from npu_visa.program import TILE_ALIGNMENT

# How many sections may be under way at once, as the scalar unit runs ahead of the engines.
_IN_FLIGHT = 3


class _Layout(NamedTuple):
    """The addresses of the buffers that a section loads, and of the rest.

    They are kept apart, since a section needs the loaded ones first and is done with them first.
    """

    loaded: range
    computed: range


def allocate_sram(graph: Graph, job: Job) -> None:
    size = own_target(graph, job.target).sram.bytes
    recent: list[_Layout] = []
    for section, room in rooms_of_sections(graph.main, size).items():
        if not isinstance(section, Section):
            continue
        if (needed := section.footprint) > room:
            raise cannot_compile(
                section,
                f"it needs {needed} bytes of SRAM, and a core of {job.target.name} has {room}",
            )
        if allocations := section.allocations():
            layout = _place(allocations, _loaded_by(section), range(size - room, size), recent)
            recent = [layout, *recent][: _IN_FLIGHT - 1]


def _loaded_by(section: Section) -> set[object]:
    ops = (op for op in all_ops(section.body) if isinstance(op, TileOp))
    return {m.memory for op in ops if op.plain.startswith("load") for m in op.destinations}


def _place(
    allocations: list[Allocate], loaded: set[object], room: range, recent: list[_Layout]
) -> _Layout:
    groups = [[a for a in allocations if (a.buffer in loaded) == side] for side in (True, False)]
    lengths = [sum(each.slots * each.pitch for each in group) for group in groups]
    if sum(lengths) > len(room):  # It fits only in this order, as its last buffer needs no padding.
        groups, lengths = [allocations, []], [len(room), 0]
    layout = min(
        _layouts(lengths[0], lengths[1], room, recent), key=lambda it: _clashes(it, recent)
    )
    for group, span in zip(groups, layout):
        address = span.start
        for allocation in group:
            allocation.address = address
            address += allocation.slots * allocation.pitch
    return layout


def _layouts(loaded: int, computed: int, room: range, recent: list[_Layout]) -> Iterator[_Layout]:
    """The layouts to try: at an end of the room or after a recent section, either way round."""
    highest = room.stop - loaded - computed
    ends = (round_up(span.stop, TILE_ALIGNMENT) for layout in recent for span in layout)
    starts = {highest - highest % TILE_ALIGNMENT, *(end for end in ends if end <= highest)}
    for start in sorted({room.start, *(start for start in starts if start > room.start)}):
        end = start + loaded + computed
        yield _Layout(range(start, start + loaded), range(start + loaded, end))
        yield _Layout(range(start + computed, end), range(start, start + computed))


def _clashes(layout: _Layout, recent: list[_Layout]) -> list[int]:
    """The bytes that it shares with each recent section, those that cost the longest wait first."""
    pairs = ((own, other) for each in recent for own in layout for other in reversed(each))
    return [max(min(a.stop, b.stop) - max(a.start, b.start), 0) for a, b in pairs]
