"""Collectives across chips, as the few that the backend lowers: on one real tensor, by one fold.

The `number_chips` pass has made their groups lists of chips. In the forms below, `groups` is those
lists end to end, and the tensor that is scattered or gathered has a first axis for the members.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npu_compiler.errors import unsupported
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import value_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.regions import ScalarFunction
from npu_compiler.frontend.rules.table import decomposes
from npu_compiler.mlir import dtype_of, ir
from npu_visa.dtypes import BF16, I8

# `number_chips` gives it to the collectives that span chips, and it holds how many the program has.
CHIPS = "npu.chips"


class _Groups:
    def __init__(self, op: ir.Operation) -> None:
        table = np.array(op.attributes["replica_groups"])
        self.members = [[chip for chip in row if chip >= 0] for row in table.tolist()]
        self.size = len(self.members[0])
        self._op = op

    def emit(self, name: str, x: Tensor, shape: b.Shape, **attributes: object) -> Tensor:
        chips = [chip for group in self.members for chip in group]
        if any(len(group) != self.size for group in self.members):
            raise unsupported(self._op, "its groups are not all of one size")
        if len(chips) != value_of(self._op, CHIPS) or sorted(chips) != [*range(len(chips))]:
            raise unsupported(self._op, "its groups must hold every chip once")
        if self.size == 1:
            return x.reshape(*shape)
        return _on_parts(
            x, lambda x: b.emit(name, [x], shape, groups=chips, group_size=self.size, **attributes)
        )

    def gather(self, x: Tensor, axis: int = 0) -> Tensor:
        return self.emit("npu.all_gather", x, (self.size, *x.shape), axis=axis)

    def exchange(self, x: Tensor) -> Tensor:
        return self.emit("npu.all_to_all", x, x.shape)

    def split(self, x: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], self.size, x.shape[axis] // self.size, *x.shape[axis + 1 :])
        return x.reshape(*shape).move_axis(axis, 0)


def _on_parts(x: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    if x.dtype.is_packed:  # Links carry whole bytes.
        return apply(x.astype(BF16 if x.dtype.is_float else I8)).astype(x.dtype)
    return b.make_complex(apply(x.real), apply(x.imag)) if x.is_complex else apply(x)


def _join(x: Tensor, axis: int, result: ir.Value) -> Tensor:
    return x.move_axis(0, axis).reshape(*result.type.shape)


def _fold_of(op: ir.Operation, x: Tensor) -> ir.Attribute | None:
    fold = ScalarFunction.of(op).fold()
    return ir.StringAttr.get(fold) if fold == "add" or (fold and not x.is_complex) else None


def _fold_members(op: ir.Operation, x: Tensor) -> Tensor:
    """Any other region is applied to the members' parts in turn, once they are all here."""
    step = ScalarFunction.of(op)
    (total,) = b.repeat(
        x.shape[0] - 1,
        lambda i, total: step(total, b.pick(x, 0, i + 1).reshape(*total.shape)),
        [x[0]],
    )
    return total


def _all_reduce(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    groups = _Groups(op)
    if (fold := _fold_of(op, x)) is None:
        return _fold_members(op, groups.gather(x))
    return groups.emit("npu.all_reduce", x, x.shape, fold=fold)


def _cross_replica_sum(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    return _Groups(op).emit("npu.all_reduce", x, x.shape, fold=ir.StringAttr.get("add"))


def _reduce_scatter(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    groups, axis = _Groups(op), value_of(op, "scatter_dimension")
    blocks = groups.split(x, axis)
    if (fold := _fold_of(op, x)) is None:
        return _fold_members(op, groups.exchange(blocks))
    return groups.emit("npu.reduce_scatter", blocks, blocks.shape[1:], fold=fold, axis=axis)


def _all_gather(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    axis = value_of(op, "all_gather_dim")
    return _join(_Groups(op).gather(x, axis), axis, result)


def _all_to_all(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    groups = _Groups(op)
    received = groups.exchange(groups.split(x, value_of(op, "split_dimension")))
    return _join(received, value_of(op, "concat_dimension"), result)


def _send(op: ir.Operation, x: Tensor, pairs: list[list[int]]) -> Tensor:
    if not pairs:
        return b.full(x.shape, 0, x.dtype)
    origins, destinations = zip(*pairs)
    if max(origins + destinations) >= (chips := value_of(op, CHIPS)):
        raise unsupported(op, f"it names a chip beyond the program's {chips}")
    return _on_parts(
        x, lambda x: b.emit("npu.permute", [x], x.shape, origins=origins, destinations=destinations)
    )


def _permute(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    return _send(op, x, np.array(op.attributes["source_target_pairs"]).tolist())


def _broadcast(op: ir.Operation, x: Tensor, result: ir.Value) -> Tensor:
    return _send(op, x, [[group[0], chip] for group in _Groups(op).members for chip in group])


COLLECTIVES = {
    "stablehlo.all_reduce": _all_reduce,
    "stablehlo.cross-replica-sum": _cross_replica_sum,
    "stablehlo.reduce_scatter": _reduce_scatter,
    "stablehlo.all_gather": _all_gather,
    "stablehlo.all_to_all": _all_to_all,
    "stablehlo.collective_permute": _permute,
    "stablehlo.collective_broadcast": _broadcast,
}


@decomposes(
    """all_reduce all_gather all_to_all reduce_scatter collective_broadcast collective_reduce
    cross-replica-sum collective_permute"""
)
def collective(op: ir.Operation, *operands: Tensor) -> list[Tensor]:
    # A reduction may give a wider type than it takes.
    inputs = [x.astype(dtype_of(r.type)) for x, r in zip(operands, op.results, strict=False)]
    if CHIPS in op.attributes:
        return [COLLECTIVES[op.name](op, x, result) for x, result in zip(inputs, op.results)]
    is_permute = op.name == "stablehlo.collective_permute"
    devices = op.attributes["source_target_pairs" if is_permute else "replica_groups"]
    if isinstance(devices, ir.DenseIntElementsAttr) and any(device > 0 for device in devices):
        raise unsupported(op, "it spans several devices, and the program has one")
    if is_permute and not len(devices):
        return [b.full(x.shape, 0, x.dtype) for x in inputs]
    return inputs
