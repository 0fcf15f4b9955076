"""Start a section's loads ahead of its barrier, where they depend on nothing before it.

    barrier                             arrive
    section:                            section:
        for %i in 0 .. 9:                   for %i in 0 .. 2:  load %w[%i]
            load %w[%i]          →          await
            load %x[%i]                     for %i in 0 .. 9:
            ...                                 if it is not one of those:  load %w[%i]
                                                load %x[%i]

Weights then arrive while the kernel before finishes, and while the cores wait for each other.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from npu_compiler.backend.dialect.graph import Arithmetic, Graph
from npu_compiler.backend.dialect.op import Block, Op, all_blocks, values_among
from npu_compiler.backend.dialect.scheduled import (
    Allocate,
    Arrive,
    Await,
    Barrier,
    For,
    If,
    MemRef,
    Rotate,
    Section,
    TileOp,
    replace_registers,
)
from npu_compiler.backend.dialect.values import Register, Tensor, Value, Variable
from npu_compiler.backend.place_barriers import race_free_reads
from npu_compiler.backend.rounding import divide_up
from npu_compiler.job import Job
from npu_visa.target import Target

# HBM would idle for about so many of its latencies, between one kernel's loads and the next one's.
_GAP = 3
# Where a multicast has its group's size among its operands.
_GROUP_SIZE = -2

# An op and those around it, outermost first.
Path = tuple[Op, ...]


def prefetch(graph: Graph, job: Job) -> None:
    race_free = race_free_reads(graph, job.target.cores)
    for block in [*all_blocks(graph.main)]:
        ops = block.ops[:1]
        for before, op in itertools.pairwise(block.ops):
            if (
                isinstance(before, Barrier)
                and isinstance(op, Section)
                and _load_early(op, race_free.get(op, ()), job.target)
            ):
                ops[-1:] = Arrive(before.source), op
                # Cores that sit the section out must wait too.
                if op.cores < job.target.cores:
                    ops.append(Await())
            else:
                ops.append(op)
        block.ops = ops


def _load_early(section: Section, tensors: Collection[Tensor], target: Target) -> bool:
    """Move the section's first loads of `tensors` ahead of an `await`. Say whether any moved."""
    paths = [*_paths(section.body, ())]
    allocations = {op.buffer: op for op in section.body.ops if isinstance(op, Allocate)}
    writers: dict[Value, list[Path]] = defaultdict(list)
    fills: Counter[object] = Counter()
    for path in paths:
        if isinstance(op := path[-1], TileOp):
            fills.update(memref.memory for memref in op.destinations)
        for value in op.results():
            writers[value].append(path)

    early: list[tuple[Path, Allocate, set[Op]]] = []
    for path in paths:
        match path[-1]:
            case TileOp(plain="load" | "loadpad", args=(MemRef() as tile, MemRef() as origin, *_)):
                is_free = origin.memory in tensors and fills[tile.memory] == 1
                if is_free and tile.memory in allocations and (needed := _slice(path, writers)):
                    early.append((path, allocations[tile.memory], needed))
    if not early:
        return False
    share = int(_GAP * target.hbm.latency_cycles * target.hbm_rate // section.cores)
    rounds = divide_up(share, max(sum(allocation.pitch for _, allocation, _ in early), 1))
    # Where a multicast's group changes, its members' second loads need not be the same one.
    multicasts = (op for *_, op in paths if isinstance(op, TileOp) and op.plain != op.instruction)
    is_steady = all(isinstance(op.args[_GROUP_SIZE], int) for op in multicasts)
    ahead: list[Op] = []
    for path, allocation, needed in early:
        count = min(rounds, allocation.slots) if _rotates(path, allocation) and is_steady else 1
        ahead += _peel(section.body, path, needed, max(count, 1))
    rest = [op for op in section.body.ops if not isinstance(op, Allocate)]
    section.body.ops = [*allocations.values(), *ahead, Await(), *rest]
    return True


def _paths(block: Block, around: Path) -> Iterator[Path]:
    for op in block.ops:
        yield (path := (*around, op))
        for inner in op.regions():
            yield from _paths(inner, path)


def _slice(load: Path, writers: dict[Value, list[Path]]) -> set[Op] | None:
    """The ops that compute the load's addresses, or None if any does more than arithmetic."""
    needed: set[Op] = set()
    pending = [load]
    while pending:
        for op in pending.pop():
            if op in needed:
                continue
            needed.add(op)
            match op:
                case For() if op in load:
                    inputs = values_among([op.first, op.end])
                case If():
                    inputs = values_among([op.lhs, op.rhs])
                case _ if isinstance(op, Arithmetic | Rotate) or op is load[-1]:
                    inputs = op.operands()
                case _:
                    return None
            for value in (value for value in inputs if isinstance(value, Register)):
                if isinstance(value, Variable) and not _starts_within(value, writers):
                    return None
                pending += writers.get(value, ())
    return needed


def _starts_within(variable: Variable, writers: dict[Value, list[Path]]) -> bool:
    """Whether the section itself gives the variable its first value, as a copy of it needs."""
    return any(isinstance(path[0], Arithmetic) for path in writers.get(variable, [])[:1])


def _rotates(load: Path, allocation: Allocate) -> bool:
    """Whether the load fills another slot each time that it runs."""
    beside = load[-2].regions()[0].ops if len(load) > 1 else []
    rotations = [op for op in beside if isinstance(op, Rotate) and op.buffer is allocation.buffer]
    return [op.condition for op in rotations] == [1]


def _peel(body: Block, path: Path, needed: set[Op], count: int) -> list[Op]:
    """Give ops that run the load's first few instances, and have the body skip those."""
    load, holder = path[-1], path[-2].regions()[0] if len(path) > 1 else body
    loops = [op for op in path if isinstance(op, For)]
    owed, source = Variable(), load.source
    fresh: dict[Any, Register] = {}

    def cloned(block: Block) -> list[Op]:
        ops: list[Op] = []
        for op in (op for op in block.ops if op in needed):
            copy: Any = dataclasses.replace(op)  # type: ignore[type-var]
            for value in [op.counter] if isinstance(op, For) else op.results():
                if isinstance(value, Register):
                    fresh.setdefault(value, type(value)())
            if isinstance(op, For | If):
                copy.body = Block(cloned(op.body))
            if isinstance(op, For):
                # A load in a late stage sits out the first trip.
                trips = count + 1 if op is loops[-1] else 1
                ops.append(limit := Arithmetic("add", Register(), (op.first, trips), source))
                ops.append(end := Arithmetic("min", Register(), (limit.result, op.end), source))
                copy.counter, copy.end = fresh[op.counter], end.result
            if op is load and loops:
                counted = Block([copy, Arithmetic("add", owed, (owed, 1), source)])
                copy = If("lt", owed, count, counted, source)
            ops.append(copy)
        return ops

    early = Block([Arithmetic("mov", owed, (0,), source)] if loops else [])
    early.ops += cloned(body)
    replace_registers(early, fresh)
    guarded: list[Op] = []
    if loops:
        guarded = [
            Arithmetic("sub", owed, (owed, 1), source),
            If("lt", owed, 0, Block([load]), source),
        ]
    position = holder.ops.index(load)
    holder.ops[position : position + 1] = guarded
    return early.ops
