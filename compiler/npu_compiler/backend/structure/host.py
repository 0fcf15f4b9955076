"""Which values lie in the host's memory, and the transfers that take them there and back.

    %h = optimization_barrier %x {npu.memory = "host"}
    %s = dynamic_update_slice %stack, %h, %i           →     %s = transfer %x into %stack[%i]

A value stays on the host while it is only sliced, stacked or passed on. An op that computes on it
has it fetched first, and gives its result on the device.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from npu_compiler.backend.dialect.graph import Transfer
from npu_compiler.backend.dialect.kernel import Kernel
from npu_compiler.backend.dialect.values import Integer, Tensor
from npu_compiler.backend.structure.builder import Builder
from npu_compiler.backend.structure.views import View
from npu_compiler.mlir import MEMORY, ir
from npu_visa.isa import MAX_RANK
from npu_visa.program import Space

_BARRIER = "stablehlo.optimization_barrier"
_VIEWS = "broadcast_in_dim", "reshape", "transpose", "reverse", "slice", "dynamic_slice"
# For each op that only moves elements, how many of its first operands give them. None is all.
_MOVERS: dict[str, int | None] = {
    **{f"stablehlo.{name}": 1 for name in _VIEWS},
    "stablehlo.dynamic_update_slice": 2,
    "stablehlo.concatenate": None,
}


def values_on_host(main: ir.Operation, arguments: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that lie on the host, given the arguments of `main` that do."""
    pending = [*arguments]

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == _BARRIER and _memory_of(op) == Space.HOST.value:
            pending.extend(op.results)
        return ir.WalkResult.ADVANCE

    main.walk(visit)
    found: set[ir.Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            for use in value.uses:
                pending += _colocated(use.owner.operation, use.operand_number)
    return found


def _memory_of(barrier: ir.Operation) -> object:
    return (
        getattr(barrier.attributes[MEMORY], "value", "") if MEMORY in barrier.attributes else None
    )


def _colocated(op: ir.Operation, index: int) -> Iterator[ir.Value]:
    """The values that lie where this operand does."""
    if op.name == "stablehlo.return":
        op = op.parent.operation
        if op.name in ("stablehlo.case", "stablehlo.if"):
            yield op.results[index]
        elif op.name != "stablehlo.while":
            return
    if op.name == "stablehlo.while":
        yield op.results[index]
        yield from (region.blocks[0].arguments[index] for region in op.regions)
    elif op.name == _BARRIER and _memory_of(op) is None:
        yield op.results[index]
    elif op.name in _MOVERS and index < (_MOVERS[op.name] or len(op.operands)):
        yield op.result


def needs_on_device(op: ir.Operation, index: int) -> bool:
    """Whether the op computes on this operand, which must then be fetched from the host."""
    if op.name == _BARRIER:
        return _memory_of(op) not in (None, Space.HOST.value)
    # A gather picks its rows where they lie, since a table may be far larger than HBM.
    is_table = op.name == "stablehlo.gather" and index == 0
    return not (is_table or op.name in _MOVERS or op.name == "stablehlo.while")


def is_on_host(view: View) -> bool:
    return isinstance(view.base, Tensor) and view.base.is_on_host


def fetch(builder: Builder, view: View) -> View:
    """Bring a view to the device, if it is on the host.

    Its elements come once each and in the host's order, however the view walks them.
    """
    if not is_on_host(view):
        return view
    dims = [dim for dim, extent in enumerate(view.shape) if extent > 1 and view.strides[dim]]
    dims.sort(key=lambda dim: -abs(view.strides[dim]))
    backwards = [position for position, dim in enumerate(dims) if view.strides[dim] < 0]
    stored = view.transpose(dims).reverse(backwards)
    copy = View.of(Tensor(view.dtype, stored.shape))
    _transfer(builder, copy, stored, {})
    return copy.reverse(backwards).broadcast(view.shape, dims)


def offload(builder: Builder, view: View) -> View:
    """Send a view to the host. A splat or an iota is not written until a tensor is needed."""
    if is_on_host(view) or not isinstance(view.base, Tensor):
        return view
    origin = builder.materialize(view)
    tensor = update_on_host(builder, None, view.shape, View.of(origin, view.shape, view.dtype))
    builder.offloaded[tensor] = origin
    return View.of(tensor)


def materialize_in(builder: Builder, view: View, space: Space) -> Tensor:
    """As `Builder.materialize`, on the host or else on the device."""
    if space is not Space.HOST or not view.size:
        return builder.materialize(fetch(builder, view))
    whole = view.whole_tensor if is_on_host(view) else None
    return whole or update_on_host(builder, None, view.shape, view)


def update_on_host(
    builder: Builder,
    prior: Tensor | None,
    shape: tuple[int, ...],
    part: View,
    starts: Sequence[Integer] = (),
) -> Tensor:
    """A tensor with `part` at `starts`. The rest is as in `prior`, or else unwritten."""
    if isinstance(part.base, Tensor):
        # A part that this block has offloaded goes straight to its place instead.
        part = part._replace(base=builder.offloaded.get(part.base, part.base))
        if not is_on_host(part):
            part = builder.dense(part)
    result = Tensor(part.dtype, shape, space=Space.HOST)
    updates = {} if part.size == result.size else {result: prior}
    _transfer(builder, View.of(result).slice(starts, part.shape), part, updates)
    return result


def _transfer(builder: Builder, to: View, of: View, updates: dict[Tensor, Tensor | None]) -> None:
    """Copy by DMA if it can. A kernel takes splats, iotas, 4-bit types and too many axes."""
    to, of = _with_fewest_axes(to, of)
    assert isinstance(to.base, Tensor)
    if not isinstance(of.base, Tensor) or of.dtype.is_packed or len(of.shape) > MAX_RANK:
        builder.append(Kernel([*of.shape], [builder.store(builder.read(of), to)], updates))
        return
    ends = to.base, of.base, of.shape or (1,), to.access(), of.access()
    builder.append(Transfer(*ends, builder.source, updates.get(to.base)))


def _with_fewest_axes(to: View, of: View) -> tuple[View, View]:
    axes: list[tuple[int, int, int]] = []
    for extent, written, read in zip(to.shape, to.strides, of.strides):
        if extent > 1 and axes and axes[-1][1:] == (written * extent, read * extent):
            axes[-1] = axes[-1][0] * extent, written, read
        elif extent > 1:
            axes.append((extent, written, read))
    shape, writes, reads = (tuple([axis[i] for axis in axes]) for i in range(3))
    return to._replace(shape=shape, strides=writes), of._replace(shape=shape, strides=reads)
