"""The compiler's account of an op, for listings, dumps, reports and errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.kernel import LOAD, PRODUCTS, SPLAT, Kernel, Node, post_order
from npu_compiler.backend.dialect.op import Op
from npu_compiler.backend.dialect.values import Tensor, Value
from npu_compiler.errors import OpError
from npu_visa.dtypes import DType
from npu_visa.program import Source

_MAX_TYPES_SHOWN = 6


def main_node(kernel: Kernel) -> Node:
    """The node that does most of the kernel's work: a product, or else a fold, or else the last."""
    nodes = [node for node in kernel.nodes() if node.op not in (LOAD, SPLAT) or node.args]
    return max(reversed(nodes), key=lambda node: (node.op in PRODUCTS, bool(node.folded)))


def name_of(kernel: Kernel) -> str:
    """The user's op that does most of the work, and the type of the result."""
    main = main_node(kernel)
    op = main.source.op if main.source else main.op
    window = _window_of(kernel, main) if main.op in PRODUCTS and "conv" in op else []
    return " ".join([op, _types([kernel.stores[0].tensor]), *window])


def name_for(source: Source | None, result: Tensor) -> str:
    """The user's op and the type of its result, as a kernel is named."""
    return f"{source.op if source else 'an op'} {type_text(result.dtype, result.shape)}"


def _window_of(kernel: Kernel, product: Node) -> list[str]:
    """What tells convolutions with one type of result apart: taps, channels and steps."""
    words = ["over " + "x".join(str(kernel.extents[axis]) for axis in sorted(product.folded))]
    images = (node for node in post_order(product.args[:1]) if node.op == LOAD)
    if (image := max(images, key=lambda load: len(load.access.axes), default=None)) is None:
        return words
    terms = [term for window in image.access.windows for term in window.position.terms]
    for word, of_taps in (("stride", False), ("dilation", True)):
        steps = [step for axis, step in terms if (axis in product.folded) == of_taps]
        if max(steps, default=1) > 1:
            words.append(f"{word} {'x'.join(map(str, dict.fromkeys(steps)))}")
    if not terms and kernel.size(image.access.axes) < image.tensor.size:
        words.append(f"of {_types([image.tensor])}")  # It skips elements, and has no window.
    return words


def explain(kernel: Kernel) -> str:
    ops = dict.fromkeys(node.source.op for node in kernel.nodes() if node.source)
    return f"fuses {', '.join(ops) or 'nothing'}; {explain_schedule(kernel)}"


def explain_schedule(kernel: Kernel) -> str:
    schedule = kernel.schedule
    assert schedule is not None
    predicted = schedule.predicted
    tiles = " x ".join(f"{tile}/{extent}" for tile, extent in zip(schedule.tiles, kernel.extents))
    ways = " x ".join(str(cut.ways) for cut in schedule.cuts)
    sharing = f", multicast among {ways} cores" if ways else ""
    return (
        f"tiles {tiles or '1'} in {predicted.sram_bytes} bytes of SRAM{sharing}; "
        f"{predicted.cycles} cycles predicted, limited by {predicted.limiter}"
    )


def describe(op: Op) -> str:
    """The user's op, its types and its line, for an error."""
    operands, results = op.operands(), op.results()
    if isinstance(op, Collective):
        operands, results = [op.input], [op.outputs[0]]
    name = op.source.op if op.source else "an op"
    return f"{name} ({_types(operands)}) -> ({_types(results)}){at_line(op.source)}"


def at_line(source: Source | None) -> str:
    """The words that place an op in the user's code, or none if its line is not known."""
    return f" at {source.file}:{source.line}" if source and source.file else ""


def type_text(dtype: DType, shape: Sequence[int]) -> str:
    """As in `f32[4,8]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"


def cannot_compile(op: Op, reason: str) -> OpError:
    """An error that names the op, for the caller to raise."""
    return OpError(op, f"cannot compile {describe(op)}: {reason}")


def _types(values: Iterable[Value]) -> str:
    tensors = [value for value in values if isinstance(value, Tensor)]
    types = [type_text(t.dtype, t.shape) for t in tensors[:_MAX_TYPES_SHOWN]]
    return ", ".join([*types, "..."] if len(tensors) > _MAX_TYPES_SHOWN else types)
