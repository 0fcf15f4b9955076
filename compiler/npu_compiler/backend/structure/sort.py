"""A sort: its axis goes last, and each sweep of its network becomes an op."""

from __future__ import annotations

import math

from npu_compiler.backend.dialect.kernel import IOTA, LOAD, Node, post_order
from npu_compiler.backend.dialect.sort import Component, Sort, Term
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.structure.elementwise import lift_region
from npu_compiler.backend.structure.rules import Lowering, integers, lowers
from npu_compiler.backend.structure.sweeps import SweepPlanner
from npu_compiler.backend.structure.views import Iota, View
from npu_compiler.errors import unsupported
from npu_compiler.mlir import ir


@lowers("sort")
def sort(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    if "npu.is_total" not in op.attributes:
        raise unsupported(op, "it has not been through decompose")
    rank = len(operands[0].shape)
    axis = (op.attributes["dimension"].value if "dimension" in op.attributes else -1) % rank
    order = [*range(axis), *range(axis + 1, rank), axis]
    # Cores must not share a byte. No comparator reads a type narrower than that.
    views = [lowering.unpack(view.transpose(order)) for view in operands]
    *batch, length = views[0].shape
    rows, wanted = math.prod(batch), _wanted(op, axis, length)

    comparator = _comparator(lowering, op)
    planner = SweepPlanner(lowering.target, tuple(Component(x.dtype) for x in views), comparator)
    if (sweeps := planner.plan(rows, length, wanted)) is None:
        raise unsupported(op, f"a core of {lowering.target.name} has no SRAM for two elements")
    held = {i: lowering.materialize(x) for i, x in enumerate(views) if not _is_position(x)}
    for sweep in sweeps:
        stored = {
            i: Tensor(view.dtype, (*batch, sweep.output_length))
            for i, view in enumerate(views)
            if sweep is not sweeps[-1] or any(True for _ in op.results[i].uses)
        }
        inputs, outputs = ({i: n for n, i in enumerate(side)} for side in (held, stored))
        parts = (Component(x.dtype, inputs.get(i), outputs.get(i)) for i, x in enumerate(views))
        tensors = [*held.values()], [*stored.values()]
        lowering.append(Sort(*tensors, {}, lowering.source, tuple(parts), comparator, sweep))
        held = stored

    results = [lowering.zeros(result) for result in op.results]
    for i, tensor in held.items():
        view = View.of(tensor).transpose([order.index(dim) for dim in range(rank)])
        results[i] = lowering.pack(view, operands[i].dtype)
    return results


def _is_position(view: View) -> bool:
    *others, step = view.strides
    counts = isinstance(view.base, Iota) and view.dtype is view.base.dtype
    return counts and step == 1 and not any((*others, view.offset, *view.shifts))


def _wanted(op: ir.Operation, axis: int, length: int) -> int:
    """How much of each sorted row is ever read."""
    users = [use.owner.operation for result in op.results for use in result.uses]
    if any(user.name != "stablehlo.slice" for user in users):
        return length
    return max([1, *(integers(user, "limit_indices")[axis] for user in users)])


def _comparator(lowering: Lowering, op: ir.Operation) -> tuple[Term, ...]:
    block = op.regions[0].blocks[0]
    parameters = [Node(LOAD, lowering.type_of(value)[0]) for value in block.arguments]
    nodes = post_order([*parameters, *lift_region(lowering, block, parameters)])
    numbers = {node: number for number, node in enumerate(nodes)}
    terms = []
    for node in nodes[len(parameters) :]:
        if node.op in (LOAD, IOTA) or not isinstance(node.bits, int):
            raise unsupported(op, "once decomposed, its comparator may capture only constants")
        terms.append(Term(node.op, node.dtype, tuple(numbers[x] for x in node.args), node.bits))
    return tuple(terms)
