"""Scatter: indexed stores, after an indexed load if the updates combine with what is there.

Such a kernel has one core, and updates that may repeat an index cannot share a round trip to HBM.
So where the combiner can be regrouped and it is faster, `scatter_rows` takes the op instead.
"""

from __future__ import annotations

from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.dialect.kernel import LOAD, STORE, Kernel, Node, post_order
from npu_compiler.backend.dialect.scatter_rows import OVERWRITE, REGROUPABLE
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.elementwise import lift_region
from npu_compiler.backend.structure.gather import offset_type
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.scatter_plans import choose_plan
from npu_compiler.backend.structure.scatter_rows import scatter_rows
from npu_compiler.backend.structure.scatter_space import ScatterSpace
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir


@lowers("scatter")
def scatter(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if not updates[0].size:
        return list(inputs)
    outputs = [Tensor(*lowering.type_of(value)) for value in op.results]
    priors = [
        x if x.dtype is t.dtype else lowering.map("vconvert", t.dtype, x)
        for x, t in zip(inputs, outputs)
    ]
    space = ScatterSpace(op, outputs[0].shape, indices, updates[0].shape)
    olds, news = ([lowering.splat(0, t.dtype) for t in outputs] for _ in range(2))
    values = lift_region(lowering, op.regions[0].blocks[0], olds + news)

    folds = [*map(_fold_of, values, olds, news)]
    # Within a Pallas kernel, the result is in SRAM already.
    if all(folds) and isinstance(lowering.graph, Graph):
        plans = [choose_plan(lowering.target, space, f, t.dtype) for f, t in zip(folds, outputs)]
        if len(chosen := [plan for plan in plans if plan]) == count:
            parts = zip(chosen, folds, priors, updates)
            return [scatter_rows(lowering, space, *part) for part in parts]

    whole, index_axes = View.of(outputs[0]), range(space.index_rank)
    dtype = offset_type(max(outputs, key=lambda t: t.bytes))
    offset = lowering.read(space.position(lowering, index_axes, whole.strides, dtype, -1))
    inside = lowering.node("vmax", dtype, offset, lowering.splat(0, dtype))
    strides = [0 if a in index_axes else s for a, s in enumerate(space.steps(whole.strides))]
    access = whole._replace(shape=space.extents, strides=tuple(strides)).access()
    for tensor, old, new, update in zip(outputs, olds, news, updates):
        old.become(Node(LOAD, tensor.dtype, (inside,), lowering.source, tensor, access))
        new.become(lowering.convert(lowering.read(update.transpose(space.order)), tensor.dtype))
    stores = [
        Node(STORE, tensor.dtype, (value, offset), lowering.source, tensor, access)
        for tensor, value in zip(outputs, values)
    ]
    is_serial = not space.is_unique and not set(olds).isdisjoint(post_order(values))
    serial = frozenset(axis for axis in index_axes if is_serial and space.extents[axis] > 1)
    updated: dict[Tensor, Tensor | None] = dict(zip(outputs, map(lowering.materialize, priors)))
    lowering.append(Kernel(list(space.extents), stores, updated, serial))
    return [View.of(tensor) for tensor in outputs]


def _fold_of(value: Node, old: Node, new: Node) -> str:
    """The one instruction that gives the value, if updates can be regrouped under it."""
    if value is new:
        return OVERWRITE
    commutes = value.op in REGROUPABLE and set(value.args) == {old, new}
    return value.op if commutes or (value.op, value.args) == ("vsub", (old, new)) else ""
