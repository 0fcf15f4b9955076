"""Shardings, which leave nothing to do once a program is that of one chip, and placements.

`list_ignored` has noted the placements and layouts that are not honoured.
"""

from __future__ import annotations

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.memory_kinds import SPACES, placement_of
from npu_compiler.frontend.rules.table import decomposes, implements
from npu_compiler.mlir import MEMORY, ir
from npu_visa.dtypes import U32
from npu_visa.program import Space


@decomposes(
    """sdy.sharding_constraint sdy.reshard sdy.propagation_barrier sdy.data_flow_edge sdy.all_gather
    sdy.all_reduce sdy.all_slice sdy.all_to_all sdy.collective_permute sdy.reduce_scatter
    sdy.sharded_to_unreduced sdy.replicated_to_unreduced mhlo.copy"""
)
@implements(
    """Sharding SPMDFullToShardShape SPMDShardToFullShape xla.sdy.FuncResultSharding
    LayoutConstraint"""
)
def annotation(op: ir.Operation, *operands: Tensor) -> tuple[Tensor, ...]:
    return operands


@implements("annotate_device_placement MoveToHost MoveToDevice")
def placement(op: ir.Operation, x: Tensor) -> Tensor:
    space = SPACES.get(placement_of(op) or "")
    if space not in (Space.HOST, Space.HBM):
        return x
    memory = {MEMORY: ir.StringAttr.get(space.value)}
    return Tensor.of(b.create("optimization_barrier", [x], [x.value.type], **memory).result)


@decomposes("sdy.sharding_group")
def annotation_with_no_result(op: ir.Operation, x: Tensor) -> list[Tensor]:
    return []


@decomposes("replica_id partition_id")
def device_number(op: ir.Operation) -> Tensor:
    """`number_chips` has replaced the one that differs among chips."""
    return b.scalar(0, U32)
