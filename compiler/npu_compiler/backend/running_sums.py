"""Take a softmax's sums in one pass, along axes that are split into tiles.

    %m = rmax %x                         %m = running_max %x
    %e = vexp (%x - %m)                  %e = vexp (%x - %m)
    %s = radd %e                  →      %f = vexp (previous %m - %m)
    %y = matmul (%e / %s), %v            %s = rescaled_sum %f, (radd %e)
                                         %y = (rescaled_sum %f, (matmul %e, %v)) / %s

As written, each of the three reductions waits for the last. The division can follow the product,
and the maximum of the tiles so far can stand in for the maximum, if the sums shrink as it grows.
"""

from __future__ import annotations

from npu_compiler.backend.constants import constant_of
from npu_compiler.backend.dialect.affine import Axes
from npu_compiler.backend.dialect.graph import Graph, all_kernels
from npu_compiler.backend.dialect.kernel import (
    PREVIOUS,
    PRODUCTS,
    RESCALED_SUM,
    RUNNING_MAX,
    SPLAT,
    Access,
    Kernel,
    Node,
    free_axes,
    post_order,
)
from npu_compiler.backend.softmax import (
    Exponential,
    Path,
    as_exponential,
    converted_argument,
    descend,
    is_normalizer,
    masked_softmax,
    scaled_argument,
    unconverted,
)
from npu_compiler.job import Job
from npu_visa.dtypes import F32, F64, DType


def exponential_in(total: Node) -> tuple[Path, Exponential] | None:
    """The exponential that a sum's terms are proportional to, and the way down to it."""
    if total.op in ("radd", *PRODUCTS) and total.dtype in (F32, F64):
        for argument, term in enumerate(total.args):
            path, power = descend(term, converted_argument, scaled_argument)
            if exponential := as_exponential(power, total.folded):
                return [(total, argument), *path], exponential
    return None


def _rebuilt(path: Path, end: Node) -> Node:
    """A copy of the path's first node, in which the path leads to `end`."""
    for node, argument in reversed(path):
        end = node.with_args((*node.args[:argument], end, *node.args[argument + 1 :]))
    return end


def _converted(node: Node, dtype: DType) -> Node:
    return node if node.dtype is dtype else Node("vconvert", dtype, (node,), node.source)


def _is_softmax(quotient: Node, axes: Axes) -> bool:
    """Whether it is a softmax along these axes.

    Its dividends are then at most 1 and its divisor at least 1, so neither hides a rescaling.
    """
    if quotient.op != "vdiv":
        return False
    power = unconverted(quotient.args[0])
    return as_exponential(power, axes) is not None and is_normalizer(quotient.args[1], power)


def _mask_whole_rows(product: Node) -> None:
    """Where a mask zeroes a softmax's weights, apply it only to rows that it hides whole.

    In any other row, the masked weights are 0 already.
    """
    for argument, operand in enumerate(product.args):
        path, weights = descend(operand, converted_argument, scaled_argument)
        if (parts := masked_softmax(weights, product.folded)) is None:
            continue
        mask, quotient, total = parts
        if product.folded <= free_axes(post_order([mask]))[mask]:
            power = quotient.args[0]
            plain = total.with_args((_converted(power, total.args[0].dtype),))
            divided = quotient.with_args((power, _converted(plain, quotient.dtype)))
            is_seen = Node("ror", mask.dtype, (mask,), weights.source, folded=product.folded)
            rows = weights.with_args((is_seen, divided, weights.args[2]))
            product.become(_rebuilt([(product, argument), *path], rows))
            return


def _postpone_division(product: Node) -> None:
    """If an operand is a softmax along the axes that it sums, divide its result instead.

    A choice between a whole row and zeros follows the product too.
    """

    def chosen_row(node: Node) -> int | None:
        if node.op != "vselect":
            return None
        test = node.args[0]
        if free_axes(post_order([test]))[test] & product.folded:
            return None
        _, if_true, if_false = node.args
        if constant_of(if_false) == 0:
            return 1
        return 2 if constant_of(if_true) == 0 else None

    dtype = product.dtype
    for argument, operand in enumerate(product.args):
        path, quotient = descend(operand, converted_argument, scaled_argument, chosen_row)
        if _is_softmax(quotient, product.folded):
            dividend, divisor = quotient.args
            inner = [(product, argument), *(step for step in path if step[0].op != "vselect")]
            args = _rebuilt(inner, dividend), _converted(divisor, dtype)
            result = Node("vdiv", dtype, args, quotient.source)
            for choice, row in (step for step in path if step[0].op == "vselect"):
                zero = Node(SPLAT, dtype, (), choice.source)
                rows = (result, zero) if row == 1 else (zero, result)
                result = Node("vselect", dtype, (choice.args[0], *rows), choice.source)
            product.become(result)
            return


def _replaced(root: Node, old: Node, new: Node) -> Node:
    """A copy of `root` with `new` for `old`. It recurses, so it is only for a few nodes."""
    return (
        new if root is old else root.with_args(tuple([_replaced(a, old, new) for a in root.args]))
    )


def _running(exponential: Exponential) -> tuple[Node, Node]:
    """exp(x - the maximum so far), and the factor by which each tile shrinks the sums before it."""
    path, difference, to_maximum, maximum = exponential
    source = maximum.source
    now = Node(RUNNING_MAX, maximum.dtype, maximum.args, source, folded=maximum.folded)
    shift = _replaced(difference.args[1], maximum, now)
    # It goes without the guard, so that a sum over nothing but -inf is dropped.
    before = _rebuilt(to_maximum, Node(PREVIOUS, now.dtype, (now,), source))
    wide = F64 if any(node.dtype is F64 for node, _ in [*path, (maximum, 0)]) else F32
    ends = _converted(before, wide), _converted(shift, wide)
    factor = Node("vsub", wide, ends, source)
    for node, argument in reversed(path):
        if node.op != "vconvert":
            args = (
                factor if i == argument else _converted(a, wide) for i, a in enumerate(node.args)
            )
            factor = Node(node.op, wide, tuple(args), source)
    return _rebuilt(path, difference.with_args((difference.args[0], shift))), factor


def with_running_sums(kernel: Kernel, looped: Axes) -> Kernel:
    """The kernel with running sums along the `looped` axes. It is a copy if anything changes.

    `tile` uses this to price each candidate as the pass will leave it.
    """
    if not looped or not any(node.op == "rmax" and node.folded & looped for node in kernel.nodes()):
        return kernel
    kernel = kernel.copy()
    for node in kernel.nodes():
        if node.op in PRODUCTS and node.folded & looped:
            _mask_whole_rows(node)
            _postpone_division(node)
    running: dict[Node, tuple[Node, Node]] = {}
    for node in kernel.nodes():
        if node.folded & looped and (found := exponential_in(node)):
            path, exponential = found
            power, maximum = exponential.path[0][0], exponential.maximum
            if power not in running:
                running[power] = _running(exponential)
            power, factor = running[power]
            args = _converted(factor, node.dtype), _rebuilt(path, power)
            # The maximum is taken in the same loop, and must see every tile that bears on it.
            windows = tuple([w for w in node.access.windows if w in maximum.access.windows])
            node.op, node.args, node.access = RESCALED_SUM, args, Access(windows=windows)
    return kernel


def running_sums(graph: Graph, job: Job) -> None:
    for kernel in all_kernels(graph.main):
        assert kernel.schedule is not None
        kernel.stores = with_running_sums(kernel, kernel.looped_axes(kernel.schedule.tiles)).stores
