"""Start collectives early and finish them late, with independent kernels in between.

    %w = all_gather %v              %w = all_gather %v {steps = [0, 1]}
    %y = kernel %x, %w        →     %b = kernel %a
    %b = kernel %a                  all_gather %v, %w {steps = [1, 2]}
                                    %y = kernel %x, %w

`scheduler` does that within a block. In a loop, the kernels to put in between may be those of
another trip, so `pipelining` moves collectives to the trip before or after their own.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.cloning import substituted
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.graph import Graph, While
from npu_compiler.backend.dialect.op import Block, values_among
from npu_compiler.backend.dialect.values import Value
from npu_compiler.backend.overlap.pipelining import pipelined
from npu_compiler.backend.overlap.scheduler import schedule
from npu_compiler.job import Job
from npu_visa.target import Target


def overlap(graph: Graph, job: Job) -> None:
    _overlap(graph.main, job.target)


def _overlap(block: Block, target: Target) -> None:
    if _communicates(block):
        block.ops = schedule(block.ops, target).ops
    _overlap_inside(block, target)


def _overlap_inside(block: Block, target: Target, steady: While | None = None) -> None:
    """The loops and branches of a scheduled block. Its `steady` loop is pipelined already."""
    ops, block.ops, renamed = block.ops, [], dict[Value, Value]()
    for old in ops:
        is_renamed = renamed and not renamed.keys().isdisjoint(old.operands())
        op = substituted(old, renamed) if is_renamed else old
        if isinstance(op, While) and old is steady:
            _overlap_inside(op.body, target)
        elif isinstance(op, While) and _communicates(op.body) and (found := pipelined(op, target)):
            _overlap_inside(found.block, target, found.steady)
            block.ops += found.block.ops
            renamed |= zip(op.carried, values_among(found.block.yields), strict=True)
            continue
        else:
            for inner in op.regions():
                _overlap(inner, target)
        block.ops.append(op)
    block.yields = substituted(block.yields, renamed)


def _communicates(block: Block) -> bool:
    return any(isinstance(op, Collective) for op in block.ops)
