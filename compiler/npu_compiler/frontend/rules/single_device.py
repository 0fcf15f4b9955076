"""Shardings, placements and collectives, none of which has anything to do on one chip."""

from __future__ import annotations

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, implements
from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import U32


@decomposes(
    """sdy.sharding_constraint sdy.reshard sdy.propagation_barrier sdy.data_flow_edge sdy.all_gather
    sdy.all_reduce sdy.all_slice sdy.all_to_all sdy.collective_permute sdy.reduce_scatter
    sdy.sharded_to_unreduced sdy.replicated_to_unreduced mhlo.copy"""
)
@implements(
    """Sharding SPMDFullToShardShape SPMDShardToFullShape xla.sdy.FuncResultSharding
    LayoutConstraint annotate_device_placement MoveToHost MoveToDevice"""
)
def annotation(op: ir.Operation, *operands: Tensor) -> tuple[Tensor, ...]:
    return operands


@decomposes("sdy.sharding_group")
def annotation_with_no_result(op: ir.Operation, x: Tensor) -> list[Tensor]:
    return []


@decomposes("replica_id partition_id")
def device_number(op: ir.Operation) -> Tensor:
    return b.scalar(0, U32)


@decomposes(
    """all_reduce all_gather all_to_all reduce_scatter collective_broadcast collective_reduce
    cross-replica-sum"""
)
def collective(op: ir.Operation, *operands: Tensor) -> list[Tensor]:
    groups = attribute(op, "replica_groups")
    if isinstance(groups, ir.DenseIntElementsAttr) and any(device > 0 for device in groups):
        raise unsupported(op, "it spans several devices")
    # A reduction may give a wider type than it takes.
    return [x.astype(dtype_of(r.type)) for x, r in zip(operands, op.results, strict=False)]


@decomposes("collective_permute")
def collective_permute(op: ir.Operation, x: Tensor) -> Tensor:
    devices = list(op.attributes["source_target_pairs"])
    if any(devices):
        raise unsupported(op, "it spans several devices")
    return x if devices else b.full(x.shape, 0, x.dtype)
