"""Give every ref and every value of a grid its place in SRAM.

The scoreboard orders instructions that share memory, so reuse can make one engine wait for another.
SRAM that is to spare therefore goes first to putting reuse off, and then to loading further ahead.
"""

from __future__ import annotations

from collections.abc import Iterator

from npu_compiler.backend.allocation.first_fit import first_fit
from npu_compiler.backend.allocation.homes import Home, placements_of, share_homes
from npu_compiler.backend.dialect.explain import at_line
from npu_compiler.backend.dialect.graph import Move, all_kernels
from npu_compiler.backend.dialect.grid import TEMPORARIES, Grid, GridFunction, Ref
from npu_compiler.backend.dialect.kernel import LOAD
from npu_compiler.backend.dialect.op import Block
from npu_compiler.backend.rounding import round_up
from npu_compiler.errors import OutOfSramError
from npu_visa.program import TILE_ALIGNMENT, Buffer, Role
from npu_visa.target import Target


def place_in_sram(grid: Grid, target: Target) -> None:
    index, body = _homes_of(grid.index, grid, []), _homes_of(grid.body, grid, grid.state)
    _place(grid.index, index, 0)
    unchosen = [ref for ref in grid.blocks if ref.slots is None]
    never = max((home.life.end for home in body if home.life), default=0)
    delays = [never >> halvings for halvings in range(never.bit_length() + 1)]
    for slots, delay in [(3, never), *((2, delay) for delay in delays), (1, 0)]:
        for ref in unchosen:
            ref.slots = slots
        _place(grid.body, body, delay)
        if grid.sram_bytes <= target.sram.bytes:
            return
    where = at_line(grid.source)
    sizes = [_describe(ref) for ref in sorted(grid.refs, key=lambda ref: -ref.bytes)]
    raise OutOfSramError(
        f"the Pallas kernel {grid.name}{where} needs {grid.sram_bytes} bytes of SRAM, and a core "
        f"of {target.name} has {target.sram.bytes}: {', '.join(sizes)}, and the values in its body "
        f"take {grid.body.temporary_bytes}; use smaller blocks"
    )


def _describe(ref: Ref) -> str:
    copies = f"{ref.slots} x " if ref.slots != 1 else ""
    return f"{ref.name} ({ref.dtype}{list(ref.shape)}) takes {copies}{ref.bytes}"


def _homes_of(function: GridFunction, grid: Grid, state: list[Ref]) -> list[Home]:
    """Coalesce a function's tensors, as `plan_hbm` does a program's.

    The grid's refs play the part of the program's buffers, and those in `state` are donated.
    """
    numbers = {ref: str(number) for number, ref in enumerate(grid.refs[: len(function.arguments)])}
    arguments = [
        Buffer(number, Role.INPUT, ref.dtype, ref.shape, donated=ref in state)
        for ref, number in numbers.items()
    ]
    results = [Buffer("next", Role.OUTPUT, r.dtype, r.shape, alias=numbers[r]) for r in state]
    return share_homes(function, arguments, results, list(_in_place(function.main)))


def _in_place(main: Block) -> Iterator[Move]:
    """The pairs of tensors where a map could write its result over its operand."""
    for kernel in all_kernels(main):
        result, value = kernel.stores[0].tensor, kernel.stores[0].args[0]
        if value.folded or kernel.updates:
            continue
        for arg in value.args:
            is_alike = (arg.tensor.size, arg.tensor.dtype.bits) == (result.size, result.dtype.bits)
            if arg.op == LOAD and is_alike:
                yield Move(result, arg.tensor, None)


def _place(function: GridFunction, homes: list[Home], delay: int) -> None:
    lengths = {
        home: round_up(home.tensors[0].sram_bytes, TILE_ALIGNMENT)
        for home in homes
        if home.buffer is None
    }
    offsets, function.temporary_bytes = first_fit(lengths, delay)
    places = {home: (TEMPORARIES, offset) for home, offset in offsets.items()}
    function.placements = placements_of(homes, places)
