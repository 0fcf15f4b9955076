"""Loops, branches and transfers to the host."""

from __future__ import annotations

from collections.abc import Sequence

from npu_compiler.backend.dialect.graph import Case, Receive, Send, While
from npu_compiler.backend.dialect.values import Integer, Register, Tensor
from npu_compiler.backend.structure.host import materialize_in
from npu_compiler.backend.structure.rules import Lowering, lowers
from npu_compiler.backend.structure.scalars import has_scalar_form
from npu_compiler.backend.structure.views import View
from npu_compiler.elementwise import COMPOSED_OF, INSTRUCTION_OF
from npu_compiler.mlir import ir, stablehlo
from npu_visa.dtypes import U8

# Beyond so many in a loop, or in a nest of loops, counters would crowd out kernels' registers.
_MAX_COUNTERS = 24
_MAX_NESTED_COUNTERS = 72


def _counters(lowering: Lowering, body: ir.Block, changing: Sequence[int]) -> list[int]:
    """The carried integers that the scalar unit can step alone, with no tile to wait for."""
    *ops, terminator = [view.operation for view in body.operations]
    arguments, yields = list(body.arguments), list(terminator.operands)

    def is_scalar(op: str, values: Sequence[ir.Value]) -> bool:
        types = [lowering.type_of(value) for value in values]
        return not any(shape for _, shape in types) and has_scalar_form(op, *(t for t, _ in types))

    room = min(_MAX_COUNTERS, _MAX_NESTED_COUNTERS - lowering.carried_registers)
    counters = [i for i in changing if is_scalar("vadd", [arguments[i]])][:room]
    while counters:
        from_tiles = {arguments[i] for i in changing if i not in counters}
        for op in ops:
            name, operands, results = op.name, list(op.operands), list(op.results)
            instruction = INSTRUCTION_OF.get(name) or COMPOSED_OF.get(name, "")
            is_steady = from_tiles.isdisjoint(operands) and is_scalar(
                instruction, operands + results
            )
            if not is_steady and name != "stablehlo.constant":
                from_tiles.update(results)
        kept = [i for i in counters if yields[i] not in from_tiles]
        if kept == counters:
            break
        counters = kept
    return counters


@lowers("while", effectful=True)
def while_loop(lowering: Lowering, op: ir.Operation, *operands: View) -> list[View]:
    test, body = (region.blocks[0] for region in op.regions)
    yields = body.operations[len(body.operations) - 1].operands
    changing = [
        i for i, (x, y) in enumerate(zip(body.arguments, yields)) if x != y and operands[i].size
    ]
    counters = _counters(lowering, body, changing)
    views = list(operands)
    spaces = [lowering.space_of(value) for value in op.results]
    carried: list[Tensor | Register] = []
    for i in changing:
        x = operands[i]
        value = Register() if i in counters else Tensor(x.dtype, x.shape, space=spaces[i])
        views[i] = View.of(value) if isinstance(value, Tensor) else View.splat(value, x.dtype)
        carried.append(value)

    def passed(values: Sequence[View]) -> list[Tensor | Integer]:
        return [
            lowering.scalar(values[i])
            if i in counters
            else materialize_in(lowering, values[i], spaces[i])
            for i in changing
        ]

    initial = passed(operands)
    with lowering.block(carried) as condition:
        condition.yields = [lowering.scalar(lowering.lower_block(test, views)[0])]
    with lowering.block(carried) as step:
        step.yields = passed(lowering.lower_block(body, views))
    lowering.append(While(carried, initial, condition, step, lowering.source))
    return views


@lowers("case", "if", effectful=True)
def case(lowering: Lowering, op: ir.Operation, selector: View) -> list[View]:
    branches = [region.blocks[0] for region in op.regions]
    if op.name == "stablehlo.if":
        branches.reverse()
    index = lowering.scalar(selector)
    if isinstance(index, int):
        return lowering.lower_block(branches[index if 0 <= index < len(branches) else -1], [])
    outputs = [Tensor(*lowering.type_of(x), space=lowering.space_of(x)) for x in op.results]
    blocks = []
    for branch in branches:
        with lowering.block() as block:
            results = lowering.lower_block(branch, [])
            block.yields = [
                materialize_in(lowering, x, t.space) for x, t in zip(results, outputs) if x.size
            ]
        blocks.append(block)
    lowering.append(Case(index, blocks, [t for t in outputs if t.size], lowering.source))
    return [View.of(tensor) for tensor in outputs]


@lowers("create_token")
def create_token(lowering: Lowering, op: ir.Operation) -> View:
    return lowering.zeros(op.result)


def _channel(op: ir.Operation) -> int:
    return int(stablehlo.ChannelHandle(op.attributes["channel_handle"]).handle)


@lowers("send", effectful=True)
def send(lowering: Lowering, op: ir.Operation, *operands: View) -> View:
    *payload, token = operands
    for view in payload:
        # The host has a byte for each element.
        tensor = lowering.materialize(lowering.unpack(view))
        lowering.append(Send(_channel(op), tensor, lowering.source))
    return token


@lowers("recv", effectful=True)
def recv(lowering: Lowering, op: ir.Operation, token: View) -> list[View]:
    views = []
    for dtype, shape in map(lowering.type_of, list(op.results)[:-1]):
        tensor = Tensor(U8 if dtype.is_packed else dtype, shape)
        lowering.append(Receive(_channel(op), tensor, lowering.source))
        views.append(lowering.pack(View.of(tensor), dtype))
    return [*views, token]
