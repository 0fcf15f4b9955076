"""Make a program's replicas, or its partitions, the chips that it runs on.

%id = partition_id                              %id = npu.chip_id
%y = all_reduce %x, groups = []           →     %y = all_reduce %x, groups = [[0, 1]], npu.chips
send %y {maximal device=0}                      if (%id == 0) { send %y }
send %y to a chip;  %z = recv                   %z = collective_permute %y
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import defaultdict

import numpy as np

from npu_compiler.errors import CompileError, unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, value_of
from npu_compiler.frontend.blocks import ops_within, replace
from npu_compiler.frontend.device_counts import PARTITIONS, REPLICAS, count_of
from npu_compiler.frontend.expand_exchanges import expand_exchange, is_exchange
from npu_compiler.frontend.form_reduce_scatters import form_reduce_scatters
from npu_compiler.frontend.rules.collectives import CHIPS, COLLECTIVES
from npu_compiler.job import Job
from npu_compiler.mlir import dtype_of, ir, main_of, stablehlo
from npu_compiler.options import Options
from npu_visa.dtypes import U32
from npu_visa.errors import TargetError

_HAS_GLOBAL_IDS = ("stablehlo.all_reduce", "stablehlo.all_gather", "stablehlo.reduce_scatter")
_TRANSFERS = ("stablehlo.send", "stablehlo.recv")
_HOST_CHANNELS = (2, 3)  # The types of channel to the host, and from it.
_NOT_LOWERED = ("stablehlo.collective_reduce",)
_ONE_DEVICE = re.compile(r"maximal device=(\d+)")


def number_chips(module: ir.Module, job: Job) -> None:
    ops = ops_within(main_of(module))
    partitions = count_of(module, PARTITIONS)
    if exchanges := list(filter(is_exchange, ops)):
        for op in exchanges:
            expand_exchange(op, count_of(module, REPLICAS, job.options.replicas), partitions)
        ops = ops_within(main_of(module))
    replicas = _replicas_launched_together(module, ops, partitions, job.options)
    chips = max(replicas, partitions, 1)
    if min(replicas, partitions) > 1:
        raise CompileError(
            f"the program has {replicas} replicas of {partitions} partitions; it may have only one "
            "or the other"
        )
    job.target = dataclasses.replace(job.target, chips=chips)
    try:
        job.target.link.sides_for(chips)
    except TargetError as error:
        raise CompileError(f"the program cannot be placed: {error}") from None
    transfers = [op for op in ops if _is_between_chips(op)]
    if chips == 1 and not transfers:
        return

    own_id = "stablehlo.partition_id" if partitions > 1 else "stablehlo.replica_id"
    reductions = []
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            if op.name == own_id:
                replace(op, [_chip_id().value])
            elif op.name in COLLECTIVES:
                _number_groups(op, chips, partitions > 1)
                reductions += [op] if op.name == "stablehlo.all_reduce" else []
            elif op.name in _TRANSFERS and not _is_between_chips(op):
                _confine(op)
            elif op.name in _NOT_LOWERED:
                raise unsupported(op, "the NPU has no lowering for it across chips")
    _pair_transfers(transfers, chips)
    form_reduce_scatters(reductions, chips)


def _replicas_launched_together(
    module: ir.Module, ops: list[ir.Operation], partitions: int, options: Options
) -> int:
    """Independent ones are each a launch alone, unless the module itself states only those."""
    replicas, stated = (count_of(module, REPLICAS, given) for given in (options.replicas, None))
    if replicas == stated and partitions == 1:
        return replicas
    return replicas if any(_depends_on_replicas(op, partitions) for op in ops) else 1


def _depends_on_replicas(op: ir.Operation, partitions: int) -> bool:
    if op.name not in COLLECTIVES:
        return op.name in ("stablehlo.replica_id", *_NOT_LOWERED) or _is_between_chips(op)
    if partitions == 1 or not _channel_of(op):
        return True
    if op.name not in _HAS_GLOBAL_IDS or "use_global_device_ids" in op.attributes:
        return False
    return np.array(op.attributes["replica_groups"]).tolist() != [[0]]


def _channel_of(op: ir.Operation) -> int:
    handle = attribute(op, "channel_handle")
    return 0 if handle is None else max(stablehlo.ChannelHandle(handle).handle, 0)


def _chip_id() -> b.Tensor:
    return b.emit("npu.chip_id", [], (), U32)


def _number_groups(op: ir.Operation, chips: int, are_partitions: bool) -> None:
    """StableHLO's four ways to number a group come down to three, as one count is 1."""
    has_channel = _channel_of(op) > 0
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


def _is_between_chips(op: ir.Operation) -> bool:
    return (
        op.name in _TRANSFERS
        and not value_of(op, "is_host_transfer", False)
        and stablehlo.ChannelHandle(op.attributes["channel_handle"]).channel_type
        not in _HOST_CHANNELS
    )


def _pair_transfers(transfers: list[ir.Operation], chips: int) -> None:
    """All chips run one block, so a send and the next recv on its channel there are a permute."""
    waiting: dict[object, list[ir.Operation]] = defaultdict(list)
    strays = []
    for op in transfers:
        pairs = attribute(op, "source_target_pairs")
        if pairs is None:
            raise unsupported(op, "it is no host transfer, and has no source_target_pairs")
        is_send = op.name == "stablehlo.send"
        *payload, _ = op.operands if is_send else op.results
        sends = waiting[op.block, _channel_of(op), pairs, *(value.type for value in payload)]
        if is_send:
            sends.append(op)
        elif sends:
            _permute(sends.pop(0), op, chips)
        else:
            strays.append(op)
    for op in itertools.chain(*waiting.values(), strays):
        raise unsupported(
            op, "between chips, a send must be followed in its block by a recv that matches it"
        )


def _permute(send: ir.Operation, recv: ir.Operation, chips: int) -> None:
    *payload, token = send.operands
    attributes = {"source_target_pairs": send.attributes["source_target_pairs"], CHIPS: chips}
    with ir.InsertionPoint(send), send.location:
        received = [
            b.emit("collective_permute", [x], x.shape, **attributes).value
            for x in map(b.Tensor.of, payload)
        ]
    replace(send, [token])
    replace(recv, [*received, recv.operands[0]])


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
