"""The parts of a softmax, as they appear in a kernel's expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from npu_compiler.backend.constants import constant_of, evaluate
from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.kernel import Node

# A way down an expression: each node on it, and which of its arguments comes next.
Path = list[tuple[Node, int]]
# A mask's fill is at least this far below 0, where f16 ends and no score is taken to lie. Real
# scores do reach the -10,000 that some models use, and then show through it.
MIN_FILL = 65504.0


class Exponential(NamedTuple):
    """exp(c * (x - shift)), for a positive constant c. The shift stands for the maximum of x."""

    # From the power down to the difference.
    path: Path
    difference: Node
    # From the shift down to the maximum, or to a guard that replaces one which is not finite.
    shift: Path
    maximum: Node


def is_wide_float(node: Node) -> bool:
    """Rounding to 8 bits or fewer is part of what a program means, so nothing moves past it."""
    return node.dtype.is_float and node.dtype.bits > 8


def descend(node: Node, *steps: Callable[[Node], int | None]) -> tuple[Path, Node]:
    """Follow the argument that any of `steps` names, for as long as one does."""
    path: Path = []
    while True:
        argument = next((found for step in steps if (found := step(node)) is not None), None)
        if argument is None:
            return path, node
        path.append((node, argument))
        node = node.args[argument]


def converted_argument(node: Node) -> int | None:
    """A step for `descend`, through a conversion between wide floats."""
    is_cast = node.op == "vconvert" and is_wide_float(node) and is_wide_float(node.args[0])
    return 0 if is_cast else None


def scaled_argument(node: Node) -> int | None:
    """A step for `descend`, through a product or a quotient with a positive constant."""
    if is_wide_float(node):
        for argument in {"vmul": (0, 1), "vdiv": (0,)}.get(node.op, ()):
            if 0 < (constant_of(node.args[1 - argument]) or 0) < math.inf:
                return argument
    return None


def _clamped_argument(node: Node) -> int | None:
    """A step for `descend`, through a maximum with a constant as low as a mask's fill."""
    numbers = map(constant_of, node.args[::-1] if node.op == "vmax" else ())
    return next((i for i, number in enumerate(numbers) if (number or 0) <= -MIN_FILL), None)


def _scales(path: Path) -> list[tuple[str, float | None]]:
    steps = (step for step in path if step[0].op != "vmax")
    return [(node.op, constant_of(node.args[1 - argument])) for node, argument in steps]


def unconverted(node: Node) -> Node:
    return descend(node, converted_argument)[1]


def _unguarded(shift: Node) -> Node:
    """`m`, if this is `m` wherever that is finite, and a finite constant elsewhere."""
    if shift.op != "vselect" or shift.args[0].op not in ("veq", "vne", "vlt", "vle"):
        return shift
    test, *choices = shift.args
    bounds = [constant_of(arg) for arg in test.args]
    # A comparison with an infinity comes out the same for every finite number.
    outcome = evaluate(test.op, test.dtype, [bound or 0.0 for bound in bounds])
    value, fallback = choices if outcome else choices[::-1]
    if (number := constant_of(fallback)) is None or not math.isfinite(number):
        return shift
    for arg, bound in zip(test.args, bounds[::-1]):
        if (arg.args[0] if arg.op == "vabs" else arg) is value and math.isinf(bound or 0):
            return value
    return shift


def as_exponential(power: Node, axes: Axes) -> Exponential | None:
    """Match an exponential whose argument is shifted by its maximum along these axes."""
    if power.op not in ("vexp", "vexp2") or not is_wide_float(power):
        return None
    path, difference = descend(power.args[0], converted_argument, scaled_argument)
    if difference.op != "vsub":
        return None
    shift, end = descend(difference.args[1], scaled_argument, _clamped_argument)
    maximum = _unguarded(end)
    if maximum.op != "rmax" or maximum.folded != axes:
        return None
    # Rounding keeps order, so a multiple of the maximum is the maximum of the multiples.
    scaling, x = descend(
        difference.args[0], lambda node: None if node is maximum.args[0] else scaled_argument(node)
    )
    if x is not maximum.args[0] or _scales(scaling) != _scales(shift):
        return None
    return Exponential([(power, 0), *path], difference, shift, maximum)


def summed_exponential(total: Node) -> Node | None:
    """The exponential that `total` sums, if it is shifted by its maximum along the same axes."""
    total = unconverted(total.args[0] if total.op == "vabs" else total)
    if total.op == "radd" and as_exponential(power := unconverted(total.args[0]), total.folded):
        return power
    return None


def _kept_by(choice: Node, test: Node, fill: float) -> Node | None:
    """`x`, if this is `x` where the test holds and the fill elsewhere."""
    if choice.op == "vselect" and choice.args[0] is test and constant_of(choice.args[2]) == fill:
        return choice.args[1]
    return None


def masked_softmax(weights: Node, axes: Axes) -> tuple[Node, Node, Node] | None:
    """Match a softmax that applies one mask to its scores, its sum and its result.

    Give the mask, the quotient and the sum.
    """
    if weights.op != "vselect":
        return None
    quotient = _kept_by(weights, mask := weights.args[0], 0)
    if quotient is None or quotient.op != "vdiv":
        return None
    power, total = map(unconverted, quotient.args)
    exponential = as_exponential(power, axes)
    if exponential is None or total.op != "radd" or total.folded != axes:
        return None
    term = _kept_by(unconverted(total.args[0]), mask, 0)
    is_summed = term is not None and unconverted(term) is power
    is_hidden = _kept_by(exponential.maximum.args[0], mask, -math.inf) is not None
    return (mask, quotient, total) if is_summed and is_hidden else None


def logarithm_in(log_sum_exp: Node) -> tuple[Node, Node] | None:
    """The logarithm and the shift, if this is log(sum(exp(x - shift))) + shift."""
    if log_sum_exp.op == "vadd":
        for logarithm, shift in (log_sum_exp.args, log_sum_exp.args[::-1]):
            power = summed_exponential(logarithm.args[0]) if logarithm.op == "vlog" else None
            if power and power.op == "vexp" and power.args[0].op == "vsub":
                return (logarithm, shift) if power.args[0].args[1] is shift else None
    return None


def is_normalizer(divisor: Node, power: Node) -> bool:
    """Whether it is the sum of `power`, perhaps raised by a constant or rounded by a logarithm."""
    divisor = unconverted(divisor)
    if divisor.op in ("vadd", "vmax"):
        return any(
            (number := constant_of(other)) is not None
            and number >= 0
            and is_normalizer(term, power)
            for term, other in (divisor.args, divisor.args[::-1])
        )
    if divisor.op == "vexp" and divisor.args[0].op == "vsub":
        log_sum_exp, shift = divisor.args[0].args
        parts = logarithm_in(log_sum_exp)
        return parts is not None and parts[1] is shift and is_normalizer(parts[0].args[0], power)
    return summed_exponential(divisor) is power
