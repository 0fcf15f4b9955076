"""The places that planning has given tensors."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from npu_compiler.backend.dialect.graph import Case, Function, While
from npu_compiler.backend.dialect.op import Block, Op
from npu_compiler.backend.dialect.scheduled import For
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.verify.scope import require


class Memory(NamedTuple):
    bytes: int
    is_writable: bool


class _HomeLife(NamedTuple):
    """From the first op that names any tensor of a home, to the last."""

    first: int
    last: int
    tensor: Tensor


def check_memory(
    function: Function,
    memories: Mapping[str, Memory],
    shared: Collection[str],
    in_sram: bool = False,
) -> None:
    """Only the `shared` memories hold more than one home."""
    require(not function.constants, function, "once memory is planned, it has no constants")
    places = function.placements

    def size_of(tensor: Tensor) -> int:
        return tensor.sram_bytes if in_sram else tensor.bytes

    homes: dict[int, tuple[str, int]] = {}
    for tensor, (name, offset, home) in places.items():
        require(name in memories, tensor, f"there is no buffer {name!r}")
        size = memories[name].bytes
        fits = offset + size_of(tensor) <= size and offset % tensor.dtype.bytes == 0
        require(fits, tensor, f"it does not fit at offset {offset} of {size} bytes")
        is_home = homes.setdefault(home, (name, offset)) == (name, offset)
        require(is_home, tensor, f"the tensors of home {home} lie elsewhere")

    lives: dict[int, _HomeLife] = {}
    for op in _trace(function.main, function, lives, itertools.count()):
        for tensor in (value for value in op.results() if isinstance(value, Tensor)):
            name = places[tensor].buffer
            require(memories[name].is_writable, op, f"it writes {name}, which is read-only")

    alive: list[_HomeLife] = []
    for life in sorted(lives.values(), key=lambda life: life.first):
        name, start, _ = places[life.tensor]
        alive = [x for x in alive if x.last >= life.first or places[x.tensor].buffer not in shared]
        for other in (x.tensor for x in alive if places[x.tensor].buffer == name):
            begin = places[other].offset
            is_apart = start + size_of(life.tensor) <= begin or begin + size_of(other) <= start
            complaint = f"it overlaps home {places[other].home} while both are in use"
            require(is_apart, life.tensor, complaint)
        alive.append(life)


def _trace(
    block: Block, function: Function, lives: dict[int, _HomeLife], clock: Iterator[int]
) -> Iterator[Op]:
    """Note the life of each home, and give each op that works on tensors."""
    for op in block.ops:
        now = next(clock)
        if not isinstance(op, While | Case | For):
            for tensor in (v for v in (*op.operands(), *op.results()) if isinstance(v, Tensor)):
                require(tensor in function.placements, op, "it uses a tensor that has no place")
                home = function.placements[tensor].home
                lives[home] = lives.get(home, _HomeLife(now, now, tensor))._replace(last=now)
            yield op
            continue
        # Only one branch runs, so any order will do. This is the one that planning takes.
        for inner in op.branches[::-1] if isinstance(op, Case) else op.regions():
            yield from _trace(inner, function, lives, clock)
        if not isinstance(op, Case):  # What a loop takes in, it needs on every trip.
            end = next(clock)
            for home, life in lives.items():
                if life.first < now < life.last:
                    lives[home] = life._replace(last=end)
