"""Write the two all-to-alls that StableHLO lacks with the collectives that it has.

    %c, %d = mhlo.all_to_all %a, %b    →    %c, %d = unstack (all_to_all (stack %a, %b))
    %z = ragged_all_to_all %x, %y      →    %z = select (is_sent, gather (all_gather %x), %y)

Links move blocks of a fixed size, so a ragged exchange carries rows that nobody asked for.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, call_target_of, config_of
from npu_compiler.frontend.blocks import replace
from npu_compiler.frontend.builder import Tensor
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import I32, Kind

_TUPLE, _RAGGED = "mhlo.all_to_all", "ragged_all_to_all"


def is_exchange(op: ir.Operation) -> bool:
    is_tuple = op.name == _TUPLE and "split_dimension" not in op.attributes
    return is_tuple or call_target_of(op) == _RAGGED


def expand_exchange(op: ir.Operation, replicas: int, partitions: int) -> None:
    operands = [Tensor.of(x) for x in op.operands]
    with ir.InsertionPoint(op), op.location:
        if op.name == _TUPLE:
            handle = re.search(r"handle = (\d+)", str(attribute(op, "channel_handle", "")))
            channel, settings = int(handle[1]) if handle else 0, b.attributes_of(op)
        else:
            settings = config_of(op)
            channel = getattr(settings.get("channel_id"), "value", 0)
        group = _Group(op, settings, channel, partitions if channel else replicas)
        results = (_tuple if op.name == _TUPLE else _ragged)(op, group, operands)
    replace(op, [x.value for x in results])


class _Group:
    """Both collectives give a tensor whose first axis is the member that each part came from."""

    def __init__(
        self, op: ir.Operation, settings: Mapping[str, ir.Attribute], channel: int, everyone: int
    ) -> None:
        groups = settings.get("replica_groups")
        if not isinstance(groups, ir.DenseIntElementsAttr) or groups.type.rank != 2:
            raise unsupported(op, "its groups must be lists of devices")
        self.size = np.array(groups).shape[1] if len(groups) else everyone
        self._attributes = {"replica_groups": groups}
        if channel:
            self._attributes["channel_handle"] = stablehlo.ChannelHandle.get(channel, 1)

    def exchange(self, x: Tensor) -> Tensor:
        axes = {"split_dimension": 0, "concat_dimension": 0, "split_count": self.size}
        return b.emit("all_to_all", [x], x.shape, **axes, **self._attributes)

    def gather(self, x: Tensor) -> Tensor:
        if self.size == 1:
            return x[None]
        attributes = dict(self._attributes)
        if "channel_handle" in attributes:
            attributes["use_global_device_ids"] = ir.UnitAttr.get()
        shape = (self.size, *x.shape)
        return b.emit("all_gather", [x[None]], shape, all_gather_dim=0, **attributes)


def _tuple(op: ir.Operation, group: _Group, parts: list[Tensor]) -> list[Tensor]:
    if len(parts) != group.size or len({x.value.type for x in parts}) > 1:
        raise unsupported(op, f"it takes an operand of one type for each of {group.size} members")
    received = group.exchange(b.concatenate([x[None] for x in parts], 0))
    return [received[member] for member in range(group.size)]


def _ragged(op: ir.Operation, group: _Group, operands: list[Tensor]) -> list[Tensor]:
    """Each peer is sent as many rows as the operand has, or as the output has if that is fewer."""
    _check_ragged(op, group, operands)
    x, output = operands[:2]
    if not x.size or not output.size:
        return [output]
    rows, trailing, peers = output.shape[0], x.shape[1:], group.size
    # The sizes that are received say nothing that those sent do not.
    tables = [each.astype(I32).reshape(peers, 1, each.size // peers) for each in operands[2:5]]
    slices = b.concatenate(tables, 1)
    sources = _source_rows(group.exchange(slices), rows)
    is_sent = sources >= 0
    if x.shape[0] <= rows:
        blocks = group.gather(x)
    else:
        wanted = b.maximum(_source_rows(slices, rows), 0).reshape(peers * rows)
        blocks = group.exchange(b.take(x, wanted, 0).reshape(peers, rows, *trailing))
        sources = b.iota(sources.shape, 1)
    block = blocks.shape[1]
    places = b.where(is_sent, sources + b.iota(sources.shape, 0) * block, -1)
    place = b.reduce("maximum", places, [0])
    received = b.take(blocks.reshape(peers * block, *trailing), b.maximum(place, 0), 0)
    return [b.where((place >= 0).broadcast(output.shape, [0]), received, output)]


def _source_rows(slices: Tensor, rows: int) -> Tensor:
    """For each peer and each row of the output, the operand's row that goes there, or -1."""
    source, size, destination = (slices[:, table, :, None] for table in range(3))
    within = b.iota((*size.shape[:2], rows), 2) - destination
    return b.reduce("maximum", b.where((within >= 0) & (within < size), source + within, -1), [1])


def _check_ragged(op: ir.Operation, group: _Group, operands: list[Tensor]) -> None:
    if len(operands) != 6 or list(op.results.types) != [operands[1].value.type]:
        raise unsupported(
            op, "it takes an operand, an output and four tables, and gives the output"
        )
    x, output, *tables = operands
    if not (x.rank and output.rank) or (x.shape[1:], x.dtype) != (output.shape[1:], output.dtype):
        raise unsupported(op, "its operand and its output must have rows of one type")
    count = tables[0].size
    are_integers = all(each.dtype.kind in (Kind.SIGNED, Kind.UNSIGNED) for each in tables)
    if (
        not (count and are_integers)
        or count % group.size
        or {t.shape for t in tables} != {(count,)}
    ):
        raise unsupported(
            op, f"its tables must be integer vectors of one length, a multiple of {group.size}"
        )
