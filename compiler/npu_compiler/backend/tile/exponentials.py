"""The one algebraic rewrite: a softmax along an axis that is split needs a single pass.

    sum of (exp(x - max x) / total) * v

has three reductions, and each waits for the last. The division can follow the sum instead. And
the maximum so far can stand in for the maximum, as `running_sums` has it do in the sums found here.
"""

from __future__ import annotations

from typing import NamedTuple

from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import PRODUCTS, Kernel, Node, free_axes, post_order
from npu_visa.dtypes import BF16, F32, F64


class Exponential(NamedTuple):
    """exp(x - maximum), as one argument of a sum."""

    argument: int
    power: Node
    maximum: Node


def _unconverted(node: Node) -> Node:
    while node.op == "vconvert" and node.dtype.is_float and node.args[0].dtype.is_float:
        node = node.args[0]
    return node


def _keeps_range(converted: Node, original: Node) -> bool:
    wide_enough = (F64,) if original.dtype is F64 else (BF16, F32, F64)
    return converted is original or (
        converted.dtype in wide_enough and _keeps_range(converted.args[0], original)
    )


def with_operand(user: Node, argument: int, new: Node) -> Node:
    """A copy of `user` in which `new` goes through that argument's conversions."""
    old = user.args[argument]
    if old is not _unconverted(old):
        new = with_operand(old, 0, new)
    return user.with_args((*user.args[:argument], new, *user.args[argument + 1 :]))


def _is_shifted_by_maximum(power: Node, axes: Axes) -> bool:
    if power.op != "vexp" or power.args[0].op != "vsub":
        return False
    x, maximum = power.args[0].args
    return maximum.op == "rmax" and maximum.args[0] is x and maximum.folded == axes


def exponential_in(total: Node) -> Exponential | None:
    if total.op in ("radd", *PRODUCTS) and total.dtype in (F32, F64):
        for argument, power in enumerate(map(_unconverted, total.args)):
            if _is_shifted_by_maximum(power, total.folded):
                return Exponential(argument, power, power.args[0].args[1])
    return None


def postpone_divisions(kernel: Kernel, split: Axes) -> Kernel:
    """Divide a product's result, where its operand was divided by a sum over the same axes."""
    if not split or not any(node.op == "vdiv" for node in kernel.nodes()):
        return kernel
    kernel = kernel.copy()
    nodes = kernel.nodes()
    free = free_axes(nodes)
    for node in nodes:
        if node.op not in PRODUCTS or split.isdisjoint(node.folded):
            continue
        for argument, quotient in enumerate(map(_unconverted, node.args)):
            if quotient.op != "vdiv" or not quotient.dtype.is_float:
                continue
            dividend, divisor = quotient.args
            # Undivided values could overflow a narrower type, unless they are at most 1.
            has_range = _keeps_range(node.args[argument], quotient)
            if (
                (has_range or _is_shifted_by_maximum(dividend, node.folded))
                and free[divisor] <= free[dividend] - node.folded
                and any(other.folded == node.folded for other in post_order([divisor]))
            ):
                if divisor.dtype is not node.dtype:
                    divisor = Node("vconvert", node.dtype, (divisor,), quotient.source)
                product = with_operand(node, argument, dividend)
                node.become(Node("vdiv", node.dtype, (product, divisor), quotient.source))
                free |= free_axes(post_order([node]))
                break
    return kernel
