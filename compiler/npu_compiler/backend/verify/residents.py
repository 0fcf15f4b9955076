"""Tensors and buffers that stay in SRAM from one op to the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from npu_compiler.backend.allocation.timeline import (
    Life,
    buffer_timeline,
    resident_timeline,
    rooms_of_kernels,
    rooms_of_sections,
)
from npu_compiler.backend.dialect.graph import Copy, Graph, Reside, VisaCall
from npu_compiler.backend.dialect.kernel import LOAD, Kernel
from npu_compiler.backend.dialect.op import all_ops
from npu_compiler.backend.dialect.partition import partition_of, split_of
from npu_compiler.backend.dialect.scheduled import Allocate, Section
from npu_compiler.backend.rounding import divide_up
from npu_compiler.backend.verify.scope import Scope
from npu_compiler.errors import require
from npu_visa.program import TILE_ALIGNMENT

T = TypeVar("T")


def check_reside(op: Reside, scope: Scope) -> None:
    tensor, target = op.tensor, scope.job.target
    require("keep_resident" in scope.done, op, "only keep_resident makes a tensor resident")
    require(tensor.in_sram, op, "its tensor's type must give a partition and an address")
    assert tensor.in_sram is not None
    (cores, period, block), address = tensor.in_sram
    require(cores <= target.cores, op, f"{target.name} has only {target.cores} cores")
    is_divided = block == period or (block < period and divide_up(period, block) == cores)
    require(is_divided, op, "its blocks must give each of its cores a part of a period")
    require(tensor.size and not tensor.size % period, op, "its period must divide its size")
    require(
        address % TILE_ALIGNMENT == 0, op, f"its address must be a multiple of {TILE_ALIGNMENT}"
    )
    size = target.sram.bytes
    require(tensor.addresses.stop <= size, op, f"it ends past the {size} bytes of a core's SRAM")


def check_copy(op: Copy, scope: Scope) -> None:
    ends = op.destination, op.origin
    partitions = {end.in_sram.partition for end in ends if end.in_sram}
    require(len(partitions) == 1, op, "one end must be resident, or both with one partition")
    require(len({(end.dtype.bits, end.size) for end in ends}) == 1, op, "its ends differ in size")
    is_shared = op.results() and partitions.pop().is_exclusive
    require(not (is_shared and op.origin.dtype.is_packed), op, "two cores would write one byte")


def check_resident_accesses(kernel: Kernel) -> None:
    nodes = [node for node in kernel.nodes() if node.tensor.in_sram]
    require(kernel.schedule or not nodes, kernel, "it needs a schedule to reach a resident tensor")
    for node in nodes:
        assert node.tensor.in_sram is not None
        partition = partition_of(node, kernel.extents, split_of(kernel))
        require(
            partition == node.tensor.in_sram.partition,
            node,
            "as its kernel is scheduled, a core would reach past its own part of the tensor",
        )
        is_stored = any(store.tensor is node.tensor for store in kernel.stores)
        require(node.op != LOAD or not is_stored, node, "it reads what its own kernel stores")


def check_rooms(graph: Graph, scope: Scope) -> None:
    """What lasts from op to op lies apart, and below the buffers of each op that it outlasts."""
    size = scope.job.target.sram.bytes
    declarations = {op.tensor: op for op in graph.main.ops if isinstance(op, Reside)}
    for op in all_ops(graph.main):
        for tensor in op.residents():
            require(tensor in declarations, op, "its resident tensors must come from npu.reside")
    if declarations:
        lives = resident_timeline(graph.main).lives
        _check_apart(
            {declarations[t]: life for t, life in lives.items()}, lambda op: op.tensor.addresses
        )
        for op, room in rooms_of_kernels(graph.main, size).items():
            if isinstance(op, Kernel) and op.schedule:
                needed = op.schedule.predicted.sram_bytes
                require(needed <= room, op, f"it needs {needed} bytes of SRAM, and has {room}")
    if any(isinstance(op, Allocate) for op in graph.main.ops):
        _check_apart(buffer_timeline(graph.main).lives, lambda op: op.addresses)
        for op, room in rooms_of_sections(graph.main, size).items():
            for own in op.allocations() if isinstance(op, Section) else ():
                is_above = own.address is None or own.address >= size - room
                require(is_above, own, f"buffers that outlast its section end at {size - room}")
            is_listing = isinstance(op, VisaCall)
            require(not is_listing or room == size, op, "no buffer can outlast a listing")


def _check_apart(lives: Mapping[T, Life], addresses_of: Callable[[T], range]) -> None:
    alive: list[T] = []
    for op in sorted(lives, key=lives.__getitem__):
        alive = [other for other in alive if lives[other].last >= lives[op].first]
        own = addresses_of(op)
        for other in map(addresses_of, alive):
            is_apart = own.stop <= other.start or other.stop <= own.start
            require(is_apart, op, f"it overlaps bytes {other.start} to {other.stop}, still in use")
        alive.append(op)
