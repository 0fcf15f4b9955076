"""Ops that take or give a shape as a value. The types say what that value must be."""

from __future__ import annotations

from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import integers_of, value_of
from npu_compiler.frontend.builder import Tensor
from npu_compiler.frontend.rules.table import decomposes, implements, results_like, shape_of
from npu_compiler.mlir import KEEP, dtype_of, ir


@decomposes("broadcast")
def broadcast(op: ir.Operation, x: Tensor) -> Tensor:
    return x.broadcast(shape_of(op))


@decomposes("dynamic_broadcast_in_dim")
def dynamic_broadcast_in_dim(op: ir.Operation, x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(shape_of(op), integers_of(op, "broadcast_dimensions"))


@decomposes("dynamic_reshape")
def dynamic_reshape(op: ir.Operation, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape(*shape_of(op))


@decomposes("dynamic_iota")
def dynamic_iota(op: ir.Operation, shape: Tensor) -> Tensor:
    return b.iota(shape_of(op), value_of(op, "iota_dimension"), dtype_of(op.result.type))


@decomposes("get_dimension_size")
def get_dimension_size(op: ir.Operation, x: Tensor) -> Tensor:
    return b.scalar(x.shape[value_of(op, "dimension")])


@implements("AllocateBuffer CreateBuffer")
def uninitialised(op: ir.Operation) -> list[Tensor]:
    """Zeros, so that a binary stays deterministic."""
    return [b.full(result.shape, 0, dtype_of(result)) for result in results_like(op)]


@implements("dce_sink")
def keep(op: ir.Operation, x: Tensor) -> list[Tensor]:
    b.create("optimization_barrier", [x], [x.value.type], **{KEEP: True})
    return []
