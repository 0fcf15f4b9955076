"""Make a program's replicas, or its partitions, the chips that it runs on.

%id = partition_id                              %id = npu.chip_id
%y = all_reduce %x, groups = []           →     %y = all_reduce %x, groups = [[0, 1]], npu.chips
send %y {maximal device=0}                      if (%id == 0) { send %y }
"""

from __future__ import annotations

import dataclasses
import re

import numpy as np

from npu_compiler.errors import CompileError, unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.form_reduce_scatters import form_reduce_scatters
from npu_compiler.frontend.rules.collectives import CHIPS, COLLECTIVES
from npu_compiler.job import Job
from npu_compiler.mlir import dtype_of, ir, main_of, stablehlo
from npu_visa.dtypes import U32

_HAS_GLOBAL_IDS = ("stablehlo.all_reduce", "stablehlo.all_gather", "stablehlo.reduce_scatter")
_ONE_DEVICE = re.compile(r"maximal device=(\d+)")


def number_chips(module: ir.Module, job: Job) -> None:
    replicas, partitions = (
        value_of(module.operation, f"mhlo.num_{what}", 1) for what in ("replicas", "partitions")
    )
    chips = max(replicas, partitions, 1)
    if min(replicas, partitions) > 1:
        raise CompileError(
            f"the program has {replicas} replicas of {partitions} partitions; it may have only one "
            "or the other"
        )
    job.target = dataclasses.replace(job.target, chips=chips)
    if chips == 1:
        return

    own_id = "stablehlo.partition_id" if partitions > 1 else "stablehlo.replica_id"
    reductions = []
    for op in ops_within(main_of(module)):
        with ir.InsertionPoint(op), op.location:
            if op.name == own_id:
                replace(op, [_chip_id().value])
            elif op.name in COLLECTIVES:
                _number_groups(op, chips, partitions > 1)
                reductions += [op] if op.name == "stablehlo.all_reduce" else []
            elif op.name in ("stablehlo.send", "stablehlo.recv"):
                _confine(op)
    form_reduce_scatters(reductions, chips)


def _chip_id() -> b.Tensor:
    return b.emit("npu.chip_id", [], (), U32)


def _number_groups(op: ir.Operation, chips: int, are_partitions: bool) -> None:
    """StableHLO's four ways to number a group come down to three, as one count is 1."""
    handle = attribute(op, "channel_handle")
    has_channel = handle is not None and stablehlo.ChannelHandle(handle).handle > 0
    name = "source_target_pairs" if op.name.endswith("permute") else "replica_groups"
    if not isinstance(op.attributes[name], ir.DenseIntElementsAttr):
        raise unsupported(op, "its groups must be lists of devices")
    groups = np.array(op.attributes[name])
    if has_channel and op.name in _HAS_GLOBAL_IDS:
        # Without global numbers, a group of replicas takes in all of their partitions.
        if are_partitions and "use_global_device_ids" not in op.attributes:
            groups = groups[:0]
    elif has_channel != are_partitions:
        return
    if not groups.size and name == "replica_groups":
        groups = np.arange(chips)[None]
    op.attributes[name] = ir.DenseElementsAttr.get(groups.astype(np.int64))
    op.attributes[CHIPS] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), chips)


def _confine(transfer: ir.Operation) -> None:
    """Run a host transfer only on the chip that it is placed on. The others receive zeros."""
    placed = _ONE_DEVICE.search(value_of(transfer, "mhlo.sharding", ""))
    if not placed:
        return
    types = [result.type for result in transfer.results]
    branch = b.create("if", [_chip_id().eq(int(placed[1]))], types, 2)
    for old, new in zip(transfer.results, branch.results, strict=True):
        old.replace_all_uses_with(new)
    here, elsewhere = (region.blocks.append() for region in branch.regions)
    here.append(transfer)
    with ir.InsertionPoint(here):
        b.create("return", map(b.Tensor.of, transfer.results), [])
    with ir.InsertionPoint(elsewhere):
        zeros = [b.full(each.shape, 0, dtype_of(each)) for each in types[:-1]]
        b.create("return", [*zeros, b.Tensor.of(list(transfer.operands)[-1])], [])
