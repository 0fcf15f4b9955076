"""Leave out the filling of a stack on the host, where a loop overwrites all of it.

    %zeros = kernel : "host"                    %zeros = reserve : "host"
    while %stack = %zeros:              →       while %stack = %zeros:
        transfer %x into %stack[%i]                 transfer %x into %stack[%i]

A scan starts its results as zeros, which would cross the link to the host for nothing.
"""

from __future__ import annotations

import math
from itertools import islice

from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.graph import Graph, Reserve, Transfer, While, remove_dead_ops
from npu_compiler.backend.dialect.op import Op, all_blocks
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.trips import trips_of
from npu_compiler.job import Job

# The loop is followed trip by trip, and this bounds the time that takes.
_MAX_TRIPS = 2**14


def skip_fills(graph: Graph, job: Job) -> None:
    has_changed = False
    for block in [*all_blocks(graph.main)]:
        ops: list[Op] = []
        for op in block.ops:
            if isinstance(op, While):
                ops += (reserved := _reserve_stacks(op))
                has_changed |= bool(reserved)
            ops.append(op)
        block.ops = ops
    if has_changed:
        remove_dead_ops(graph.main)


def _reserve_stacks(loop: While) -> list[Op]:
    reserved: list[Op] = []
    for index, stack in enumerate(loop.carried):
        if isinstance(stack, Tensor) and stack.is_on_host and _overwrites(loop, index, stack):
            loop.initial[index] = blank = Tensor(stack.dtype, stack.shape, space=stack.space)
            reserved.append(Reserve(blank, loop.source))
    return reserved


def _overwrites(loop: While, index: int, stack: Tensor) -> bool:
    """Whether its trips write each part of the stack, and read none."""
    ops = [*loop.condition.ops, *loop.body.ops]
    users = [op for op in ops if stack in op.operands()]
    if len(users) != 1 or not isinstance(write := users[0], Transfer) or write.origin is stack:
        return False
    passed = [i for i, each in enumerate(loop.body.yields) if each in (stack, write.destination)]
    is_passed_on = passed == [index] and loop.body.yields[index] is write.destination
    if not is_passed_on or any(write.destination in op.operands() for op in ops):
        return False
    size, (flat, _, shifts) = math.prod(write.extents), write.written
    dense = zip(write.extents, row_major_strides(write.extents))
    is_dense = dict(flat.terms) == {axis: step for axis, (n, step) in enumerate(dense) if n > 1}
    if not is_dense or write.condition != 1 or stack.size > size * _MAX_TRIPS:
        return False
    starts = set()
    for known in islice(trips_of(loop), stack.size // size):
        if all(register in known for register, _ in shifts):
            starts.add(flat.offset + sum(known[register] * step for register, step in shifts))
    return starts == set(range(0, stack.size, size))
