"""Convolutions: a product of an image's windows and the weights, summed over channels and taps.

A dilated image is never written out. Each group of phases is a kernel, which reads the image as it
is and writes its own part of the result.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.contraction import contract
from npu_compiler.backend.structure.padding import low_padding, read_windows
from npu_compiler.backend.structure.phases import PhaseGroup, phase_groups
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import ir, stablehlo


class _Operands(NamedTuple):
    image: View  # [batch group, batch, feature group, channel, *spatial]
    weights: View  # [group, feature, channel, *spatial]
    fill: int  # The bits of the image's padding.
    result_dims: Sequence[int]  # Where the result has its batch, features and spatial dimensions.


@lowers("convolution")
def convolution(lowering: Lowering, op: ir.Operation, image: View, weights: View) -> View:
    dtype, shape = lowering.type_of(op.result)
    if not image.size or not weights.size:
        return lowering.zeros(op.result)
    operands, lows = _operands(lowering, op, image, weights)
    sizes, ones = [shape[dim] for dim in operands.result_dims[2:]], [1] * len(lows)
    steps = (integers(op, key, ones) for key in ("window_strides", "rhs_dilation", "lhs_dilation"))
    by_dim = list(map(phase_groups, sizes, operands.weights.shape[3:], lows, *steps))
    if not all(by_dim):
        return lowering.zeros(op.result)

    reached = [sum(group.positions * group.phases for group in groups) for groups in by_dim]
    prior = None if reached == sizes else lowering.copy(lowering.zeros(op.result))
    parts = list(itertools.product(*by_dim))
    is_whole = prior is None and len(parts) == 1
    for groups in parts:
        result = Tensor(dtype, shape)
        kernel = _convolve(lowering, operands, groups, result)
        kernel.updates = {} if is_whole else {result: prior}
        lowering.append(kernel)
        prior = result
    return View.of(result)


def _operands(
    lowering: Lowering, op: ir.Operation, image: View, weights: View
) -> tuple[_Operands, list[int]]:
    """The operands in one order of dimensions, and the image's low padding."""
    dims = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    feature_groups = op.attributes["feature_group_count"].value
    batch_groups = op.attributes["batch_group_count"].value
    spatial = dims.input_spatial_dimensions
    unpadded = _before_padding(lowering, op, spatial)
    image, lows, fill = unpadded or (image, low_padding(op, len(spatial)), 0)
    image = image.transpose([dims.input_batch_dimension, dims.input_feature_dimension, *spatial])
    image = image.split(1, feature_groups).split(0, batch_groups)

    features = [dims.kernel_output_feature_dimension, dims.kernel_input_feature_dimension]
    weights = weights.transpose([*features, *dims.kernel_spatial_dimensions])
    weights = weights.split(0, feature_groups * batch_groups)
    reversal = integers(op, "window_reversal")
    weights = weights.reverse([3 + dim for dim, is_reversed in enumerate(reversal) if is_reversed])
    others = [dims.output_batch_dimension, dims.output_feature_dimension]
    return _Operands(image, weights, fill, [*others, *dims.output_spatial_dimensions]), lows


def _before_padding(
    lowering: Lowering, op: ir.Operation, spatial: Sequence[int]
) -> tuple[View, list[int], int] | None:
    """An image, its low padding and the fill, if the windows can be read with no padded copy."""
    pad = op.operands[0].owner
    if getattr(pad, "name", None) != "stablehlo.pad" or any(integers(pad, "interior_padding")):
        return None
    if "padding" in op.attributes or "lhs_dilation" in op.attributes:
        return None
    image, fill = (lowering.views[operand] for operand in pad.operands)
    lows, highs = integers(pad, "edge_padding_low"), integers(pad, "edge_padding_high")
    others = [axis for axis in range(len(lows)) if axis not in spatial]
    if not isinstance(fill.base, int) or any(lows[axis] or highs[axis] for axis in others):
        return None
    return (image, [lows[axis] for axis in spatial], fill.base) if image.size else None


def _convolve(
    builder: Builder, operands: _Operands, groups: Sequence[PhaseGroup], result: Tensor
) -> Kernel:
    """The kernel for one group of phases along each spatial dimension."""
    image, weights, fill, dims = operands
    # Each dimension of the result has two axes. The channel and the taps come after them.
    (batch, _), (group, feature), *spatial = pairs = [(2 * dim, 2 * dim + 1) for dim in dims]
    channel = 2 * len(dims)
    taps = range(channel + 1, channel + 1 + len(groups))
    part = View.of(result).transpose(dims).split(1, weights.shape[0]).split(0, image.shape[1])
    indices = [
        Affine.axis(group) if image.shape[0] > 1 else Affine(),
        Affine.axis(batch),
        Affine.axis(group) if image.shape[2] > 1 else Affine(),
        Affine.axis(channel),
    ]
    weight_axes = [group, feature, channel]
    for each, (position, phase), tap in zip(groups, spatial, taps):
        read, taken, written = each.image, each.weights, each.result
        indices.append(Affine(read.first, ((position, read.by_position), (tap, read.by_tap))))
        phases, positions = (each.phases, taken.by_phase), (each.positions, written.by_position)
        weights = weights.unfold(len(weight_axes), taken.first, phases, (each.taps, taken.by_tap))
        part = part.unfold(
            len(weight_axes) + 1, written.first, positions, (each.phases, written.by_phase)
        )
        weight_axes += [phase, tap]

    result_axes = [axis for pair in pairs for axis in pair]
    extents = [extent for _, extent in sorted(zip(result_axes, part.shape))]
    extents += [weights.shape[2], *(each.taps for each in groups)]
    left = read_windows(builder, image, indices, extents, fill)
    right = builder.read(weights, weight_axes)
    value, extents = contract(builder, left, right, result.dtype, extents, channel)
    return Kernel(extents, [builder.store(value, part, result_axes)])
