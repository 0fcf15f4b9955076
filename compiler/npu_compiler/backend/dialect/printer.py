"""The `npu` dialect as MLIR text, in the generic form that any MLIR tool parses."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Sequence

from npu_compiler.backend.dialect.affine import Affine
from npu_compiler.backend.dialect.collective import Collective
from npu_compiler.backend.dialect.explain import explain
from npu_compiler.backend.dialect.graph import (
    Arithmetic,
    Block,
    Call,
    Case,
    Graph,
    Keep,
    Op,
    Operand,
    Read,
    Transfer,
    While,
    overwritten_by,
)
from npu_compiler.backend.dialect.grid import Grid, Stage
from npu_compiler.backend.dialect.kernel import IOTA, LOAD, SPLAT, STORE, Access, Kernel, Node
from npu_compiler.backend.dialect.values import Register, Tensor, Value
from npu_compiler.mlir import spelling_of

_INDENT = "  "


def print_graph(graph: Graph, name: str) -> str:
    return _Printer(graph).program(name)


def _type(value: Operand | Node) -> str:
    if isinstance(value, Tensor):
        return f"tensor<{'x'.join([*map(str, value.shape), spelling_of(value.dtype)])}>"
    return spelling_of(value.dtype) if isinstance(value, Node) else "index"


def _map(indices: Sequence[Affine], rank: int) -> str:
    axes = ", ".join(f"d{axis}" for axis in range(rank))
    return f"affine_map<({axes}) -> ({', '.join(map(str, indices))})>"


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[Value | Node, str] = {}
        self._numbers = itertools.count()

    def program(self, name: str) -> str:
        graph = self._graph
        self._line('"npu.program"() ({')
        self._block(graph.main, graph.arguments, graph.constants)
        self._line(f"}}) {{name = {json.dumps(name)}}} : () -> ()")
        return "".join(self._lines)

    def _line(self, text: str) -> None:
        self._lines.append(f"{_INDENT * self._depth}{text}\n")

    def _define(self, value: Value | Node) -> str:
        self._names[value] = f"%{next(self._numbers)}"
        return self._names[value]

    def _use(self, value: Operand | Node) -> str:
        if isinstance(value, int):
            register = Register()
            self._op("integer", [register], [], {"value": value})
            return self._names[register]
        return self._names[value]

    def _op(
        self,
        name: str,
        results: Sequence[Value | Node],
        operands: Sequence[Operand | Node],
        attributes: dict[str, object],
        regions: Sequence[str] = (),
    ) -> None:
        uses = ", ".join([self._use(operand) for operand in operands])
        defined = ", ".join(map(self._define, results))
        text = f'{defined}{" = " if results else ""}"npu.{name}"({uses})'
        if regions:
            indent = _INDENT * self._depth
            text += " (" + ", ".join(f"{{\n{region}{indent}}}" for region in regions) + ")"
        if attributes:
            text += " {" + ", ".join(f"{key} = {value}" for key, value in attributes.items()) + "}"
        types = [", ".join(map(_type, values)) for values in (operands, results)]
        self._line(f"{text} : ({types[0]}) -> ({types[1]})")

    def _block(
        self, block: Block, arguments: Sequence[Value] = (), constants: Iterable[Tensor] = ()
    ) -> None:
        if arguments:
            listed = ", ".join(f"{self._define(value)}: {_type(value)}" for value in arguments)
            self._line(f"^bb0({listed}):")
        self._depth += 1
        for tensor in constants:
            self._op("constant", [tensor], [], {})
        for op in block.ops:
            self._declare_written(op)
            self._print(op)
        self._op("yield", [], block.yields, {})
        self._depth -= 1

    def _declare_written(self, op: Op) -> None:
        """Once HBM is planned, a tensor is a place that several ops may write."""
        for tensor in op.results():
            if tensor in self._graph.placements and tensor not in self._names:
                assert isinstance(tensor, Tensor)
                self._place(tensor)

    def _place(self, tensor: Tensor) -> None:
        buffer, offset = self._graph.placements[tensor]
        self._op("place", [tensor], [], {"buffer": json.dumps(buffer), "offset": offset})

    def _region(self, block: Block, arguments: Sequence[Value] = ()) -> str:
        start = len(self._lines)
        names = self._names.copy()
        self._block(block, arguments)
        self._names = names
        return self._take_lines(start)

    def _take_lines(self, start: int) -> str:
        text = "".join(self._lines[start:])
        del self._lines[start:]
        return text

    def _print(self, op: Op) -> None:
        placements = self._graph.placements
        for value in op.operands():
            if isinstance(value, Tensor) and value in placements and value not in self._names:
                self._place(value)
        results = [value for value in op.results() if value not in placements]
        written = [value for value in op.results() if value in placements]
        match op:
            case Kernel():
                self._kernel(op, results, written)
            case Arithmetic():
                self._op(op.instruction, results, op.args, {})
            case Read():
                self._op("read", results, op.operands(), self._access(op.access, 0))
            case Transfer():
                self._op(op.instruction, results, op.operands() + written, {"channel": op.channel})
            case Keep():
                self._op("keep", results, op.operands(), {})
            case Collective():
                self._collective(op, results, written)
            case While():
                regions = [self._region(block, results) for block in op.blocks]
                self._op("while", results, op.initial, {}, regions)
            case Case():
                self._op("case", results, [op.index], {}, [*map(self._region, op.blocks)])
            case Call(callee=Grid() as grid):
                stages = [self._stage(stage) for stage in (grid.index, grid.body)]
                blocks = [list(ref.shape) for ref in grid.blocks]
                facts: dict[str, object] = {"name": json.dumps(grid.name), "blocks": blocks}
                facts["parallel"] = grid.parallel
                self._op("grid", results, [*grid.extents, *op.inputs, *written], facts, stages)
            case Call():
                self._op("visa", results, op.inputs + written, {"name": json.dumps(op.callee.name)})

    def _stage(self, stage: Stage) -> str:
        outer, self._graph = self._graph, stage.graph
        text = self._region(stage.graph.main, [*stage.indices, *stage.graph.arguments])
        self._graph = outer
        return text

    def _collective(self, op: Collective, results: list[Value], written: Sequence[Value]) -> None:
        attributes: dict[str, object] = {
            "route": json.dumps(type(op.route).__name__.lower()),
            "block": [op.rows, op.columns],
            "steps": [op.steps.start, op.steps.stop],
        }
        if op.slices > 1:
            attributes["slices"] = op.slices
        if op.fold:
            attributes["fold"] = json.dumps(op.fold)
        self._op(op.name, results, [*op.operands(), *written], attributes)

    def _kernel(self, kernel: Kernel, results: list[Value], written: Sequence[Value]) -> None:
        start = len(self._lines)
        self._depth += 1
        for node in kernel.nodes():
            self._node(kernel, node)
        self._depth -= 1
        attributes: dict[str, object] = {"extents": kernel.extents}
        if kernel.serial:
            attributes["serial"] = sorted(kernel.serial)
        if kernel.schedule:
            attributes["tiles"] = list(kernel.schedule.tiles)
            attributes["order"] = list(kernel.schedule.order)
            attributes["note"] = json.dumps(explain(kernel))
        priors = overwritten_by(kernel)
        self._op("kernel", results, written or priors, attributes, [self._take_lines(start)])

    def _node(self, kernel: Kernel, node: Node) -> None:
        operands: list[Operand | Node] = [*node.args]
        attributes: dict[str, object] = {}
        if node.tensor in kernel.results():
            attributes["result"] = kernel.results().index(node.tensor)
        elif node.op == LOAD:
            operands.insert(0, node.tensor)
        if node.op in (LOAD, STORE, IOTA):
            operands += [register for register, _ in node.access.shifts]
            attributes |= self._access(node.access, len(kernel.extents))
        if isinstance(node.bits, Register):
            operands.append(node.bits)
        elif node.op == SPLAT or node.access.windows:
            attributes["bits"] = node.bits
        if node.folded:
            attributes["over"] = sorted(node.folded)
        self._op(node.op, [] if node.op == STORE else [node], operands, attributes)

    def _access(self, access: Access, rank: int) -> dict[str, object]:
        attributes: dict[str, object] = {"at": _map(access.maps, rank)}
        if access.windows:
            attributes["window_sizes"] = [window.size for window in access.windows]
            attributes["window_strides"] = [window.stride for window in access.windows]
        if access.shifts:
            attributes["shift_steps"] = [step for _, step in access.shifts]
        return attributes
