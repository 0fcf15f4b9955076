"""Give each softmax and norm the one form that the later passes are written for.

    %s = radd %e                             %s = radd %e
    %r = vdiv 1, %s                  →       %p = vdiv %e, %s
    %p = vmul %e, %r

A rule sees a kernel's whole formula, through the kernels that feed it. What it builds reads their
results, so that nothing is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from npu_compiler.backend.canonicalize_forms.formulas import Formula, Formulas, value_of
from npu_compiler.backend.constants import constant_of
from npu_compiler.backend.dialect.canonical import canonicalize
from npu_compiler.backend.dialect.graph import Graph, all_kernels, remove_dead_ops
from npu_compiler.backend.dialect.kernel import Kernel, Node
from npu_compiler.backend.softmax import (
    is_normalizer,
    logarithm_in,
    summed_exponential,
    unconverted,
)
from npu_compiler.job import Job


def _plus_negation(value: Node, formula: Formula) -> Node | None:
    """x + -m  →  x - m"""
    for x, negation in (value.args, value.args[::-1]):
        if negation.op == "vneg" and formula.is_broadcast(negation):
            args = formula.read(x), formula.read(negation.args[0])
            return Node("vsub", value.dtype, args, value.source)
    return None


def _times_reciprocal(value: Node, formula: Formula) -> Node | None:
    """e * (1 / sum e)  →  e / sum e"""
    for power, factor in (value.args, value.args[::-1]):
        if factor.op == "vdiv" and constant_of(factor.args[0]) == 1:
            total = factor.args[1]
        elif factor.op == "vpow" and constant_of(factor.args[1]) == -1:
            total = factor.args[0]
        else:
            continue
        if is_normalizer(total, unconverted(power)):
            return Node(
                "vdiv", value.dtype, (formula.read(power), formula.read(total)), value.source
            )
    return None


def _exp_of_log_softmax(value: Node, formula: Formula) -> Node | None:
    """exp(y - log(sum(exp y)))  →  exp y / sum(exp y)"""
    if value.args[0].op != "vsub" or value.args[0].args[1].op != "vlog":
        return None
    shifted, logarithm = value.args[0].args
    power = summed_exponential(total := logarithm.args[0])
    if power is None or power.op != "vexp" or power.args[0] is not shifted:
        return None
    return Node("vdiv", value.dtype, (formula.read(power), formula.read(total)), value.source)


def _exp_less_log_sum_exp(value: Node, formula: Formula) -> Node | None:
    """exp(x - l)  →  exp(x - m) / exp(l - m),  where l = log(sum(exp(x - m))) + m

    The divisor is the sum, but for the rounding of l. That decides a row which is masked whole.
    """
    if value.args[0].op != "vsub" or not (parts := logarithm_in(value.args[0].args[1])):
        return None
    (x, log_sum_exp), (logarithm, shift) = value.args[0].args, parts
    power = summed_exponential(logarithm.args[0])
    if power is None or power.args[0].args[0] is not x:
        return None
    excess = value.args[0].with_args((formula.read(log_sum_exp), formula.read(shift)))
    return Node(
        "vdiv", value.dtype, (formula.read(power), value.with_args((excess,))), value.source
    )


def _all_minus_infinity(value: Node, formula: Formula) -> Node | None:
    """all(x == -inf)  →  max x == -inf,  and its negation. A softmax has that maximum anyway."""
    test, wants_equal = value.args[0], value.op == "rand"
    while test.op == "vxor" and constant_of(test.args[1]) == 1:
        test, wants_equal = test.args[0], not wants_equal
    if test.op != ("veq" if wants_equal else "vne"):
        return None
    for x, least in (test.args, test.args[::-1]):
        if constant_of(least) == -math.inf:
            maximum = Node("rmax", x.dtype, (formula.read(x),), value.source, folded=value.folded)
            op = "veq" if value.op == "rand" else "vne"
            return Node(op, value.dtype, (maximum, formula.read(least)), value.source)
    return None


def _is_nan(value: Node, formula: Formula) -> Node | None:
    """isnan(e / sum e)  →  isnan(sum e).  A softmax gives NaN for a whole row or not at all."""
    weights, again = value.args
    if weights is not again or (quotient := unconverted(weights)).op != "vdiv":
        return None
    power, total = quotient.args
    if summed_exponential(total) is not unconverted(power):
        return None
    return value.with_args((formula.read(total),) * 2)


def _over_square_root(value: Node, formula: Formula) -> Node | None:
    """x / sqrt v  →  x * rsqrt v,  where v is a statistic of a row. No finite v overflows it."""
    x, root = value.args
    if root.op != "vsqrt" or value.dtype.bits < 32 or not formula.is_broadcast(root):
        return None
    scale = Node("vrsqrt", root.dtype, (formula.read(root.args[0]),), root.source)
    return Node("vmul", value.dtype, (formula.read(x), scale), value.source)


class _Rule(NamedTuple):
    """Formulas take time to write out, so a rule names the ops that it cannot match without."""

    rewrite: Callable[[Node, Formula], Node | None]
    # The kernel's own op, that of a kernel which feeds it, and one that lies anywhere behind it.
    op: str
    fed_by: str
    behind: str
    depth: int


_RULES = (
    _Rule(_plus_negation, "vadd", "vneg", "rmax", depth=1),
    _Rule(_times_reciprocal, "vmul", "vdiv", "rmax", depth=12),
    _Rule(_times_reciprocal, "vmul", "vpow", "rmax", depth=12),
    _Rule(_exp_of_log_softmax, "vexp", "vsub", "vlog", depth=12),
    _Rule(_exp_less_log_sum_exp, "vexp", "vsub", "vlog", depth=16),
    _Rule(_all_minus_infinity, "rand", "veq", "veq", depth=2),
    _Rule(_all_minus_infinity, "rand", "vxor", "vne", depth=3),
    _Rule(_all_minus_infinity, "ror", "vne", "vne", depth=2),
    _Rule(_all_minus_infinity, "ror", "vxor", "veq", depth=3),
    _Rule(_is_nan, "vne", "vdiv", "rmax", depth=12),
    _Rule(_over_square_root, "vdiv", "vsqrt", "radd", depth=1),
)


def _rewrite(kernel: Kernel, formulas: Formulas) -> bool:
    for rewrite, op, fed_by, behind, depth in _RULES:
        if value_of(kernel).op != op or not formulas.holds(kernel, behind):
            continue
        if formulas.is_fed_by(kernel, fed_by):
            formula = formulas.of(kernel, depth)
            if value := rewrite(formula.value, formula):
                kernel.extents, kernel.stores = formula.extents, [formula.store.with_args((value,))]
                canonicalize(kernel)
                return True
    return False


def canonicalize_forms(graph: Graph, job: Job) -> None:
    if job.options.fuse:
        kernels = [*all_kernels(graph.main)]
        formulas = Formulas(kernels)
        rewritten = [_rewrite(kernel, formulas) for kernel in kernels]
        if any(rewritten):
            remove_dead_ops(graph.main)
