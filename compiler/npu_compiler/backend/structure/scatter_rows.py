"""A scatter as rows and their keys, carried out by the plan that `scatter_plans` chose."""

from __future__ import annotations

from npu_compiler.backend.dialect.affine import row_major_strides
from npu_compiler.backend.dialect.bits import identity_of
from npu_compiler.backend.dialect.explain import name_for
from npu_compiler.backend.dialect.scatter_rows import ScatterRows, total_type
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.reduction import reduce_over
from npu_compiler.backend.structure.scatter_plans import ScatterPlan
from npu_compiler.backend.structure.scatter_space import RowLayout, ScatterSpace
from npu_compiler.backend.structure.split_reduction import split_reduction
from npu_compiler.backend.structure.views import View, index_type
from npu_visa.dtypes import I32, PRED


def scatter_rows(
    builder: Builder, space: ScatterSpace, plan: ScatterPlan, fold: str, prior: View, updates: View
) -> View:
    layout, dtype = plan.layout, prior.dtype
    if updates.dtype is not dtype:
        updates = builder.map("vconvert", dtype, updates)
    if fold == "vsub":
        fold, updates = "vadd", builder.map("vneg", dtype, updates)
    updates = updates.transpose(space.order).transpose([*layout.outer_axes, *layout.inner_axes])
    keys, wide = _keys(builder, space, plan), total_type(fold, dtype)

    if plan.method == "compared":
        totals = _compare_with_each_row(builder, layout, fold, keys, updates)
        return _combine(builder, layout, fold, prior, totals)

    name = name_for(builder.source, Tensor(dtype, prior.shape))
    inputs = [builder.materialize(keys), builder.materialize(updates)]
    fields = name, plan.method, fold, dtype, plan.share, plan.rows, plan.tiles
    op = ScatterRows(inputs, [], {}, builder.source, *fields)
    if plan.method != "resident" and plan.copies == 1:
        op.stride = layout.stride
        return View.of(_update(builder, op, prior))

    shape = op.parts, plan.rows, layout.width
    if plan.method == "resident":
        op.outputs.append(Tensor(wide, shape))
        builder.append(op)
    else:
        _update(builder, op, View.splat(identity_of(fold, wide), wide, shape))
    copies = View.of(op.outputs[0], (plan.copies, layout.rows, layout.width))
    return _combine(builder, layout, fold, prior, copies)


def _keys(builder: Builder, space: ScatterSpace, plan: ScatterPlan) -> View:
    """Each update's row within its part."""
    layout = plan.layout
    others = [1 if dim in layout.row_dims else n for dim, n in enumerate(space.shape)]
    period = plan.rows if plan.rows < layout.rows else 0
    place = layout.outer_axes, row_major_strides(others), index_type(layout.rows)
    keys = space.position(builder, *place, plan.rows, period)
    return keys if keys.dtype is plan.key else builder.map("vconvert", plan.key, keys)


def _update(builder: Builder, op: ScatterRows, prior: View) -> Tensor:
    op.inputs.append(builder.materialize(prior))
    op.outputs.append(Tensor(prior.dtype, prior.shape))
    op.aliases[0] = len(op.inputs) - 1
    if op.method == "merged":
        op.outputs.append(Tensor(I32, (min(op.tasks, builder.target.cores), op.rows + 1)))
    builder.append(op)
    return op.outputs[0]


def _compare_with_each_row(
    builder: Builder, layout: RowLayout, fold: str, keys: View, updates: View
) -> View:
    """A reduction for each row, over the updates whose key it is. They are chosen, not scaled."""
    batches, dtype = layout.batches, total_type(fold, updates.dtype)
    rows, count = layout.rows // batches, layout.updates // batches
    extents = [batches, rows, layout.width, count]
    shape = batches, count, layout.width
    update = builder.read(updates.reshape(shape) or builder.dense(updates, shape), [0, 3, 2])
    key = builder.read(builder.dense(keys, shape[:2]), [0, 3])
    is_own = builder.node("veq", PRED, key, builder.read(View.counting(keys.dtype, [rows]), [1]))
    identity = builder.splat(identity_of(fold, dtype), dtype)
    term = builder.node("vselect", dtype, is_own, builder.convert(update, dtype), identity)
    total = reduce_over(builder, fold, term, dtype, [3])
    total, extents = split_reduction(builder, total, extents, 3)
    return builder.dense(builder.compute(total, extents, 3), (1, layout.rows, layout.width))


def _combine(builder: Builder, layout: RowLayout, fold: str, prior: View, copies: View) -> View:
    """Fold copies of the totals into the prior, which has its rows' dimensions where they were."""
    shape, wide = prior.shape, copies.dtype
    dims = sorted(range(len(shape)), key=lambda dim: dim in layout.row_dims)
    strides = dict(zip(dims, row_major_strides([shape[dim] for dim in dims])))
    steps = (*(strides[dim] for dim in range(len(shape))), copies.strides[0])
    copies = copies._replace(shape=(*shape, copies.shape[0]), strides=steps)
    across = [len(shape)] if copies.shape[-1] > 1 else []
    total = reduce_over(builder, fold, builder.read(copies), wide, across)
    if fold == "vadd" and wide.is_float:
        # A reduction of no updates gives +0. That leaves a -0 as it is only if it is subtracted.
        fold, total = "vsub", builder.node("vsub", wide, builder.splat(0, wide), total)
    total = builder.node(fold, wide, builder.convert(builder.read(prior), wide), total)
    return builder.compute(builder.convert(total, prior.dtype), copies.shape, len(shape))
